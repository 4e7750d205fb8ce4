"""Shares the work of a region table among threads. `backends/regions/kernels.py` says what each step gives.

Counts are whole numbers, and each segment's floats are added by one thread, so the shares change no bit.
"""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import lru_cache, partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from texturegpu.backends.regions.kernels import COMBINATIONS, SLACK, TONE_SUMS, TOTALS, Grid, Item, Matrices, Segments
from texturegpu.backends.regions.partition import Arrays
from texturegpu.compiler.program import Program, level_bits
from texturegpu.spec import Range
from texturegpu.spec.settings import Shape
from . import region_matrices, region_pixels

_LEAST_SHARE, _MOST_SHARE = 2**17, 2**18  # pixels: enough to be worth a thread, and few enough to end soon
_LEAST_SIDE_BY_SIDE = 2**14  # pixels, for whole jobs, which wake a thread only once
_LIGHT = 8  # a step that only moves its pixels costs about this much less than one that counts them
_MOST_LISTED = 2**21  # items, in a share of several segments
_MOST_CELLS = 2**18  # of a matrix that is counted in place
_ITEMS_IN_A_CELL = 8  # at least, in a piece of a segment; or the pieces' lists would be as long as the segment
_USUAL_SIZES = 64  # larger runs and zones are too rare to be worth a column
_UNUSED = np.zeros(SLACK, np.int32)
_NONE_DROPPED = np.zeros((0, 0, 0), np.uint8)


class _ItemLists(NamedTuple):
    """The items of several matrices, one list after another. The first two arrays end in `SLACK` spare elements."""

    items: np.ndarray  # as `region_matrices.py` packs them
    repeats: np.ndarray
    starts: np.ndarray


@lru_cache(maxsize=4)
def _helpers(count: int, process: int) -> ThreadPoolExecutor:
    """Return threads that are kept between tables, since a lesion takes less time than starting them would."""
    return ThreadPoolExecutor(count, "texturegpu")


