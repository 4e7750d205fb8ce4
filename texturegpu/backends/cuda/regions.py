"""Launches the kernels of region tables. `backends/regions/kernels.py` says what each step gives.

The usual table calls next to none of CuPy's own kernels, each of which costs more to compile and launch than to run.
"""

import math
from array import array
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial, reduce
from typing import Any

import numpy as np

from texturegpu.arrays import to_host
from texturegpu.backends.regions.kernels import COMBINATIONS, SLACK, TONE_SUMS, TOTALS, Grid, Item, Matrices, Segments
from texturegpu.backends.regions.partition import Arrays, running_totals
from texturegpu.compiler.program import Program
from texturegpu.spec import Range
from .arguments import layout_of
from .device import WARP, Buffer, Device, KernelCode, ceil_div
from .source import Constants, c_type, formula_constants, source, tally_constants

_SHARE = 1024  # pixels, for a block
_MOST_PIXELS_FOR_A_WARP = 128  # where no segment is larger, a block that adds items is one warp
_SMALL_SHARED_BYTES = 3 * 256 * 4  # the most that any kernel takes but `add_items`
_SCRATCH_BYTES = 2**28  # of histograms at a time, where the work can be parted
_INT32 = np.dtype(np.int32)

Addresses = dict[str, int]  # a kernel's arguments, all of which are addresses or whole numbers of 8 bytes


