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

from texturegpu.arrays import Planes, is_on_device
from texturegpu.backends.base import Backend, Repeater, Request, Rows
from texturegpu.backends.regions import tabulate
from texturegpu.errors import BackendError, TooLarge, WrongArgument
from texturegpu.grid import Tile
from texturegpu.quantize import Quantizer, Survey, valid_values
from texturegpu.spec import Range, Spec
from texturegpu.spec.settings import Shape
from . import pinned
from .card import require
from .device import pitch_for
from .driver import current_card, on_card
from .pipeline import Pipeline, SliceStack, band_moments, stacks
from .regions import CudaKernels
from .runtime import CUDA_ERRORS, CupyDevice, Downloads, readable, to_device
from .survey import Surveyor

_SMALL_INPUT_BYTES = 2**16  # uploaded without asking how much memory is free


@cache
def _side_stream(device_index: int) -> cp.cuda.Stream:
    """Return the card's one stream for checks. CuPy's pool keeps memory apart for every stream that it has seen."""
    return cp.cuda.Stream(non_blocking=True, priority=-1)


_device_for_regions = cache(CupyDevice)  # one for all Specs, which share most kernels


def _fetch(array: cp.ndarray) -> np.ndarray:
    return array.get(out=pinned.empty(array.shape, array.dtype.type))


def _is_current(context: int) -> bool:
    try:
        return cp.cuda.driver.ctxGetCurrent() == context
    except CUDA_ERRORS:  # in a forked child
        return False


class _OnCard:
    """What a back end keeps for one card between calls."""

    def __init__(self, spec: Spec, index: int) -> None:
        self.device = CupyDevice(index)
        self.downloads = Downloads(self.device)
        self.surveyor = Surveyor(self.device, spec)
        self.planes_ready = cp.cuda.Event(disable_timing=True)
        self.part_size = lru_cache(maxsize=8)(Pipeline.part_size)
        self.pipeline = lru_cache(maxsize=8)(lambda levels: Pipeline(self.device, spec, levels))