class CpuKernels:
    arrays = Arrays(np, lambda reduction, values, starts: getattr(np, reduction).reduceat(values, starts[:-1]))

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._error: BaseException | None = None  # the first on any thread, which stops the others too

    def _map(self, work: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
        """Work through the parts, with the help of any thread that comes in time. So the work can call this too."""
        if self._threads == 1 or len(parts) <= 1:
            return list(map(work, parts))
        # A late helper stays in the pool's queue after this call. These two end empty, so it keeps no array alive.
        results: dict[int, Any] = {}
        waiting = iter([(number, partial(work, part)) for number, part in enumerate(parts)])

        def take_parts(helpers: Sequence[Future[None]] = ()) -> None:
            try:
                for number, call in waiting:
                    if self._error is None:
                        results[number] = call()
                for helper in helpers:
                    if not helper.cancel():
                        helper.result()
            except BaseException as error:
                self._error = self._error or error

        pool = _helpers(self._threads - 1, os.getpid())  # a forked child has none of its parent's threads
        take_parts([pool.submit(copy_context().run, take_parts) for _ in range(min(self._threads, len(parts)) - 1)])
        if self._error:
            raise self._error
        return [results.pop(number) for number in range(len(parts))]

    def for_each(self, work: Callable[[Any], None], jobs: Sequence[Any], grid: Grid) -> None:
        if _has_short_lists(grid) and grid.pixel_count > _LEAST_SIDE_BY_SIDE:  # long ones take enough memory in turn
            self._map(work, jobs)
            return
        for job in jobs:
            work(job)

    def _share_size(self, pixels: int) -> int:
        return min(max(-(-pixels // self._threads), _LEAST_SHARE), _MOST_SHARE)

    def _in_shares(self, work: Callable[[int, int], Any], count: int, cost: int) -> None:
        """Call work(first, stop) on even shares of a count of things, which cost as much as so many pixels."""
        if cost <= _LEAST_SHARE:
            work(0, count)
            return
        shares = min(-(-cost // self._share_size(cost)), count)
        self._map(lambda share: work(count * share // shares, count * (share + 1) // shares), range(shares))

    def _on_pixels(self, kernel: Callable[..., None], grid: Grid, **arguments: Any) -> None:
        count = grid.pixel_count
        self._in_shares(lambda first, stop: kernel(first=first, stop=stop, **arguments), count, count)

    def gather(self, source: Any, firsts: Any, starts: Any, total: int) -> Any:
        values = np.empty(total, source.dtype)
        # A stretch is copied as bytes, so one kernel serves every type.
        arguments = source.view(np.uint8), source.itemsize, firsts, starts, values.view(np.uint8)
        self._in_shares(partial(region_pixels.gather, *arguments), len(firsts), total // _LIGHT)
        return values

    def count_up(self, firsts: Any, starts: Any, total: int) -> Any:
        places = np.empty(total + SLACK, np.int32)
        self._in_shares(partial(region_pixels.count_up, firsts, starts, places), len(firsts), total // _LIGHT)
        return places

    def survey(self, values: Any, segments: Segments, span: Range | None) -> tuple[np.ndarray, ...]:
        with np.errstate(invalid="ignore"):
            least = np.minimum.reduceat(values, segments.firsts).astype(np.float64)
            greatest = np.maximum.reduceat(values, segments.firsts).astype(np.float64)
        if span is None or (span[0] <= least.min() and greatest.max() <= span[1]):
            return least, greatest, np.zeros(len(least))
        lo, hi = np.array(span)  # float64 scalars, so that nothing is rounded
        beyond = np.flatnonzero((values < lo) | (values > hi))
        return least, greatest, np.searchsorted(beyond, segments.stops) - np.searchsorted(beyond, segments.firsts)

    def encode(self, grid: Grid, values: Any, regions: Segments, rules: np.ndarray) -> Any:
        levels = np.empty(len(values), np.int32)
        arguments = grid.codes, grid.places, grid.level_bits, values, regions.firsts, regions.stops, rules, levels
        self._in_shares(partial(region_pixels.encode, *arguments), len(values), len(values) // _LIGHT)
        return levels

    def zones(self, grid: Grid) -> Any:
        # Fresh zeros that are read before they are written would fault twice, and stop the other threads each time.
        zones = np.empty(len(grid.codes), np.int32)
        self._in_shares(lambda first, stop: zones[first:stop].fill(0), len(zones), len(zones) // _LIGHT)
        steps = _neighbour_steps(grid.shape, grid.axes)
        arguments = {"codes": grid.codes, "places": grid.places, "zones": zones, "steps": steps[: len(steps) // 2]}
        self._on_pixels(region_pixels.join_zones, grid, **arguments)
        self._on_pixels(region_pixels.size_zones, grid, places=grid.places, zones=zones)
        return zones

    def depths(self, grid: Grid) -> Any:
        depths = np.empty(len(grid.codes), np.int32)
        size = math.prod(grid.shape)
        for step, length in grid.lines():
            deepen = partial(region_pixels.deepen, grid.codes, grid.level_bits, depths, step, length)
            self._in_shares(deepen, size // length, size // _LIGHT)
        return depths

    def lower_roots(self, grid: Grid, zones: Any, depths: Any) -> None:
        self._on_pixels(region_pixels.lower_roots, grid, places=grid.places, zones=zones, depths=depths)

    def features(self, program: Program, grid: Grid, matrices: Matrices, out: Any) -> None:
        segments = matrices.segments
        share_size = min(self._share_size(segments.total), _MOST_LISTED // matrices.steps.size)

        def measure(own: Matrices) -> None:
            if len(own.segments) == 1 and own.segments.total > share_size:
                groups = range(len(own.steps))
                self.for_each(partial(self._measure_large, program, grid, own, out), groups, grid)
            else:
                _write_features(program, grid, own, _list_items(program, grid, own), out, first_group=0)

        if segments.total <= share_size:
            measure(matrices)
        else:
            self._map(lambda share: measure(matrices.at(share)), _shares_of(segments.sizes, share_size))

    def _measure_large(self, program: Program, grid: Grid, matrices: Matrices, out: Any, group: int) -> None:
        """Measure one group of one segment. Threads list its pieces, each of which is to pool many items in a cell."""
        own = _of_group(matrices, group)
        pixels, members = own.segments.total, own.steps.shape[1]
        cells = grid.most_levels << _column_bits(grid, own)
        piece_size = max(self._share_size(pixels * len(matrices.steps)), _ITEMS_IN_A_CELL * cells // members)
        if _has_short_lists(grid) and pixels > piece_size:
            lists = _joined(self._map(partial(_list_items, program, grid), _pieces(own, piece_size)))
        else:
            lists = _list_items(program, grid, own)
        _write_features(program, grid, own, lists, out, first_group=group)

    def tone_sums(self, grid: Grid, segments: Segments, counts_lone_pixels: bool) -> np.ndarray:
        distances = np.empty(grid.pixel_count)
        arguments = {"codes": grid.codes, "places": grid.places, "level_bits": grid.level_bits, "distances": distances}
        steps, lone = _neighbour_steps(grid.shape, grid.axes), 0 if counts_lone_pixels else -1
        self._on_pixels(region_pixels.tone_distances, grid, steps=steps, lone=lone, **arguments)
        sums = np.empty((len(segments), TONE_SUMS))

        def add(share: slice) -> None:
            firsts, stops = segments.firsts[share], segments.stops[share]
            by_level, entries = np.zeros((grid.most_levels, 2)), np.zeros((3, grid.most_levels + SLACK))
            room = {"by_level": by_level, "entries": entries}
            region_pixels.sum_tones(firsts=firsts, stops=stops, sums=sums[share], **room, **arguments)

        self._map(add, _shares_of(segments.sizes, self._share_size(grid.pixel_count)))
        return sums.T

    def combine(self, how: str, values: Any, starts: np.ndarray, out: Any, rows: np.ndarray) -> None:
        region_matrices.combine(COMBINATIONS.index(how), values, starts, out, rows)


@lru_cache(maxsize=64)
def _neighbour_steps(shape: Shape, axes: int) -> np.ndarray:
    """Return the steps to a pixel's neighbours, rising."""
    strides = (shape[1] * shape[2], shape[2], 1)[-axes:]
    return np.array([offset for offset in product((-1, 0, 1), repeat=axes) if any(offset)]) @ strides


def _shares_of(sizes: np.ndarray, share_size: int) -> list[slice]:
    """Return runs of whole segments with about so many pixels. A larger segment is a share by itself."""
    if len(sizes) == 1:
        return [slice(0, 1)]
    is_large, shares_before = sizes > share_size, (sizes.cumsum() - sizes) // share_size
    is_cut = is_large[1:] | (shares_before[1:] != shares_before[:-1])
    return [slice(*ends) for ends in pairwise([0, *(is_cut.nonzero()[0] + 1).tolist(), len(sizes)])]


def _has_short_lists(grid: Grid) -> bool:
    """Say whether all pairs are pooled in cells. Otherwise a list can be as long as its items are many."""
    return grid.most_levels << level_bits(grid.most_levels) <= _MOST_CELLS


def _of_group(matrices: Matrices, group: int) -> Matrices:
    dropped = None if matrices.dropped is None else matrices.dropped[:, group : group + 1].copy()
    return matrices._replace(steps=matrices.steps[group : group + 1], dropped=dropped)


def _pieces(matrices: Matrices, most_pixels: int) -> list[Matrices]:
    """Cut the one segment into even pieces."""
    (first,), (size,) = matrices.segments.firsts, matrices.segments.sizes
    count = -(-size // most_pixels)
    cuts = first + size * np.arange(count + 1) // count
    return [matrices._replace(segments=Segments(cuts[at : at + 1], cuts[at + 1 : at + 2])) for at in range(count)]


def _joined(pieces: list[_ItemLists]) -> _ItemLists:
    """Return the one list of a segment, from those of its pieces."""
    items = np.concatenate([*(piece.items[: piece.starts[1]] for piece in pieces), np.zeros(SLACK, np.int64)])
    repeats = np.concatenate([*(piece.repeats[: piece.starts[1]] for piece in pieces), np.zeros(SLACK, np.uint32)])
    return _ItemLists(items, repeats, np.array([0, len(items) - SLACK]))


def _column_bits(grid: Grid, matrices: Matrices) -> int:
    """Return the bits of the columns whose items are counted in place. The others are listed one by one."""
    wanted = matrices.side if matrices.item == Item.PAIR else min(matrices.side, _USUAL_SIZES)
    return min(level_bits(wanted), max(_MOST_CELLS // grid.most_levels, 1).bit_length() - 1)


def _list_items(program: Program, grid: Grid, matrices: Matrices) -> _ItemLists:
    """Return a list for each segment and group, in which most items occur just once."""
    segments, steps, column_bits = matrices.segments, matrices.steps, _column_bits(grid, matrices)
    apart = steps.shape[1] if program.reads_offset else 1
    if apart > 1:
        steps = steps.reshape(-1, 1)
    room = segments.total * steps.size + SLACK
    items, repeats = np.empty(room, np.int64), np.empty(room, np.uint32)
    starts = np.zeros(len(segments) * len(steps) + 1, np.int64)
    cells = grid.most_levels << column_bits
    region_matrices.list_items(
        matrices.item,
        codes=grid.codes,
        places=grid.places,
        level_bits=grid.level_bits,
        neighbours=_neighbour_steps(grid.shape, grid.axes),
        zones=_UNUSED if matrices.zones is None else matrices.zones,
        depths=_UNUSED if matrices.depths is None else matrices.depths,
        firsts=segments.firsts,
        stops=segments.stops,
        steps=steps,
        dropped=_NONE_DROPPED if matrices.dropped is None else matrices.dropped.view(np.uint8),
        apart=apart,
        column_bits=column_bits,
        counts=np.zeros(cells + SLACK, np.uint32),
        waiting=np.empty(cells + (steps.shape[1] + 2) * SLACK, np.int32),
        items=items,
        repeats=repeats,
        starts=starts,
    )
    return _ItemLists(items, repeats, starts if apart == 1 else starts[::apart].copy())


def _write_features(
    program: Program, grid: Grid, matrices: Matrices, lists: _ItemLists, out: np.ndarray, first_group: int
) -> None:
    longest = min(int(lists.starts[-1]), matrices.segments.largest * matrices.steps.shape[1])  # no list is longer
    hashed_slots = 4 * longest + 1  # two for each of an item's keys
    region_matrices.features(
        program,
        items=lists.items,
        repeats=lists.repeats,
        starts=lists.starts,
        firsts=matrices.segments.firsts,
        stops=matrices.segments.stops,
        level_counts=matrices.level_counts,
        first_bin=matrices.first_bin,
        xlogx_table=program.xlogx_table(),
        bins=np.empty(min(2 * longest, _MOST_CELLS) + SLACK, np.int64),
        counts=np.zeros(max(grid.most_levels << _column_bits(grid, matrices), hashed_slots), np.uint32),
        keys=np.zeros(hashed_slots, np.uint64),
        totals=np.zeros((program.words + len(TOTALS) * len(program.countings) + 1, SLACK), np.uint64),
        numbers=matrices.segments.numbers,
        first_group=first_group,
        out=out,
    )
