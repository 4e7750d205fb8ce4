"""Which axes of an array are the plane."""

from dataclasses import replace
from typing import Any

import numpy as np

from texturegpu.errors import WrongArgument
from texturegpu.image.luma import Luma
from texturegpu.spec.settings import is_integer

_REMEDY = "convert colour with texturegpu.to_luma, or give channel_axis=-1 for maps of each channel"
_MOST_COLOURS, _MOST_USUAL_CHANNELS = 4, 16
_LEAST_SCENE = 50  # below this side, as many planes as rows is too often chance


def axis_warning(shape: tuple[int, ...], axes: int = 2) -> str | None:
    """Say why the last axes are probably not the plane or volume, if so. A single colour image is refused."""
    if len(shape) < 3:
        return None
    *_, height, width, last = shape
    shorter = min(height, width)
    if axes == 3:
        if 0 < last <= _MOST_COLOURS and shorter >= _LEAST_SCENE // 2:
            return f"image of shape {shape} looks channels-last, but its last axis is taken for x; {_REMEDY}"
        return None
    if len(shape) == 3 and last in (3, 4):
        allowed = f"{_REMEDY}; for a batch of narrow planes, give channel_axis=0"
        raise ValueError(f"image of shape {shape} is not allowed, as it looks like colour: {allowed}")
    is_cube = len(shape) == 3 and height == width != last > 0 and height >= _LEAST_SCENE  # as hyperspectral scenes are
    if is_cube:
        return channels_last_warning(shape)
    if not 0 < last < shorter:
        return None
    # Of three axes, the two that are far more alike make the plane.
    are_alike = (max(height, width) / shorter) ** 2 < width / last
    if last <= _MOST_COLOURS or (are_alike and (last <= _MOST_USUAL_CHANNELS or 2 * last <= shorter)):
        return channels_last_warning(shape)
    return None


def channels_last_warning(shape: tuple[int, ...]) -> str:
    return (
        f"image of shape {shape} looks channels-last, but is taken for a batch of {shape[-2]}×{shape[-1]} planes; "
        f"{_REMEDY}, or channel_axis=-3 if it is as meant"
    )


def checked_axis(channel_axis: Any, ndim: int, axes: int) -> int:
    if ndim <= axes:
        raise WrongArgument("channel_axis", channel_axis, "the image is a single plane or volume")
    if not (is_integer(channel_axis) and -ndim <= channel_axis < ndim):
        raise WrongArgument("channel_axis", channel_axis, f"give a whole number from {-ndim} to {ndim - 1}")
    return int(channel_axis)


def channels_before_plane(luma: Luma, mask: Any, channel_axis: Any, axes: int) -> tuple[Luma, Any]:
    """Make that axis the last of the batch. A mask that lacks it serves every channel."""
    ndim = luma.pixels.ndim
    axis = checked_axis(channel_axis, ndim, axes)

    def moved(array: Any) -> Any:
        if not axes < getattr(array, "ndim", 0) <= ndim:
            return array
        if array.ndim == ndim:
            return np.moveaxis(array, axis, -axes - 1)
        return array[..., None, *[slice(None)] * axes]

    return replace(luma, pixels=moved(luma.pixels), valid=moved(luma.valid)), moved(mask)