class CudaBackend(Backend):
    name = "cuda"
    xp = cp
    writes_to_card = True
    host_array = staticmethod(pinned.empty)

    def __init__(self, spec: Spec, device: int | None = None) -> None:
        super().__init__(spec)
        self._asked_device = device
        self._cards: dict[int, _OnCard] = {}
        self._in_session = threading.local()
        # Tables keep nothing between calls, so one thread can list its regions while another's are counted.
        self._turn = threading.Lock() if spec.all_windows else nullcontext()

    @property
    def _card(self) -> _OnCard:
        return self._in_session.card

    @contextmanager
    def session(self, image: Any) -> Iterator[None]:
        """Run on the array's own card, else the one asked for, else the current one. Wait for the work at the end."""
        current = current_card()
        index = (current or 0) if self._asked_device is None else self._asked_device
        if is_on_device(image) and image.size:
            index = image.data.device_id
        if self._asked_device not in (None, index):
            raise WrongArgument("device", self._asked_device, f"the image is on device {index}")
        if index not in self._cards or current is None:  # as it is in a forked child
            require(index)
        with self._turn, nullcontext() if index == current else on_card(index):
            if index not in self._cards:
                self._cards[index] = _OnCard(self.spec, index)
            self._in_session.card = card = self._cards[index]
            try:
                try:
                    yield
                finally:
                    card.device.wait()  # first, since it names the kernels if one has failed
                    card.downloads.wait()
            except OutOfMemoryError as error:
                raise BackendError(f"the card has too little free memory: {error}") from error
            except CUDA_ERRORS as error:
                raise BackendError(f"card {index} failed: {error}") from error

    def adopt(self, planes: Planes, read_once: bool = False) -> Planes:
        """Upload the planes, unless they are read once or would crowd the card: those go up a part at a time."""
        planes = Planes(readable(planes.pixels), planes.valid)
        if not is_on_device(planes.pixels) and planes.pixels.size and not read_once:
            *others, columns = planes.pixels.shape
            size = math.prod(others) * pitch_for(columns * planes.pixels.itemsize)
            if planes.valid is not None:
                size *= 2
            if size <= _SMALL_INPUT_BYTES or size <= self._card.device.free_bytes() // 4:
                with suppress(OutOfMemoryError):
                    planes = self._uploaded(planes)
        self._card.planes_ready.record()
        return planes

    def beside_work(self) -> cp.cuda.Stream:
        stream = _side_stream(self._card.device.index)
        stream.wait_event(self._card.planes_ready)
        return stream

    def _uploaded(self, planes: Planes) -> Planes:
        return Planes(to_device(self._card.device, planes.pixels), to_device(self._card.device, planes.valid))

    def empty(self, shape: tuple[int, ...], on_device: bool = False) -> Any:
        if not on_device:
            return super().empty(shape)
        size = 4 * math.prod(shape)
        with suppress(OutOfMemoryError):  # perhaps only the rounding up is too much
            return cp.ndarray(shape, np.float32, self._card.device.allocate(size))
        try:
            return cp.empty(shape, np.float32)
        except OutOfMemoryError as error:
            remedy = "pass a NumPy array, whose maps come back in parts, or ask for fewer bands"
            raise TooLarge(f"maps of shape {shape} need {self._shortfall(size)}; {remedy}") from error

    def survey(self, planes: Planes, span: Range | None) -> list[Survey]:
        if not is_on_device(planes.pixels):
            return super().survey(planes, span)
        return self._card.surveyor.survey(planes, span)

    def select(self, plane: Planes, ranks: np.ndarray) -> np.ndarray:
        if is_on_device(plane.pixels) and plane.pixels.size < 2**31:
            with suppress(OutOfMemoryError, MemoryError):  # sorting takes a few copies of the plane
                return cp.sort(valid_values(plane), axis=None)[cp.asarray(ranks)].get()
        return super().select(plane.on_host(), ranks)

    def moments(self, maps: Any) -> np.ndarray:
        return band_moments(self._card.device, maps)

    def compute(
        self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], out: Any, *, all_valid: bool = False
    ) -> None:
        card = self._card
        if is_on_device(out) and (out.data.ptr % 4 or out.data.device_id != card.device.index):
            raise ValueError("out is not allowed: give an aligned array on the image's device")
        for stack in stacks(planes, tile, quantizers, out):
            self._compute_stack(card.pipeline(quantizers[0].levels), stack, all_valid)

    def _compute_stack(self, pipeline: Pipeline, stack: SliceStack, all_valid: bool) -> None:
        card, budget = self._card, pipeline.usual_budget
        staged_bands = 0 if is_on_device(stack.out) else stack.out.shape[1]
        uploaded_bytes = 0 if is_on_device(stack.slices.pixels) else stack.slices.pixels.itemsize + 1

        def compute_in_parts(cells: Shape) -> None:
            if cells == stack.tile.shape and not (staged_bands or uploaded_bytes):
                pipeline.run(stack, all_valid)
                return
            for part in map(stack.part, stack.tile.split(*cells)):
                out = card.downloads.room_for(part.out) if staged_bands else part.out
                pipeline.run(part._replace(slices=self._uploaded(part.slices), out=out), all_valid)
                if staged_bands:
                    card.downloads.start(out, part.out)
            card.downloads.wait()

        while True:
            cells, needed = card.part_size(pipeline, stack.tile, staged_bands, uploaded_bytes, budget)
            try:
                return compute_in_parts(cells)
            except OutOfMemoryError as error:
                card.downloads.wait()
                if max(cells) == 1:
                    raise BackendError(f"even the smallest tile needs {self._shortfall(needed)}") from error
            budget = min(needed, card.device.free_bytes()) // 2

    def rows(self, request: Request, volume: Planes, labels: Any) -> Rows:
        volume = Planes(readable(volume.pixels), volume.valid)
        kernels = CudaKernels(_device_for_regions(self._card.device.index), cp)
        return tabulate(kernels, request, volume, labels, _fetch)

    def repeater(self, planes: Planes, tile: Tile, quantizer: Quantizer, maps: Any) -> Repeater | None:
        device, pipeline, shape = self._card.device, self._card.pipeline(quantizer.levels), maps.shape
        stack, *others = stacks(planes, tile, [quantizer], maps.reshape(len(planes.pixels), -1, *tile.shape))
        part_shape, _ = self._card.part_size(pipeline, stack.tile, 0, 0, pipeline.usual_budget)
        if others or part_shape != stack.tile.shape or maps.data.ptr % 16:
            return None
        launch = pipeline.launcher(stack, all_valid=planes.valid is None)
        count = len(stack.tile.slices.padded)
        flags = cp.cuda.alloc_pinned_memory(4 * count)
        varied = np.frombuffer(flags, np.int32, count)
        enough = all if len(tile.spans) == 2 else any  # each plane must vary, but any slice of a volume will do
        context = cp.cuda.driver.ctxGetCurrent()

        def repeat(planes: Planes, out: Any) -> tuple[Any, bool] | None:
            pixels, mask = planes.pixels, 0 if planes.valid is None else planes.valid.data.ptr
            data = pixels.data
            is_alike = data.ptr % pixels.itemsize == 0 and data.device_id == device.index and _is_current(context)
            if not is_alike or (out is not None and (out.data.ptr % 16 or out.data.device_id != device.index)):
                return None
            with self._turn:
                varied.fill(0)
                try:
                    if out is None:
                        out = cp.ndarray(shape, np.float32, launch(pixels=data.ptr, mask=mask, varied=flags.ptr)["out"])
                    else:
                        launch(pixels=data.ptr, mask=mask, varied=flags.ptr, out=out.data.ptr)
                except OutOfMemoryError:
                    return None
                finally:
                    device.wait()
                return out, enough(varied.tolist())

        return repeat

    def _shortfall(self, needed: int) -> str:
        return f"{needed / 1e6:,.2f} MB on the card, and {self._card.device.free_bytes() / 1e6:,.2f} MB are free"
