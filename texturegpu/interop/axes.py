"""Which axes of an array are the plane."""

from dataclasses import replace
from typing import Any

import numpy as np

from texturegpu.errors import WrongArgument
from texturegpu.luma import Luma
from texturegpu.spec.settings import is_integer

_REMEDY = "convert colour with texturegpu.to_luma, or give channel_axis=-1 for maps of each channel"
_MOST_COLOURS, _MOST_USUAL_BANDS = 4, 16
_LEAST_SCENE = 50  # below this side, as many planes as rows is too often chance


def doubt_about(shape: tuple[int, ...], axes: int = 2) -> str | None:
    """Why the last axes are probably not the plane or volume, if so. A single colour image is refused."""
    if len(shape) < 3:
        return None
    *_, height, width, last = shape
    if axes == 3:
        is_odd = 0 < last <= _MOST_COLOURS and min(height, width) >= _LEAST_SCENE // 2
        return (
            f"image of shape {shape} looks channels-last, but its last axis is taken for x; {_REMEDY}"
            if is_odd
            else None
        )
    if len(shape) == 3 and last in (3, 4):
        allowed = f"{_REMEDY}; for a batch of narrow planes, give channel_axis=0"
        raise ValueError(f"image of shape {shape} is not allowed, as it looks like colour: {allowed}")
    is_cube = len(shape) == 3 and height == width != last and height >= _LEAST_SCENE  # as hyperspectral scenes are
    if not (0 < last < min(height, width) or (is_cube and last)):
        return None
    # Of three axes, the two that are far more alike make the plane.
    are_alike = (max(height, width) / min(height, width)) ** 2 < width / last
    if (
        last <= _MOST_COLOURS
        or is_cube
        or (are_alike and (last <= _MOST_USUAL_BANDS or 2 * last <= min(height, width)))
    ):
        return channels_last(shape)
    return None


def channels_last(shape: tuple[int, ...]) -> str:
    return (
        f"image of shape {shape} looks channels-last, but is taken for a batch of {shape[-2]}×{shape[-1]} planes; "
        f"{_REMEDY}, or channel_axis=-3 if it is as meant"
    )


def checked_axis(channel_axis: Any, ndim: int, axes: int) -> int:
    if not (ndim > axes and is_integer(channel_axis) and -ndim <= channel_axis < ndim):
        allowed = (
            f"give a whole number from {-ndim} to {ndim - 1}"
            if ndim > axes
            else "the image is a single plane or volume"
        )
        raise WrongArgument("channel_axis", channel_axis, allowed)
    return int(channel_axis)


def channels_before_plane(luma: Luma, mask: Any, channel_axis: Any, axes: int) -> tuple[Luma, Any]:
    """With that axis as the last of the batch. A mask that lacks it serves every channel."""
    ndim = luma.pixels.ndim
    axis = checked_axis(channel_axis, ndim, axes)

    def moved(array: Any) -> Any:
        if array is None or not axes < array.ndim <= ndim:
            return array
        return np.moveaxis(array, axis, -axes - 1) if array.ndim == ndim else array[..., None, *[slice(None)] * axes]

    return replace(luma, pixels=moved(luma.pixels), valid=moved(luma.valid)), moved(mask)
