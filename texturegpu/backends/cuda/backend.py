"""Runs a Spec on a card: moves the planes there, splits the work into parts that fit, and brings the maps back."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from typing import Any

import cupy as cp
import numpy as np
from cupy.cuda.memory import OutOfMemoryError

from texturegpu.backends.base import Backend, OutputTooLarge, Planes, check_host_memory, is_on_device, to_host
from texturegpu.backends.cuda import pinned
from texturegpu.backends.cuda.device import MOST_GRID_ROWS, pitch_for
from texturegpu.backends.cuda.levels import survey
from texturegpu.backends.cuda.pipeline import Part, Pipeline, band_moments
from texturegpu.backends.cuda.runtime import CupyDevice
from texturegpu.backends.cuda.transfer import Downloads, readable, to_device
from texturegpu.backends.moments import Moments
from texturegpu.errors import BackendError, wrong_argument
from texturegpu.grid import Tile
from texturegpu.quantize import Quantizer, Survey, explicit_range, valid_values
from texturegpu.spec import Spec

_SMALL_INPUT_BYTES = 2**16  # uploaded without asking how much memory is free


@cache
def _survey_stream(device_index: int) -> cp.cuda.Stream:
    """One for each card, not for each Plan: CuPy's pool keeps memory apart for every stream that it has seen."""
    return cp.cuda.Stream(non_blocking=True, priority=-1)


class _OnCard:
    """What a back end keeps for one card between calls."""

    def __init__(self, spec: Spec, index: int) -> None:
        self.device = CupyDevice(index)
        self.downloads = Downloads(self.device)
        self.planes_ready = cp.cuda.Event(disable_timing=True)
        self.part_size = lru_cache(maxsize=8)(Pipeline.part_size)
        self.pipeline = lru_cache(maxsize=8)(lambda levels: Pipeline(self.device, spec, levels))


