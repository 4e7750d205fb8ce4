"""A volume of a file. It reads like a `Plane` with one more axis, and decodes only the slices that are asked for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from texturegpu.arrays import Patch, check_memory
from texturegpu.errors import Remark
from texturegpu.luma import Luma
from .faults import Unreadable, reading
from .placement import Placement
from .plane import Plane, mask_reading
from .stack import Stack

# (z, whether as a mask) -> that slice. It is made anew each time, since a plane keeps some of what it has decoded.
SliceAt = Callable[[int, bool], Plane]


class Volume:
    """Any thread can read it, for as long as its `Source` is open. `index` is its time point."""

    time = placement = None  # as of a plane. Its own place is its `georeference`

    def __init__(self, index: int, slice_at: SliceAt, stack: Stack, as_mask: bool) -> None:
        self.index, self.slice_at, self.stack, self._as_mask = index, slice_at, stack, as_mask
        first, depth = slice_at(0, as_mask), stack.pages.shape[2]
        self.name, self.conversion, self.lossy, self.black = first.name, first.conversion, first.lossy, first.black
        self.shape: tuple[int, ...] = (depth, *first.shape)
        self.block_shape, self.full_scale = (1, *first.block_shape), first.full_scale
        self.dtype = first.dtype
        self.georeference: Placement = stack.placement
        lost = Remark("read as a volume, it has no georeference", "warning")
        remarks = (*stack.remarks, lost) if first.georeference else stack.remarks
        self.remarks = first.remarks + [Remark(f"{self.name}: {text}", kind) for text, kind in remarks]
        self._layout = first.shape, first.dtype
        self._slice(depth - 1)  # which is the one that a file cut short lacks

    def read(self, for_masking_too: bool = False) -> Luma:
        """The whole volume. A caller of the library may pass it back as a mask, for which luma will not always do."""
        pixels, valid = self.read_patch(*[slice(None)] * 3)
        stored, place = None, self.georeference
        if for_masking_too and (self.conversion.has_other_labels or place.resampled_from):
            stored = Volume(self.index, self.slice_at, self.stack, as_mask=True).read_patch(*[slice(None)] * 3)
        luma = Luma(pixels, valid, self.full_scale, place, place.spacing)
        return replace(luma, _as_mask=mask_reading(self, pixels, stored), _scaling=self.conversion.scaling)

    def read_patch(self, *area: slice) -> Patch:
        """The voxels [slices, rows, columns], and which of them are valid."""
        spans = [range(size)[run] for size, run in zip(self.shape, area, strict=True)]
        shape, valid = tuple(map(len, spans)), None
        with reading(self.name):
            needed = math.prod(shape) * self.dtype.itemsize
            check_memory(needed, f"{sides(shape)} voxels at once", "`texturegpu run` reads volumes in parts")
            pixels = np.empty(shape, self.dtype)
            for at, (values, usable) in enumerate(self._patches(*spans) if pixels.size else ()):
                pixels[at] = values
                if usable is not None:
                    valid = np.ones(shape, bool) if valid is None else valid
                    valid[at] = usable
        return pixels, valid

    def _patches(self, slices: range, rows: range, columns: range) -> Iterator[Patch]:
        area = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
        return (self._slice(z).read_patch(*area) for z in slices)

    def _slice(self, z: int) -> Plane:
        plane = self.slice_at(z, self._as_mask)
        if (plane.shape, plane.dtype) != self._layout:
            first, own = (f"{sides(shape)} of {dtype}" for shape, dtype in (self._layout, (plane.shape, plane.dtype)))
            raise Unreadable(f"its slices make no volume: slice 0 is {first}, and slice {z} is {own}")
        return plane


def sides(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape[::-1]))
