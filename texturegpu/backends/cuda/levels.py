"""The kernels that read the caller's pixels: the survey, and the quantisation to a padded plane of levels."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from texturegpu.backends.base import Planes
from texturegpu.backends.cuda.device import MOST_GRID_ROWS, WARP, Device, KernelCode, ceil_div, round_up
from texturegpu.backends.cuda.schedule import Address, Schedule, Word, float64, int32
from texturegpu.backends.cuda.source import Constants, c_type, level_type, source
from texturegpu.compiler.jobs import level_bits
from texturegpu.grid import Span, Tile
from texturegpu.quantize import Quantizer, Range, Survey
from texturegpu.spec.settings import Pair

# Invalid levels past the last window, which `sums_in_registers` reads to no effect.
SLACK_COLUMNS, _SLACK_ROWS = 72, 1
_QUANTIZE_COLUMNS = 4  # for each thread
_SURVEY_ROWS = 8


def readable_type(array: Any) -> Any:
    """The same values, in a type that pixels.cuh reads."""
    dtype = array.dtype
    if dtype.kind == "b":
        return (array.view(np.uint8) != 0).view(np.uint8)  # Pillow stores True as 255
    if dtype.kind == "f" and dtype.itemsize == 2:
        return array.astype(np.float32)
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


class ImageLayout(NamedTuple):
    """How the buffers "pixels" and "mask" are read."""

    dtype: np.dtype
    strides: tuple[int, ...]
    mask_strides: tuple[int, ...] | None

    @classmethod
    def of(cls, planes: Planes) -> "ImageLayout":
        return cls(planes.pixels.dtype, planes.pixels.strides, None if planes.valid is None else planes.valid.strides)

    @property
    def words(self) -> list[Word]:
        """`Image` in pixels.cuh."""
        mask: list[Word] = [Address("mask"), *self.mask_strides] if self.mask_strides else [0] * 4
        return [Address("pixels"), *(stride // self.dtype.itemsize for stride in self.strides), *mask]


def image_addresses(device: Device, planes: Planes) -> dict[str, int]:
    return {
        "pixels": device.address(planes.pixels),
        "mask": 0 if planes.valid is None else device.address(planes.valid),
    }


def survey(device: Device, planes: Planes, explicit: Range | None) -> list[Survey]:
    count, rows, columns = planes.pixels.shape
    threads = device.tuning.threads(256)
    kernel = device.load(_survey_code(planes.pixels.dtype, planes.valid is not None, bool(explicit), threads))
    blocks = max(kernel.resident_blocks // count, 1, rows * columns >> 30)
    across = min(ceil_div(columns, threads), blocks)
    down = min(ceil_div(rows, _SURVEY_ROWS), ceil_div(blocks, across))
    results = device.allocate(count * across * down * 32)
    schedule = Schedule(device)
    arguments = *ImageLayout.of(planes).words, rows, columns, *float64(*(explicit or (0, 0))), results.ptr
    schedule.add(kernel, (across, down, count), arguments)
    schedule.run(**image_addresses(device, planes))
    counts, least, greatest, clipped = device.download(results, (count, across * down, 4)).transpose(2, 0, 1)
    merged = counts.sum(1).astype(int), least.min(1), greatest.max(1), clipped.sum(1).astype(int)
    return list(map(Survey, *(column.tolist() for column in merged)))


class RuleLayout(NamedTuple):
    """How the buffer "rules" is read."""

    by_edges: bool
    stride: int  # from plane to plane; 0 where all share one rule


def rule_table(quantizers: Sequence[Quantizer]) -> tuple[np.ndarray, RuleLayout]:
    """The quantizers, as `level_of` in quantize.cu reads them."""
    by_edges = any(each.edges for each in quantizers)
    if by_edges:  # a plane with no valid pixel has no edges, and any will do for it
        rules = np.array([each.edges or (0.0,) * (each.levels - 1) for each in quantizers])
    else:
        rules = np.array([(each.lo, each.hi, *each.linear_terms) for each in quantizers], np.float64)
    return rules, RuleLayout(by_edges, rules.shape[1] if len(rules) > 1 else 0)


class LevelPlanes:
    """The padded levels of a tile, in a schedule's scratch memory."""

    def __init__(self, schedule: Schedule, tile: Tile, planes: int, level_count: int, all_valid: bool) -> None:
        self.schedule, self.tile, self.planes = schedule, tile, planes
        self._level_count, self._all_valid = level_count, all_valid
        self._type = level_type(level_bits(level_count))
        self._shape = (
            len(tile.rows.padded) + _SLACK_ROWS,
            round_up(len(tile.columns.padded) + SLACK_COLUMNS, _QUANTIZE_COLUMNS),
        )
        self._memory = schedule.pitched("levels", planes, self._shape[0], self._shape[1] * self._type.itemsize)

    def add_quantize(self, image: ImageLayout, rules: RuleLayout) -> None:
        device, tile, (rows, columns) = self.schedule.device, self.tile, self._shape
        threads, masked = device.tuning.threads(128), image.mask_strides is not None
        code = _quantize_code(image.dtype, masked, self._type, rules.by_edges, tile.rows.reflect, threads)
        kernel, across = device.load(code), ceil_div(columns, threads * _QUANTIZE_COLUMNS)
        down = min(
            ceil_div(rows, _quantize_rows(image.dtype)),
            max(device.tuning.quantize_waves * kernel.resident_blocks // (across * self.planes), 1),
            MOST_GRID_ROWS,
        )
        sources = *image.words, *_axis(tile.rows), *_axis(tile.columns), Address("rules"), rules.stride
        targets = *self._memory, *int32(rows, columns, self._level_count)
        self.schedule.add(kernel, (across, down, self.planes), (*sources, *targets))

    def words(self, window: Pair) -> list[Word]:
        """`Levels` in window.cuh."""
        return [*self._memory, *int32(self.tile.rows.origin(window[0]), self.tile.columns.origin(window[1]))]

    def valid_rectangle(self, window: Pair) -> tuple[int, ...]:
        """(top, bottom, left, right) of a part with no invalid pixel, from the corner of the first window."""
        if not self._all_valid:
            return 0, 0, 0, 0
        return *_valid_run(self.tile.rows, window[0]), *_valid_run(self.tile.columns, window[1])


def _valid_run(span: Span, window: int) -> Pair:
    corner, padded = span.window_start(span.start, window), span.padded
    start, stop = (padded.start, padded.stop) if span.reflect else (max(padded.start, 0), min(padded.stop, span.size))
    return start - corner, stop - corner


def _quantize_rows(dtype: np.dtype) -> int:
    """For each thread. A byte is only looked up, so more of them fit in its registers."""
    return 8 if dtype.itemsize == 1 else 4


def _axis(span: Span) -> tuple[int, ...]:
    return span.size, span.padded.start, span.padded.stop, span.source.start


def _pixel_constants(dtype: np.dtype, masked: bool, threads: int) -> Constants:
    return {"Pixel": c_type(dtype), "IS_FLOAT": dtype.kind == "f", "MASKED": masked, "THREADS": threads}


@lru_cache(maxsize=256)
def _survey_code(dtype: np.dtype, masked: bool, count_clipped: bool, threads: int) -> KernelCode:
    narrow = dtype.itemsize <= 2
    constants = {
        **_pixel_constants(dtype, masked, threads),
        "COUNT_CLIPPED": count_clipped,
        "Comparable": "i32" if narrow else "f64",
        "MOST_COMPARABLE": 2**16 if narrow else "f64(infinity)",
    }
    return KernelCode(source("survey.cu", constants), "survey", (threads,), threads // WARP * 32)


@lru_cache(maxsize=256)
def _quantize_code(
    dtype: np.dtype, masked: bool, level: np.dtype, by_edges: bool, reflect: bool, threads: int
) -> KernelCode:
    constants = {
        **_pixel_constants(dtype, masked, threads),
        "Level": c_type(level),
        "ROWS": _quantize_rows(dtype),
        "COLUMNS": _QUANTIZE_COLUMNS,
        "BY_EDGES": by_edges,
        "REFLECT": reflect,
        "IS_BYTE": dtype.itemsize == 1,
    }
    return KernelCode(source("quantize.cu", constants), "quantize", (threads,), 256 * level.itemsize)