class CudaBackend(Backend):
    name = "cuda"

    def __init__(self, spec: Spec, device: int | None = None) -> None:
        super().__init__(spec)
        self._asked_device = device
        self._cards: dict[int, _OnCard] = {}
        self._card: _OnCard
        self._turn = threading.Lock()

    @contextmanager
    def session(self, like: Any) -> Iterator[None]:
        """On the array's own card, else the one asked for, else the current one. The work is done at the end."""
        current = cp.cuda.runtime.getDevice()
        asked = current if self._asked_device is None else self._asked_device
        index = like.data.device_id if is_on_device(like) and like.size else asked
        if self._asked_device not in (None, index):
            raise wrong_argument("device", self._asked_device, f"the image is on device {index}")
        with self._turn, nullcontext() if index == current else cp.cuda.Device(index):
            if index not in self._cards:
                self._cards[index] = _OnCard(self.spec, index)
            self._card = card = self._cards[index]
            try:
                yield
            except OutOfMemoryError as error:
                raise BackendError(f"the card has too little free memory: {error}") from error
            finally:
                card.downloads.wait()
                card.device.wait()

    def adopt(self, planes: Planes, read_once: bool = False) -> Planes:
        """Host planes that are read once, or would crowd the card, stay where they are and go up a part at a time."""
        planes = Planes(readable(planes.pixels), planes.valid)
        if not is_on_device(planes.pixels) and planes.pixels.size and not read_once:
            count, rows, columns = planes.pixels.shape
            size = count * rows * pitch_for(columns * planes.pixels.itemsize) * (1 if planes.valid is None else 2)
            if size <= _SMALL_INPUT_BYTES or size <= self._card.device.free_bytes() // 4:
                with suppress(OutOfMemoryError):
                    planes = self._uploaded(planes)
        self._card.planes_ready.record()
        return planes

    def _uploaded(self, planes: Planes) -> Planes:
        return Planes(to_device(self._card.device, planes.pixels), to_device(self._card.device, planes.valid))

    def empty(self, shape: tuple[int, ...], on_device: bool = False) -> Any:
        if not on_device:
            check_host_memory(shape)
            return pinned.empty(shape)
        size = 4 * math.prod(shape)
        try:
            return cp.ndarray(shape, np.float32, self._card.device.allocate(size))
        except OutOfMemoryError:
            pass  # perhaps only the rounding up was too much
        try:
            return cp.empty(shape, np.float32)
        except OutOfMemoryError as error:
            remedy = "pass a NumPy array, whose maps come back in parts, or ask for fewer bands"
            raise OutputTooLarge(f"maps of shape {shape} need {self._shortfall(size)}; {remedy}") from error

    def survey(self, planes: Planes) -> list[Survey]:
        if not is_on_device(planes.pixels):
            return super().survey(planes)
        runs = (planes[first : first + MOST_GRID_ROWS] for first in range(0, len(planes.pixels), MOST_GRID_ROWS))
        # On a stream of its own, so that a survey wanted only for warnings is done while the maps are computed.
        with _survey_stream(self._card.device.index) as stream:
            stream.wait_event(self._card.planes_ready)
            return [found for run in runs for found in survey(self._card.device, run, explicit_range(self.spec))]

    def select(self, plane: Planes, ranks: np.ndarray) -> np.ndarray:
        if is_on_device(plane.pixels) and plane.pixels.size < 2**31:
            try:
                return cp.sort(valid_values(plane.pixels, plane.valid), axis=None)[cp.asarray(ranks)].get()
            except (OutOfMemoryError, MemoryError):
                pass  # sorting takes a few copies of the plane
        return super().select(Planes(to_host(plane.pixels), to_host(plane.valid)), ranks)

    def moments(self, maps: Any) -> list[Moments]:
        return band_moments(self._card.device, maps)

    def compute(
        self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], out: Any, *, all_valid: bool = False
    ) -> None:
        card = self._card
        if is_on_device(out) and (out.data.ptr % 4 or out.data.device_id != card.device.index):
            raise ValueError("out is not allowed: give an aligned array on the image's device")
        pipeline = card.pipeline(quantizers[0].levels)
        staged_bands = 0 if is_on_device(out) else out.shape[1]
        uploaded_bytes = 0 if is_on_device(planes.pixels) else planes.pixels.itemsize + 1
        budget = pipeline.usual_budget
        while True:
            part = card.part_size(pipeline, tile, len(out), staged_bands, uploaded_bytes, budget)
            try:
                return self._compute_in_parts(pipeline, planes, tile, quantizers, out, all_valid, part)
            except OutOfMemoryError as error:
                card.downloads.wait()
                if part.planes == 1 and part.cells == (1, 1):
                    raise BackendError(f"even the smallest tile needs {self._shortfall(part.needed_bytes)}") from error
            budget = min(part.needed_bytes, card.device.free_bytes()) // 2

    def _compute_in_parts(
        self,
        pipeline: Pipeline,
        planes: Planes,
        tile: Tile,
        quantizers: Sequence[Quantizer],
        out: Any,
        all_valid: bool,
        size: Part,
    ) -> None:
        if size.cells == tile.shape and size.planes == len(out) and is_on_device(out) and is_on_device(planes.pixels):
            pipeline.run(planes, tile, quantizers, out, all_valid)
            return
        for first in range(0, len(out), size.planes):
            run = slice(first, first + size.planes)
            rules = quantizers if len(quantizers) == 1 else quantizers[run]
            for part in tile.split(*size.cells):
                source = self._uploaded(planes[(run, *part.source_in(tile))])
                target = out[(run, slice(None), *part.cells_in(tile))]
                if is_on_device(target):
                    pipeline.run(source, part, rules, target, all_valid)
                else:
                    staged = cp.ndarray(target.shape, np.float32, self._card.device.allocate(target.nbytes))
                    pipeline.run(source, part, rules, staged, all_valid)
                    self._card.downloads.start(staged, target)
        self._card.downloads.wait()

    def _shortfall(self, needed: int) -> str:
        return f"{needed / 1e6:,.2f} MB on the card, and {self._card.device.free_bytes() / 1e6:,.2f} MB are free"
