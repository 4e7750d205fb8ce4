"""How kernels read the caller's pixels, and the quantisation to a padded plane of levels."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from texturegpu.arrays import Planes, plain_samples
from texturegpu.compiler.program import level_bits
from texturegpu.grid import Span, Tile
from texturegpu.quantize import Quantizer
from texturegpu.spec.settings import Shape
from .arguments import Address, Fields
from .device import MOST_GRID_ROWS, Buffer, Device, KernelCode, Schedule, ceil_div, extent, round_up
from .source import Constants, c_type, level_type, source

# Invalid levels past the last window, which `sums_in_registers` reads to no effect.
SLACK_COLUMNS, _SLACK_ROWS = 72, 1
_QUANTIZE_COLUMNS = 4  # for each thread


def readable_type(array: Any) -> Any:
    """Return the same values, in a type that pixels.cuh reads."""
    return array.astype(np.float32) if array.dtype.char == "e" else plain_samples(array)


class ImageLayout(NamedTuple):
    """How the buffers "pixels" and "mask" are read."""

    dtype: np.dtype
    strides: tuple[int, ...]
    mask_strides: tuple[int, ...] | None

    @classmethod
    def of(cls, planes: Planes) -> "ImageLayout":
        return cls(planes.pixels.dtype, planes.pixels.strides, None if planes.valid is None else planes.valid.strides)

    @property
    def fields(self) -> Fields:
        """Return the fields of `Image` in pixels.cuh."""
        pixels = _strided("pixels", [stride // self.dtype.itemsize for stride in self.strides])
        return {"pixels": pixels, "valid": _strided("mask", self.mask_strides or (0, 0, 0))}


def _strided(buffer: str, strides: Sequence[int]) -> Fields:
    plane, row, column = strides
    return {"base": Address(buffer), "plane_stride": plane, "row_stride": row, "column_stride": column}


def image_addresses(device: Device, planes: Planes) -> dict[str, int]:
    mask = 0 if planes.valid is None else device.address(planes.valid)
    return {"pixels": device.address(planes.pixels), "mask": mask}


class RuleLayout(NamedTuple):
    """How the buffer "rules" is read."""

    by_edges: bool
    stride: int  # from plane to plane; 0 where all share one rule


def upload_rules(device: Device, quantizers: Sequence[Quantizer]) -> tuple[Buffer, RuleLayout]:
    """Put the quantizers on the device, as `level_of` in quantize.cu reads them."""
    by_edges = any(each.edges for each in quantizers)
    if by_edges:  # a plane with no valid pixel has no edges, and any will do for it
        rules = np.array([each.edges or (0.0,) * (each.levels - 1) for each in quantizers])
    else:
        rules = np.array([(each.lo, each.hi, *each.linear_terms) for each in quantizers], np.float64)
    return device.upload(rules), RuleLayout(by_edges, rules.shape[1] if len(rules) > 1 else 0)


class LevelPlanes:
    """The padded levels of a tile, in a schedule's scratch memory."""

    def __init__(self, schedule: Schedule, tile: Tile, level_count: int, all_valid: bool) -> None:
        self.schedule, self.tile, self.planes = schedule, tile, tile.slices.count
        self._level_count, self._all_valid = level_count, all_valid
        self._type = level_type(level_bits(level_count))
        self._rows = len(tile.rows.padded) + _SLACK_ROWS
        self._columns = round_up(len(tile.columns.padded) + SLACK_COLUMNS, _QUANTIZE_COLUMNS)
        row_bytes = self._columns * self._type.itemsize
        self._memory = schedule.pitched("levels", len(tile.slices.padded), self._rows, row_bytes)

    def add_quantize(self, image: ImageLayout, rules: RuleLayout) -> None:
        device, tile = self.schedule.device, self.tile
        threads = device.tuning.threads(128)
        is_byte = image.dtype.itemsize == 1
        own_rows = 8 if is_byte else 4  # for each thread; a byte is only looked up, so more fit in its registers
        constants = pixel_constants(image, threads)
        constants |= {"Level": c_type(self._type), "ROWS": own_rows, "COLUMNS": _QUANTIZE_COLUMNS, "IS_BYTE": is_byte}
        text = source("quantize.cu", constants | {"BY_EDGES": rules.by_edges, "REFLECT": tile.rows.reflect})
        kernel = device.load(KernelCode(text, "quantize", threads, 256 * self._type.itemsize))
        across, depth = ceil_div(self._columns, threads * _QUANTIZE_COLUMNS), len(tile.slices.padded)
        in_waves = max(device.tuning.quantize_waves * kernel.resident_blocks // (across * depth), 1)
        down = min(ceil_div(self._rows, own_rows), in_waves, MOST_GRID_ROWS)
        axes = {"slices": _axis(tile.slices), "rows": _axis(tile.rows), "columns": _axis(tile.columns)}
        rule = {"rules": Address("rules"), "rule_stride": rules.stride, "level_count": self._level_count}
        results = {"levels": self._memory, "padded": extent(self._rows, self._columns), "varied": Address("varied")}
        self.schedule.add(kernel, (across, down, depth), image=image.fields, **axes, **rule, **results)

    def fields(self, window: Shape) -> Fields:
        """Return the fields of `Levels` in window.cuh."""
        front, top, left = map(Span.origin, self.tile.spans, window)
        return {"planes": self._memory, "front": front, "top": top, "left": left}

    def valid_box(self, window: Shape) -> Fields:
        """Return a box with no invalid pixel, from the corner of the first window."""
        runs = map(_valid_run, self.tile.spans, window) if self._all_valid else [(0, 0)] * 3
        return dict(zip(("front", "back", "top", "bottom", "left", "right"), chain(*runs), strict=True))


def _valid_run(span: Span, window: int) -> Shape:
    corner = span.window_start(span.start, window)
    start, stop = span.padded.start, span.padded.stop
    if not span.reflect:
        start, stop = max(start, 0), min(stop, span.size)
    return start - corner, stop - corner


def _axis(span: Span) -> Fields:
    padded, source = span.padded, span.source
    return {"size": span.size, "padded_start": padded.start, "padded_stop": padded.stop, "source_start": source.start}


def pixel_constants(image: ImageLayout, threads: int) -> Constants:
    """Return the constants of pixels.cuh."""
    is_masked = image.mask_strides is not None
    return {"Pixel": c_type(image.dtype), "IS_FLOAT": image.dtype.kind == "f", "MASKED": is_masked, "THREADS": threads}
