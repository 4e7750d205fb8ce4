"""A back end against the reference, on a user's own files."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from texturegpu.batch.budget import needs_streaming
from texturegpu.batch.discovery import find_inputs
from texturegpu.batch.frames import Reader
from texturegpu.batch.pipeline import describe
from texturegpu.batch.streaming import Stream
from texturegpu.engine import Engine
from texturegpu.errors import InputError, warn
from texturegpu.grid import whole
from texturegpu.grid.span import Span
from texturegpu.luma import Luma
from texturegpu.plan import maps_of
from .mosaic import cube, mosaic
from .verify import Comparison, check_maps, expect

_TILE_PIXELS = {2: 64, 3: 16}  # along each side, by the number of axes


def check_inputs(
    engine: Engine, path: Path | None, reader: Reader, samples: int
) -> Iterator[tuple[str, Comparison | str]]:
    """Each image's name, with how its maps compare or why it cannot be read. With no path, the mosaic is the image."""
    if path is None:
        yield "the mosaic", _check_whole(engine, Luma(mosaic(1024) if engine.spec.axes == 2 else cube(100)), samples)
        return
    for item in find_inputs([path], reader.options, reader.paths):
        try:
            with ExitStack() as files:
                for frame in islice(reader.frames(item, files), None if reader.options.frames else 1):
                    fitted = engine.for_volumes if len(frame.plane.shape) == 3 else engine
                    check = _check_in_tiles if needs_streaming(frame.plane, fitted.spec) else _check_whole
                    for index, plane in enumerate(frame.planes):
                        label = f"{frame.title}, band {frame.bands[index]}" if len(frame.planes) > 1 else frame.title
                        yield label, check(fitted, Stream(plane, frame.mask).read(), samples)
                    for remark in frame.remarks():
                        warn(remark.text)
        except InputError as error:
            yield item.title, describe(item, item.title, error)


def _check_whole(engine: Engine, luma: Luma, samples: int) -> Comparison:
    return check_maps(maps_of(engine, luma), luma, samples=samples)


def _check_in_tiles(engine: Engine, luma: Luma, samples: int) -> Comparison:
    """`check_maps` for a plane whose maps are too large to hold: compute just a tile round each sampled cell."""
    expected = expect(engine.spec, luma, samples=samples)
    everything = whole(engine.spec, luma.pixels.shape)
    found = np.empty_like(expected.exact)
    for index, (_, *place) in enumerate(expected.cells.tolist()):
        tile = everything.part(*map(partial(_run_around, _TILE_PIXELS[len(place)]), everything.spans, place))
        valid = None if luma.valid is None else luma.valid[tile.source]
        maps = engine.tile(luma.pixels[tile.source], valid, tile, *expected.quantizers)
        found[index] = maps[:, *(at - span.start for at, span in zip(place, tile.spans, strict=True))]
    return expected.check_cells(found)


def _run_around(pixels: int, span: Span, cell: int) -> slice:
    """The cell's part of a regular split, so that samples fall anywhere in their tiles."""
    length = max(pixels // span.step, 1)
    start = cell // length * length
    return slice(start, min(start + length, span.stop))
