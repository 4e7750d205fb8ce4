"""Transforms that leave the values alone, and mark pixels invalid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, is_on_device, unflushed
from texturegpu.image import Box, Image
from texturegpu.spec import Spec
from .base import Transform


def valid_where(planes: Planes, condition: Any) -> Planes:
    """As `Planes.where`, but pixels on the host that are all valid keep no mask, which spares later work."""
    if not is_on_device(condition) and condition.all():
        return planes
    return planes.where(condition)


class WithoutNodata(Transform):
    """Pixels that hold one of the Spec's `nodata` are invalid."""

    def __init__(self, source: Image, spec: Spec) -> None:
        super().__init__(source)
        self._values = spec.nodata or ()

    def compute(self, planes: Planes) -> Planes:
        values = unflushed(planes.pixels)
        for value in self._values:
            with np.errstate(over="ignore"):
                planes = valid_where(planes, values != _comparable(value, planes.pixels.dtype))
        return planes


class WithinRange(Transform):
    """Pixels beyond the Spec's `valid_range` are invalid."""

    def __init__(self, source: Image, spec: Spec) -> None:
        super().__init__(source)
        assert spec.valid_range
        self._lo, self._hi = (_comparable(end, self.dtype) for end in spec.valid_range)

    def compute(self, planes: Planes) -> Planes:
        values = unflushed(planes.pixels)
        return valid_where(planes, (values >= self._lo) & (values <= self._hi))


def _comparable(value: float, dtype: np.dtype) -> Any:
    """Round a value as pixels of this type were, so that 0.3 equals a 0.3 that was stored as float32."""
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            return dtype.type(value)
    if dtype.kind in "iu" and isinstance(value, int) and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        return dtype.type(value)
    return np.float64(value)


def masked(image: Image, mask: Image) -> Image:
    """Return the image, invalid where an image of booleans is false. One channel or slice of that serves them all."""

    def read(box: Box, channels: Sequence[int]) -> Planes:
        counted = mask.read(box[-len(mask.shape) :], channels if mask.channel_count > 1 else None).pixels
        if len(mask.shape) < len(image.shape):
            counted = counted[:, None]
        return image.read(box, channels).where(counted)

    if len(mask.shape) == len(image.shape) and image.block_shape in (None, image.shape):
        return image.derived(read, block_shape=mask.block_shape)
    return image.derived(read)
