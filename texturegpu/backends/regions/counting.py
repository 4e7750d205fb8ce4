"""What each kind of family counts in the regions, and the features of each segment from that."""

from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import product, starmap
from typing import Any

import numpy as np

from texturegpu.arrays import TooLarge
from texturegpu.compiler.jobs import PlacedJob
from texturegpu.compiler.program import Program, level_bits, region_program
from texturegpu.compiler.tables import bins_of
from texturegpu.features.items import MOST_IN_A_REGION
from texturegpu.spec.settings import Shape
from .kernels import TOTALS, Grid, Kernels, Matrices
from .layout import Box
from .segments import Segments, running_totals
from .tones import Tones

_BOUNDS = 2**17 - 1, MOST_IN_A_REGION  # of items. Small regions have fewer sums to keep, and finer logarithms
_SLACK = 16  # segments that a vector can run past the last one
_LIMB, _FRACTION = 2.0**22, 2.0**28


class Counter:
    def __init__(self, kernels: Kernels, box: Box, grid: Grid, axes: int, levels: int) -> None:
        """Neighbours lie along the last `axes` axes. No region has more than these `levels`."""
        self.kernels, self.xp, self.box, self.grid, self.axes = kernels, kernels.arrays.xp, box, grid, axes
        near = product((-1, 0, 1) if axes == 3 else (0,), (-1, 0, 1), (-1, 0, 1))
        self._near_steps, self.levels = [box.step(offset) for offset in near if any(offset)], levels
        self.left_out_lone_pixels = False

    def _seconds(self, counts: str, offset: Shape) -> Any:
        """Not a table of lambdas, whose circle would keep every array until the garbage collector came."""
        kernels, grid = self.kernels, self.grid
        match counts:
            case "pairs":
                return kernels.pair_ends(grid, self.box.step(offset))
            case "runs":
                return kernels.run_lengths(grid, self.box.step(offset))
            case "zones":
                return kernels.arrays.tally(self._zones, len(grid.places))
            case "distances":
                return self._zone_distances()
        return self._neighbours[0]  # of dependences

    @cached_property
    def _neighbours(self) -> tuple[Any, Any]:
        return self.kernels.neighbours(self.grid, self._near_steps)

    @cached_property
    def _zones(self) -> Any:
        """For each listed pixel, the one that stands for its zone. Any of the zone's will do."""
        numbers = self.kernels.zones(self.grid, self._near_steps)
        chosen = self.xp.empty(self.grid.codes.size, np.int32)
        chosen[numbers] = self.xp.arange(len(numbers), dtype=np.int32)
        return chosen[numbers]

    def _zone_distances(self) -> Any:
        least = self.kernels.depths(self.grid, range(3 - self.axes, 3)).ravel()[self.grid.places]
        self.xp.minimum.at(least, self._zones, least.copy())
        return least * (self._zones == self.xp.arange(len(least), dtype=np.int32))

    def matrix_features(self, placed: PlacedJob, segments: Segments, level_counts: Any) -> Iterator[Any]:
        """(features, segments) for each group of offsets."""
        job, levels, sized = placed.job, self.levels, placed.job.counts != "pairs"
        classes = np.searchsorted(_BOUNDS, segments.sizes_on_host * len(job.groups[0]))
        present, classes = np.flatnonzero(np.bincount(classes)).tolist(), self.xp.asarray(classes)
        most_items = segments.sizes * len(job.groups[0])
        if len(_BOUNDS) in present:
            raise TooLarge("a region has over 2³¹ pairs in its merged offsets: give combine='mean'")
        program_for = partial(region_program, job.features, symmetric=job.symmetric, convention=job.convention)
        programs = {each: program_for(_BOUNDS[each], sized=sized) for each in present}
        layout = cache(lambda each, side: self._layout(programs[each], most_items * (classes == each), levels, side))
        for group in job.groups:
            found = map(partial(self._seconds, job.counts), group)
            seconds = list(found) if sized or len(present) > 1 else found
            # Rounded up, so that groups share a layout.
            side = 2 ** level_bits(max(int(each.max()) for each in seconds)) if sized else levels
            values = None
            for each, program in programs.items():
                bins, slots, room = layout(each, side)
                matrices = Matrices(
                    segments, level_counts, placed.first_bin, side, bins, slots, *starmap(self.xp.zeros, room)
                )
                for offset, items in enumerate(seconds):
                    items = items if len(present) == 1 else items * segments.each(classes == each)
                    self.kernels.add_items(program, matrices, self.grid.levels, items, offset)
                own = self.kernels.features(program, matrices)
                values = own if values is None else np.where(classes == each, own, values)
            yield values

    def _layout(self, program: Program, most_items: Any, levels: int, side: int) -> tuple[Any, Any, list[Any]]:
        """`bins`, `slots`, and the shapes and types of the other arrays of `Matrices`.

        A histogram has a slot for each bin, or where that is fewer, two for each key that it may be given.
        """
        sizes = [(bins_of(each, levels, side), 2 * len(each.keys)) for each in program.countings] or [(1, 1)]
        bins, for_an_item = self.xp.asarray(np.array(sizes, np.int64).T.copy())
        slots = running_totals(self.xp, np.minimum(bins, most_items[:, None] * for_an_item).ravel())
        total, totals = int(slots[-1]), program.words + len(TOTALS) * len(program.countings)
        keys = total if total < len(most_items) * sum(size for size, _ in sizes) else 1
        return bins, slots, [(total, np.uint32), (keys, np.uint64), ((totals, len(most_items) + _SLACK), np.uint64)]

    def tones(self, segments: Segments) -> tuple[Any, Tones] | None:
        """The segments in which a pixel has a neighbour, and their `Tones`."""
        arrays, levels, distances = self.kernels.arrays, self.levels, self._neighbours[1]
        keys = segments.owners * levels + self.grid.levels
        if not (is_counted := distances >= 0).all():
            keys, distances, self.left_out_lone_pixels = keys[is_counted], distances[is_counted], True
        if not len(keys):
            return None
        # As two whole numbers, whose sums are exact in any order.
        upper = np.floor(distances * (_FRACTION / _LIMB))
        lower = np.rint(distances * _FRACTION - upper * _LIMB)
        keys, counts, upper, lower = arrays.pool(keys, len(segments) * levels, upper, lower)
        entries = Segments.of_equal(arrays, keys // levels)
        tones = Tones(entries, keys % levels, counts, (upper * _LIMB + lower) / _FRACTION)
        return keys[entries.firsts] // levels, tones
