"""NumPy's .npy: a plane, a colour image, or a stack of either. Only the header goes through NumPy, never pickle."""

import math
from io import BytesIO

import numpy as np
from numpy.lib import format as npy_format

from texturegpu.errors import CutShort, Unreadable, quietly
from texturegpu.image import Image
from texturegpu.image.metadata import usual_colours
from .base import Reader
from .limits import MAX_HEADER_BYTES, check_claim
from .samples import strided_image


class NpyReader(Reader):
    def read_header(self) -> None:
        head = BytesIO(self.file.read(0, MAX_HEADER_BYTES))
        is_first_version = npy_format.read_magic(head) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
        with quietly():
            shape, is_fortran, self._dtype = read_header(head)
        self._start = head.tell()
        if self._dtype.kind not in "biuf" or len(shape) < 2 or min(shape) < 1:
            allowed = "(H, W), (H, W, 3), (H, W, 4) or a stack of these, of integers or real floats"
            raise Unreadable(f"an array of shape {shape} and type {self._dtype.name} is no image: give {allowed}")
        if len(shape) == 2 or shape[-1] not in (1, 3, 4):
            shape = (*shape, 1)
        self._shape = shape
        faster_axes = [shape[:axis] if is_fortran else shape[axis + 1 :] for axis in range(len(shape))]
        self._strides = tuple(math.prod(sizes) * self._dtype.itemsize for sizes in faster_axes)
        *stack, height, width, _ = shape
        declared, held = math.prod(stack), self.file.size - self._start
        frame_bytes = math.prod(shape[-3:]) * self._dtype.itemsize
        # In Fortran order the frames are interleaved, so that none is whole until all are.
        check_claim(height, width, frame_bytes * declared if is_fortran else frame_bytes, held)
        self.frame_count = min(declared, held // frame_bytes)
        if self.frame_count < declared:
            self.fault = CutShort(f"it holds {self.frame_count} whole frame(s) of {declared}")
        elif self.options.volumes and stack:
            self.frame_count //= stack[-1]
            self.gives_volumes = True
            self.has_depth = stack[-1] > 1

    def frame(self, index: int) -> Image:
        own_axes = 4 if self.gives_volumes else 3
        place = np.unravel_index(index, self._shape[:-own_axes])
        offset = self._start + sum(int(at) * stride for at, stride in zip(place, self._strides, strict=False))
        *shape, count = self._shape[-own_axes:]
        image = strided_image(self.file, offset, tuple(shape), self._dtype, self._strides[-own_axes:])
        return image.changed(channel_count=count, metadata=usual_colours(count))