class CudaKernels:
    def __init__(self, device: Device, xp: Any) -> None:
        self.device, self.xp, self.arrays = device, xp, Arrays(xp, self._reduce)
        self.threads = device.tuning.threads(128)
        self._address = device.address
        self._sent: dict[int, tuple[np.ndarray, Buffer]] = {}  # by the id of a table, which stays in use
        self._first_shares: dict[Segments, np.ndarray] = {}
        # Another thread can replace what the shared cache has, so a table holds what its kernels read.
        self._xlogx_table = cache(partial(_xlogx_table, device))

    def _table(self, table: Any) -> int:
        """Return a table's address on the card. One on the host goes there just once."""
        if not isinstance(table, np.ndarray):
            return self._address(table)
        if id(table) not in self._sent:
            self._sent[id(table)] = table, self.device.send(np.ascontiguousarray(table))
        return self._sent[id(table)][1].ptr

    def _launch(self, code: KernelCode, blocks: tuple[int, int], arguments: Addresses) -> None:
        """Launch a kernel. The arguments that it does not read can be left out."""
        positions = _positions(code.source)
        words = array("q", bytes(8 * len(positions)))
        for name, value in arguments.items():
            words[positions[name]] = value
        self.device.load(code)((*blocks, 1), words)

    def _code(self, name: str, code_type: np.dtype = _INT32, pixel_type: np.dtype | None = None) -> KernelCode:
        return KernelCode(_source(self.threads, code_type, pixel_type), name, self.threads, _SMALL_SHARED_BYTES)

    def _arrays(self, **arrays: Any) -> Addresses:
        return {name: self._address(each) for name, each in arrays.items() if each is not None}

    def _grid(self, grid: Grid) -> Addresses:
        _, height, width = grid.shape
        numbers = {"level_bits": grid.level_bits, "axes": grid.axes, "row": width, "plane": height * width}
        return self._arrays(codes=grid.codes, places=grid.places) | numbers

    def _shares(self, segments: Segments) -> tuple[int, Addresses]:
        """Return the number of the segments' shares, and the arguments by which a block finds its own."""
        if segments not in self._first_shares:
            self._first_shares[segments] = running_totals(np, (segments.sizes + (_SHARE - 1)) // _SHARE)
        tables = {"firsts": segments.firsts, "stops": segments.stops, "first_shares": self._first_shares[segments]}
        addresses = {name: self._table(table) for name, table in tables.items()}
        return int(tables["first_shares"][-1]), addresses | {"segments": len(segments)}

    def _on_threads(self, name: str, count: int, grid: Grid, arguments: Addresses) -> None:
        blocks = ceil_div(count, self.threads), 1
        self._launch(self._code(name, grid.codes.dtype), blocks, self._grid(grid) | arguments | {"count": count})

    def _reduce(self, reduction: str, values: Any, starts: Any) -> Any:
        results, values = self.xp.empty(len(starts) - 1), self.xp.ascontiguousarray(values)
        code = KernelCode(_reduction(self.threads, reduction), "reduce_segments", self.threads, _SMALL_SHARED_BYTES)
        self._launch(code, (len(results), 1), self._arrays(values=values, starts=starts, results=results))
        return results

    def for_each(self, work: Callable[[Any], None], jobs: Sequence[Any], grid: Grid) -> None:
        for job in jobs:
            work(job)

    def gather(self, source: Any, firsts: Any, starts: Any, total: int) -> Any:
        return self._gather(source, firsts, starts, self.xp.empty(total, source.dtype))

    def count_up(self, firsts: Any, starts: Any, total: int) -> Any:
        return self._gather(None, firsts, starts, self.xp.zeros(total + SLACK, np.int32))

    def _gather(self, source: Any, firsts: Any, starts: Any, out: Any) -> Any:
        arguments = self._arrays(source=source, list=out) | {"item_bytes": out.itemsize, "count": len(firsts)}
        arguments |= {"source_firsts": self._table(firsts), "starts": self._table(starts)}
        self._launch(self._code("gather_stretches"), (ceil_div(len(firsts) * WARP, self.threads), 1), arguments)
        return out

    def survey(self, values: Any, segments: Segments, span: Range | None) -> tuple[np.ndarray, ...]:
        shares, arguments = self._shares(segments)
        surveys = self.xp.empty((3, shares))
        arguments |= self._arrays(values=values, surveys=surveys)
        arguments["span"] = self._table(np.array(span, np.float64)) if span else 0
        self._launch(self._code("survey_shares", pixel_type=values.dtype), (shares, 1), arguments)
        if shares == len(segments):
            return tuple(to_host(surveys))
        fields = zip((np.minimum, np.maximum, np.add), to_host(surveys), strict=True)
        return tuple(reduction.reduceat(field, self._first_shares[segments][:-1]) for reduction, field in fields)

    def encode(self, grid: Grid, values: Any, regions: Segments, rules: np.ndarray) -> Any:
        levels = self.xp.empty(len(values), np.int32)
        shares, arguments = self._shares(regions)
        arguments |= self._grid(grid) | self._arrays(values=values, levels=levels)
        arguments |= {"rules": self._table(rules), "rule_count": len(rules)}
        self._launch(self._code("encode_regions", grid.codes.dtype, values.dtype), (shares, 1), arguments)
        return levels

    def zones(self, grid: Grid) -> Any:
        zones = self.xp.zeros(len(grid.codes), np.int32)
        for name in "join_zones", "size_zones":
            self._on_threads(name, grid.pixel_count, grid, self._arrays(zones=zones))
        return zones

    def depths(self, grid: Grid) -> Any:
        depths = self.xp.empty(len(grid.codes), np.int32)
        for step, length in grid.lines():
            arguments = self._arrays(depths=depths) | {"step": step, "line_length": length}
            self._on_threads("deepen", math.prod(grid.shape) // length, grid, arguments)
        return depths

    def lower_roots(self, grid: Grid, zones: Any, depths: Any) -> None:
        self._on_threads("lower_roots", grid.pixel_count, grid, self._arrays(zones=zones, depths=depths))

    def features(self, program: Program, grid: Grid, matrices: Matrices, out: Any) -> None:
        xp, segments, (group_count, members) = self.xp, matrices.segments, matrices.steps.shape
        text = _matrix_source(self.threads, program, matrices.item, grid.codes.dtype)
        add, table_fields = self._adding(text, program, segments.largest)
        finish = KernelCode(text, "region_features", self.threads)
        rooms, slots, is_hashed = _histogram_rooms(program, grid.most_levels, matrices)
        shares, arguments = self._shares(segments)
        arguments |= self._grid(grid) | self._arrays(zones=matrices.zones, depths=matrices.depths) | table_fields
        arguments |= {"xlogx": self._xlogx_table(program).ptr, "rooms": self._table(rooms)}
        arguments |= {"level_counts": self._table(matrices.level_counts), "numbers": self._table(segments.numbers)}
        arguments |= {"first_bin": matrices.first_bin, "side": matrices.side, "members": members}
        arguments |= {"column_count": out.shape[2], "group_count": group_count}
        totals = (program.words + len(TOTALS) * len(program.countings)) * len(segments)
        keys = slots if is_hashed else 0
        words = totals + keys + ceil_div(slots, 2)  # for a group
        at_a_time = max(_SCRATCH_BYTES // (8 * words), 1)
        for first in range(0, group_count, at_a_time):
            groups = min(at_a_time, group_count - first)
            scratch = xp.zeros(groups * words, np.uint64)
            arguments["totals"] = self._address(scratch)
            arguments["keys"] = arguments["totals"] + 8 * groups * totals
            arguments["counts"] = arguments["keys"] + 8 * groups * keys
            arguments["steps"] = self._table(matrices.steps) + 8 * first * members
            arguments["values"] = self._address(out) + 8 * first * out.shape[2]
            if matrices.dropped is not None:
                arguments["dropped"] = self._table(matrices.dropped[:, first : first + groups].view(np.uint8))
            self._launch(add, (shares, groups), arguments)
            self._launch(finish, (ceil_div(len(segments), self.threads), groups), arguments)
            del scratch  # so that the next groups can have its memory

    def _adding(self, text: str, program: Program, largest: int) -> tuple[KernelCode, Addresses]:
        """Return the kernel that adds items, and the arguments that size its blocks to the largest segment."""
        threads, pixels = self.threads, _SHARE
        if largest <= _MOST_PIXELS_FOR_A_WARP:
            threads, pixels = WARP, _MOST_PIXELS_FOR_A_WARP
        bits = pixels.bit_length()  # of twice as many slots
        full = 2**bits * 7 // 8 - min(largest, _SHARE)  # past this, another step's items might not fit
        shared_bytes = 8 + 16 * len(program.countings) + 14 * 2**bits
        return KernelCode(text, "add_items", threads, shared_bytes), {
            "threads": threads,
            "table_bits": bits,
            "full": full,
        }

    def tone_sums(self, grid: Grid, segments: Segments, counts_lone_pixels: bool) -> np.ndarray:
        at_a_time = max(_SCRATCH_BYTES // (24 * grid.most_levels), 1)
        if len(segments) <= at_a_time:
            return self._tone_sums(grid, segments, counts_lone_pixels)
        batches = (segments.at(np.s_[first : first + at_a_time]) for first in range(0, len(segments), at_a_time))
        return np.hstack([self._tone_sums(grid, batch, counts_lone_pixels) for batch in batches])

    def _tone_sums(self, grid: Grid, segments: Segments, counts_lone_pixels: bool) -> np.ndarray:
        count, code_type = len(segments), grid.codes.dtype
        parts = ceil_div(min(grid.most_levels, segments.largest), _SHARE)
        tones = self.xp.zeros((count, grid.most_levels, 3), np.uint64)
        occupied, sums = self.xp.empty(count, np.int64), self.xp.empty((parts, TONE_SUMS, count))
        shares, arguments = self._shares(segments)
        arguments |= self._grid(grid) | self._arrays(tones=tones, occupied=occupied, results=sums)
        arguments |= {"most_levels": grid.most_levels, "counts_lone_pixels": counts_lone_pixels}
        self._launch(self._code("add_tones", code_type), (shares, 1), arguments)
        self._launch(self._code("list_tones", code_type)._replace(threads=WARP), (count, 1), arguments)
        self._launch(self._code("sum_tones", code_type), (count, parts), arguments)
        return reduce(np.add, to_host(sums))  # in order, so that parts of nothing change no bit

    def combine(self, how: str, values: Any, starts: np.ndarray, out: Any, rows: np.ndarray) -> None:
        _, groups, segments = values.shape
        regions = len(starts) - 1
        arguments = self._arrays(values=values, results=out) | {
            "starts": self._table(starts),
            "rows": self._table(rows),
        }
        arguments |= {"count": len(rows) * regions, "regions": regions, "groups": groups, "segments": segments}
        arguments["how"] = COMBINATIONS.index(how)
        self._launch(self._code("combine_groups"), (ceil_div(arguments["count"], self.threads), 1), arguments)


def _grid_constants(threads: int, code_type: np.dtype) -> Constants:
    return {"Code": c_type(code_type), "SHARE": _SHARE, "THREADS": threads}


@lru_cache(maxsize=64)
def _source(threads: int, code_type: np.dtype, pixel_type: np.dtype | None) -> str:
    if pixel_type is None:
        return source("region_pixels.cu", _grid_constants(threads, code_type))
    pixels: Constants = {"Pixel": c_type(pixel_type), "IS_FLOAT": pixel_type.kind == "f", "MASKED": False}
    return source("region_values.cu", _grid_constants(threads, code_type) | pixels)


@lru_cache(maxsize=64)
def _matrix_source(threads: int, program: Program, item: Item, code_type: np.dtype) -> str:
    constants = formula_constants(program) | tally_constants(program) | _grid_constants(threads, code_type)
    constants |= {"ITEM": f"Item::{item.name.lower()}", "READS_OFFSET": program.reads_offset, "Total": "u64"}
    return source("region_matrices.cu", constants | {"RESIDENT_BLOCKS": 6})


@lru_cache
def _reduction(threads: int, reduction: str) -> str:
    return source("reduce_segments.cu", {"THREADS": threads, "IS_SUM": reduction == "add"})


@lru_cache(maxsize=256)
def _positions(text: str) -> dict[str, int]:
    return {name: position for position, name in enumerate(layout_of(text).names or ())}


@lru_cache(maxsize=32)
def _xlogx_table(device: Device, program: Program) -> Buffer:
    return device.upload(program.xlogx_table())


def _histogram_rooms(program: Program, levels: int, matrices: Matrices) -> tuple[np.ndarray, int, bool]:
    """Return a `Room` for each histogram, the slots of all, and whether any segment's is hashed.

    A segment has a slot for each bin, or if that is fewer, at least two for each key that it may be given.
    """
    segments, members = matrices.segments, matrices.steps.shape[1]
    distinct = segments.largest * members
    if matrices.item in (Item.RUN, Item.ZONE_SIZE):  # k sizes of one level take over k² / 2 pixels
        distinct = min(distinct, math.isqrt(2 * levels * distinct) + 1)
    fewest = min(int(segments.sizes.min()) * members, distinct)
    rooms, slots, is_hashed = [], 0, False
    for counting in program.countings:
        bins, for_an_item = counting.bins_for(levels, matrices.side), 2 * len(counting.keys)
        for_a_segment, for_a_pixel = min(bins, for_an_item * distinct), for_an_item * members
        for_a_group = min(len(segments) * for_a_segment, int(segments.stops[-1]) * for_a_pixel)
        rooms.append((bins, for_a_segment, for_a_pixel, slots, for_a_group))
        slots += for_a_group
        is_hashed |= for_an_item * fewest < bins
    return np.array(rooms or [(0,) * 5], np.int64), slots, is_hashed
