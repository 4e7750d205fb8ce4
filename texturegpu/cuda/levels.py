"""Launches the kernels that read the caller's pixels: the survey, and the quantisation to a padded plane."""

from collections.abc import Sequence
from functools import lru_cache
from struct import pack
from typing import Any, NamedTuple

import numpy as np

from texturegpu.backend import Planes
from texturegpu.cuda.device import (
    MOST_GRID_ROWS,
    WARP,
    Buffer,
    Device,
    KernelCode,
    Pitched,
    ceil_div,
    pitch_for,
    round_up,
)
from texturegpu.cuda.source import Constants, c_type, level_type, source
from texturegpu.quantize import Quantizer, Range, Survey
from texturegpu.spec import Pair
from texturegpu.tiling import Span, Tile

# Invalid columns after the last window, which lanes at the edge of `sums_in_registers` read to no effect.
SLACK_COLUMNS = 72
_QUANTIZE_ROWS, _QUANTIZE_COLUMNS = 8, 4  # for each thread
_SURVEY_ROWS = 8


class LevelPlanes(NamedTuple):
    """The padded levels of a tile."""

    memory: Pitched
    count: int
    tile: Tile
    all_valid: bool  # within the image

    def fields(self, window: Pair) -> tuple[int, ...]:
        """`Levels` in window.cuh, as "3q2i"."""
        return *self.memory.fields, self.tile.rows.origin(window[0]), self.tile.columns.origin(window[1])

    def valid_rectangle(self, window: Pair) -> tuple[int, ...]:
        """(top, bottom, left, right) of a part with no invalid pixel, from the corner of the first window."""
        if not self.all_valid:
            return 0, 0, 0, 0
        return *_valid_run(self.tile.rows, window[0]), *_valid_run(self.tile.columns, window[1])


def _valid_run(span: Span, window: int) -> Pair:
    corner, padded = span.window_start(span.start, window), span.padded
    start, stop = (padded.start, padded.stop) if span.reflect else (max(padded.start, 0), min(padded.stop, span.size))
    return start - corner, stop - corner


def readable_type(array: Any) -> Any:
    """The same values, in a type that pixels.cuh reads."""
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    if array.dtype.kind == "f" and array.itemsize not in (4, 8):
        return array.astype(np.float32 if array.itemsize == 2 else np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def padded_shape(tile: Tile) -> Pair:
    return len(tile.rows.padded), round_up(len(tile.columns.padded) + SLACK_COLUMNS, _QUANTIZE_COLUMNS)


def level_bytes(tile: Tile, level_bits: int) -> int:
    rows, columns = padded_shape(tile)
    return rows * pitch_for(columns * level_type(level_bits).itemsize)


class PixelReader:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._threads = device.tuning.threads(128)
        self._rules = lru_cache(maxsize=2)(self._upload_rules)

    def survey(self, planes: Planes, explicit: Range | None) -> list[Survey]:
        device = self._device
        count, rows, columns = planes.pixels.shape
        threads = device.tuning.threads(256)
        kernel = device.load(_survey_code(planes.pixels.dtype, planes.valid is not None, bool(explicit), threads))
        blocks = max(kernel.resident_blocks // count, 1, rows * columns >> 30)
        across = min(ceil_div(columns, threads), blocks)
        down = min(ceil_div(rows, _SURVEY_ROWS), ceil_div(blocks, across))
        results = device.allocate(count * across * down * 32)
        kernel(
            (across, down, count), self._image(planes), pack("2q2dq", rows, columns, *(explicit or (0, 0)), results.ptr)
        )
        counts, least, greatest, clipped = device.download(results, (count, across * down, 4)).transpose(2, 0, 1)
        merged = counts.sum(1).astype(int), least.min(1), greatest.max(1), clipped.sum(1).astype(int)
        return list(map(Survey, *(column.tolist() for column in merged)))

    def quantize(
        self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], level_bits: int, all_valid: bool
    ) -> LevelPlanes:
        first, count = quantizers[0], len(planes.pixels)
        level = level_type(level_bits)
        by_edges = any(each.edges for each in quantizers)
        masked = planes.valid is not None
        kernel = self._device.load(
            _quantize_code(planes.pixels.dtype, masked, level, by_edges, tile.rows.reflect, self._threads)
        )
        rules, rule_stride = self._rules(tuple(quantizers), by_edges)
        rows, columns = padded_shape(tile)
        levels = Pitched.allocate(self._device, count, rows, columns * level.itemsize)
        kernel(
            (
                ceil_div(columns, self._threads * _QUANTIZE_COLUMNS),
                min(ceil_div(rows, _QUANTIZE_ROWS), MOST_GRID_ROWS),
                count,
            ),
            self._image(planes),
            pack(
                "8q2q3q3i0q",
                *_axis(tile.rows),
                *_axis(tile.columns),
                rules.ptr,
                rule_stride,
                *levels.fields,
                rows,
                columns,
                first.levels,
            ),
        )
        return LevelPlanes(levels, count, tile, all_valid)

    def _upload_rules(self, quantizers: tuple[Quantizer, ...], by_edges: bool) -> tuple[Buffer, int]:
        if by_edges:  # a plane with no valid pixel has no edges, and any will do for it
            rules = np.array([each.edges or (0.0,) * (each.levels - 1) for each in quantizers])
        else:
            rules = np.array([(each.lo, each.hi, *each.linear_terms) for each in quantizers], np.float64)
        return self._device.upload(rules), rules.shape[1] if len(rules) > 1 else 0

    def _image(self, planes: Planes) -> bytes:
        return pack("8q", *self._strided(planes.pixels), *self._strided(planes.valid))

    def _strided(self, array: Any) -> tuple[int, ...]:
        if array is None:
            return 0, 0, 0, 0
        return self._device.address(array), *(stride // array.itemsize for stride in array.strides)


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
        "ROWS": _QUANTIZE_ROWS,
        "COLUMNS": _QUANTIZE_COLUMNS,
        "BY_EDGES": by_edges,
        "REFLECT": reflect,
        "IS_BYTE": dtype.itemsize == 1,
    }
    return KernelCode(source("quantize.cu", constants), "quantize", (threads,), 256 * level.itemsize)
