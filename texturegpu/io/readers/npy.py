"""NumPy's .npy: a plane, a colour image, or a stack of either. Only the header goes through NumPy, never pickle."""

import math
from io import BytesIO

from numpy.lib import format as npy_format

from texturegpu.io.channels import Channels
from texturegpu.io.faults import CutShort, Unreadable, quietly
from texturegpu.io.limits import MAX_HEADER_BYTES, MAX_PIXELS, check_claim, check_shape
from texturegpu.io.raster import StoredFrame, StridedRaster
from texturegpu.io.source import Source
from texturegpu.io.stack import Stack, in_order


class NpySource(Source):
    def _open(self) -> None:
        head = BytesIO(self.file.read(0, MAX_HEADER_BYTES))
        is_first_version = npy_format.read_magic(head) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
        with quietly():
            shape, is_fortran, self._dtype = read_header(head)
        self._start = head.tell()
        if self._dtype.hasobject:
            raise Unreadable("it holds pickled Python objects, which are never loaded; save an array of numbers")
        if self._dtype.kind not in "biuf" or len(shape) < 2 or min(shape) < 0:
            allowed = "(H, W), (H, W, 3), (H, W, 4) or a stack of these, of integers or real floats"
            raise Unreadable(f"an array of shape {shape} and type {self._dtype.name} is no image: give {allowed}")
        if len(shape) == 2 or shape[-1] not in (1, 3, 4):
            shape = (*shape, 1)
        self._shape = shape
        others = [shape[:axis] if is_fortran else shape[axis + 1 :] for axis in range(len(shape))]
        self._strides = tuple(math.prod(each) * self._dtype.itemsize for each in others)
        self._count_frames(is_fortran)

    def _count_frames(self, is_fortran: bool) -> None:
        *stack, height, width, channels = self._shape
        check_shape(height, width, MAX_PIXELS)
        declared, frame_bytes = math.prod(stack), height * width * channels * self._dtype.itemsize
        held = self.file.size - self._start
        # In Fortran order the frames are interleaved, so that none is whole until all are.
        check_claim(height, width, frame_bytes * (declared if is_fortran else min(declared, 1)), held)
        self.frame_count = min(declared, held // frame_bytes)
        if self.frame_count < declared:
            self._break = CutShort(f"it holds {self.frame_count} whole frame(s) of {declared}")
        elif self.options.volumes and stack and declared:
            self.stack = Stack(in_order(declared // stack[-1], stack[-1]))

    def _frame(self, index: int) -> StoredFrame:
        *stack, height, width, channels = self._shape
        offset = self._start
        for size, stride in zip(stack[::-1], self._strides[-4::-1], strict=True):
            index, place = divmod(index, size)
            offset += place * stride
        raster = StridedRaster(self.file, offset, (height, width), self._dtype, self._strides[-3:])
        return StoredFrame(raster, Channels.usual(channels))
