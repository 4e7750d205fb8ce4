"""What fits in a budget of memory: a whole plane, or tiles of what shape."""

import math
from collections.abc import Iterator, Sequence

from texturegpu.features import level_limit
from texturegpu.grid import Tile, whole
from texturegpu.grid.span import Span
from texturegpu.io.plane import Plane
from texturegpu.io.volume import Volume
from texturegpu.spec import Spec
from texturegpu.spec.bands import band_names
from texturegpu.spec.settings import Shape

DEFAULT_BUDGET = 1500 * 10**6  # bytes, for the whole process; the maps of three 4K frames can overlap in it
_PROGRAM_BYTES = 300 * 2**20  # Python, the libraries and the compiled code
_TILE_BYTES = 2**28  # larger tiles are no faster, and would delay progress and Ctrl-C
_WHOLE_BYTES = 2**30  # likewise for a plane that is computed in one piece
_WORK_BYTES_A_PIXEL = 24  # of masks, levels and temporaries, in a back end or in the search for ranks
_WIDE = 16  # how many times as wide as high a volume's tile can be


def maps_shape(plane: Plane | Volume, spec: Spec, part: Tile | None = None, at_least: bool = False) -> Shape:
    """The largest, or smallest, shape that a plane's maps can have. Under a bin width, only reading it can tell."""
    levels = spec.levels if spec.bin_width is None else 1 if at_least else level_limit(spec.features)[0]
    return len(band_names(spec, levels)), *(part or whole(spec, plane.shape)).shape


def read_shape(plane: Plane | Volume, part: Tile | None) -> Shape:
    """Of the pixels that are read."""
    return tuple(run.stop - run.start for run in part.source) if part else plane.shape


def needs_streaming(plane: Plane | Volume, spec: Spec, budget: int = DEFAULT_BUDGET, part: Tile | None = None) -> bool:
    """Whether a plane and its maps are too large to be computed in one piece, in a process of `budget` bytes."""
    maps_bytes = 4 * math.prod(maps_shape(plane, spec, part))
    needed = math.prod(read_shape(plane, part)) * bytes_a_pixel(plane) + maps_bytes
    return needed > min(working_bytes(budget), _WHOLE_BYTES)


def working_bytes(budget: int) -> int:
    """What a budget for the whole process leaves for pixels and maps."""
    return max(budget - _PROGRAM_BYTES, budget // 4)


def bytes_a_pixel(plane: Plane | Volume) -> int:
    """Two patches are in memory at a time, and the reader holds a decoded copy of one."""
    return 3 * (plane.dtype.itemsize + 1) + _WORK_BYTES_A_PIXEL


def tile_shape(everything: Tile, pixel_bytes: int, band_count: int, room: int, whole_rows: bool) -> Shape:
    """The cells along each axis of a tile: the widest that fits, unless a narrower wastes much less on halos."""
    down, *across = everything.spans
    halos = [max(span.window - span.step, 0) / span.step for span in everything.spans]  # in cells

    def length_within(limit: int, section: Shape) -> int:
        sides = zip(section, halos[1:], across, strict=True)
        source = pixel_bytes * down.step * math.prod(min((n + halo) * span.step, span.size) for n, halo, span in sides)
        cells = 2 * 4 * band_count * math.prod(section)  # one tile is written while the next is computed
        return min(int((limit - halos[0] * source) / (source + cells)), down.count)

    def useful_share(shape: Shape) -> float:
        return math.prod(count / (count + halo) for count, halo in zip(shape, halos, strict=True))

    sections = list(_sections(across, whole_rows))
    shortest = min(int(halos[0] / 8) + 1, max(down.count, 1))  # rather pass the budget than spend all the time on halos
    shapes = [(length, *section) for section in sections if (length := length_within(room, section)) >= shortest]
    best = max(map(useful_share, shapes), default=0)
    length, *section = next((each for each in shapes if useful_share(each) >= 0.7 * best), (shortest, *sections[-1]))
    return min(length, max(length_within(_TILE_BYTES, tuple(section)), int(4 * halos[0]) + 1)), *section


def _sections(spans: Sequence[Span], whole_rows: bool) -> Iterator[Shape]:
    """Ever smaller shapes along all axes but the first. Rows are cut last, as files hold them in one piece."""
    counts, weights = [max(span.count, 1) for span in spans], [_WIDE] * (len(spans) - 1) + [1]
    while True:
        yield tuple(counts)
        free = range(len(spans) - whole_rows)
        if not (axes := [at for at in free if (counts[at] - 1) * spans[at].step > spans[at].window]):
            return
        axis = max(axes, key=lambda at: counts[at] * weights[at])
        counts[axis] = math.ceil(counts[axis] / 2)
