"""`--bounds`: the cells of a scene that lie in a box on the ground."""

from dataclasses import dataclass

import numpy as np

from texturegpu.errors import InputError
from texturegpu.grid import Tile, whole
from texturegpu.io.georeference import Georeference
from texturegpu.io.plane import Plane
from texturegpu.io.volume import Volume
from texturegpu.spec import Spec


@dataclass(frozen=True)
class Bounds:
    box: tuple[float, ...]  # (xmin, ymin, xmax, ymax), in the scene's CRS
    spec: Spec

    def cells_of(self, plane: Plane | Volume) -> Tile:
        """Those of the whole scene's cells whose own pixel has its centre in the box, or on its edge."""
        (width, _, left, _, height, top), everything = _grid_of(plane), whole(self.spec, plane.shape)
        runs = []
        axes = zip(everything.spans, (top, left), (height, width), self.box[1::-1], self.box[:1:-1], strict=True)
        for span, edge, size, least, greatest in axes:
            centres = edge + size * (np.arange(span.count) * span.step + span.step // 2 + 0.5)
            if not (inside := np.flatnonzero((centres >= least) & (centres <= greatest))).size:
                xs, ys = sorted((left, left + width * plane.shape[1])), sorted((top, top + height * plane.shape[0]))
                own = ",".join(f"{end:.10g}" for end in (xs[0], ys[0], xs[1], ys[1]))
                raise InputError(f"none of its cells lies within --bounds; in its own CRS, it spans {own}")
            runs.append(slice(int(inside[0]), int(inside[-1]) + 1))
        return everything.part(*runs)


def _grid_of(plane: Plane | Volume) -> tuple[float, ...]:
    from texturegpu.io.ground import ground_of_tags

    grid = ground_of_tags(plane.georeference).transform if isinstance(plane.georeference, Georeference) else None
    if grid is None:
        raise InputError("it has no grid on the ground, which --bounds needs")
    if grid[1] or grid[3]:
        raise InputError("its grid is rotated, so --bounds is no block of it; give a polygon as --mask, or warp it")
    return grid
