"""What fits in a budget of memory: a whole image, or tiles of what shape."""

import math
from collections.abc import Iterator, Sequence

from texturegpu.features import level_limit
from texturegpu.grid import Tile
from texturegpu.grid.span import Span
from texturegpu.image import Box, Image, box_shape
from texturegpu.spec import Spec
from texturegpu.spec.bands import band_names
from texturegpu.spec.settings import Shape

DEFAULT_BUDGET = 1500 * 10**6  # bytes, for the whole process; the maps of three 4K frames can overlap in it
TABLE_BYTES_A_PIXEL = 400  # of a box in which all are labelled, where every family is counted
_PROGRAM_BYTES = 300 * 2**20  # Python, the libraries and the compiled code
_TILE_BYTES = 2**28  # larger tiles are no faster, and would delay progress and Ctrl-C
_WHOLE_BYTES = 2**30  # likewise for an image that is computed in one piece
_TABLE_PIXELS = 2**22  # likewise for a group of regions
_WORK_BYTES_A_PIXEL = 24  # of masks, levels and temporaries, in a back end or in the search for ranks
_WIDE = 16  # how many times as wide as high a volume's tile can be


def working_bytes(budget: int) -> int:
    """Return what a budget for the whole process leaves for pixels and maps."""
    return max(budget - _PROGRAM_BYTES, budget // 4)


def bytes_a_pixel(image: Image) -> int:
    """Count two tiles' pixels and masks, the reader's decoded copy of one, and the work on them."""
    return 3 * (image.dtype.itemsize + 1) + _WORK_BYTES_A_PIXEL


def maps_bytes(spec: Spec, cells: Tile) -> int:
    """Return the most that one channel's maps can take. Under a bin width, only reading it can tell how much."""
    levels = level_limit(spec.features)[0] if spec.bin_width else spec.levels
    return 4 * len(band_names(spec, levels)) * math.prod(cells.shape)


def needs_tiles(image: Image, area: Box, spec: Spec, cells: Tile, budget: int = DEFAULT_BUDGET) -> bool:
    """Say whether an area of an image and the maps of its cells are too large to be computed in one piece."""
    needed = math.prod(box_shape(area)) * bytes_a_pixel(image) + maps_bytes(spec, cells)
    return image.channel_count * needed > min(working_bytes(budget), _WHOLE_BYTES)


def table_pixels(budget: int) -> int:
    """Return how many pixels the box around a group of regions can have."""
    return min(working_bytes(budget) // TABLE_BYTES_A_PIXEL, _TABLE_PIXELS)


def tile_shape(cells: Tile, pixel_bytes: int, band_count: int, room: int, whole_rows: bool) -> Shape:
    """Return the cells along each axis of a tile: the widest that fits, unless a narrower wastes much less on halos."""
    down, *across = cells.spans
    halos = [max(span.window - span.step, 0) / span.step for span in cells.spans]  # in cells

    def length_within(limit: int, section: Sequence[int]) -> int:
        sides = zip(section, halos[1:], across, strict=True)
        source = pixel_bytes * down.step * math.prod(min((n + halo) * span.step, span.size) for n, halo, span in sides)
        maps = 2 * 4 * band_count * math.prod(section)  # one tile is written while the next is computed
        return min(int((limit - halos[0] * source) / (source + maps)), down.count)

    def useful_share(shape: Shape) -> float:
        return math.prod(count / (count + halo) for count, halo in zip(shape, halos, strict=True))

    sections = list(_sections(across, whole_rows))
    shortest = min(int(halos[0] / 8) + 1, max(down.count, 1))  # rather pass the budget than spend all the time on halos
    shapes = [(length_within(room, section), *section) for section in sections]
    shapes = [shape for shape in shapes if shape[0] >= shortest] or [(shortest, *sections[-1])]
    best = max(map(useful_share, shapes))
    length, *section = next(shape for shape in shapes if useful_share(shape) >= 0.7 * best)
    return min(length, max(length_within(_TILE_BYTES, section), int(4 * halos[0]) + 1)), *section


def _sections(spans: Sequence[Span], whole_rows: bool) -> Iterator[Shape]:
    """Yield ever smaller shapes along all axes but the first. Rows are cut last, as files hold them in one piece."""
    counts = [max(span.count, 1) for span in spans]
    weights = [_WIDE] * (len(spans) - 1) + [1]
    free = range(len(spans) - 1 if whole_rows else len(spans))
    while True:
        yield tuple(counts)
        axes = [at for at in free if (counts[at] - 1) * spans[at].step > spans[at].window]
        if not axes:
            return
        axis = max(axes, key=lambda at: counts[at] * weights[at])
        counts[axis] = math.ceil(counts[axis] / 2)
