"""Checks on the NumPy (masked too) and CuPy arrays that a caller hands in, and on which of their axes are the plane."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from texturegpu.arrays import is_on_device, moved_beside, plain_samples, unflushed
from texturegpu.errors import WrongArgument
from texturegpu.image.luma import Luma
from texturegpu.spec.settings import is_integer
from texturegpu.transforms.labels import is_among

_REMEDY = "convert colour with texturegpu.to_luma, or give channel_axis=-1 for maps of each channel"
_MOST_COLOURS, _MOST_USUAL_CHANNELS = 4, 16
_LEAST_SCENE = 50  # below this side, as many planes as rows is too often chance


def checked_luma(luma: Luma, axes: int) -> Luma:
    """Return a Luma of plain pixels whose last axes are one plane or volume, with one array for their validity."""
    pixels = luma.pixels
    if pixels.dtype.kind not in "biuf":
        allowed = "give booleans, integers or real floats"
        if pixels.dtype.kind == "c":
            allowed += ", such as abs(image)"
        raise ValueError(f"image of type {pixels.dtype} is not allowed: {allowed}")
    if pixels.ndim < axes:
        allowed = "give (H, W), or (..., H, W) for a batch"
        if axes == 3:
            allowed = "under a window of three sides, give (D, H, W), or (..., D, H, W) for a batch"
        raise ValueError(f"image of shape {pixels.shape} is not allowed: {allowed}")
    if 0 in pixels.shape[-axes:]:
        raise ValueError(f"image of shape {pixels.shape} is not allowed: give a plane with at least one pixel")

    changes: dict[str, Any] = {}
    if luma.valid is not None:
        check_mask(luma.valid, pixels.shape)
        changes["valid"] = moved_beside(pixels, as_booleans(luma.valid))
    if isinstance(pixels, np.ma.MaskedArray):
        if pixels.mask.any():
            changes["valid"] = ~pixels.mask & changes.get("valid", True)
        pixels = changes["pixels"] = np.asarray(pixels.data)
    if pixels.itemsize > 8:  # levels are found in float64
        changes["pixels"] = pixels.astype(np.float64)
    if axes == 2 and luma.spacing is not None:
        changes["spacing"] = None
    elif axes == 3 and luma.spacing is None:
        changes["spacing"] = luma.georeference.spacing if luma.georeference and luma.is_in_space else (1, 1, 1)
    if luma.bands is not None:
        changes["bands"] = _checked_bands(luma.bands, math.prod(pixels.shape[:-axes]))
    return replace(luma, **changes) if changes else luma


def _checked_bands(bands: Any, count: int) -> tuple[int | str, ...]:
    are_names = np.ndim(bands) == 1 and all(isinstance(each, str) or is_integer(each) for each in bands)
    if not (are_names and len(set(bands)) == len(bands) == count):
        raise WrongArgument("bands", bands, f"give a different number or name for each of the {count} plane(s)")
    return tuple(str(each) if isinstance(each, str) else int(each) for each in bands)


def check_mask(mask: Any, image_shape: tuple[int, ...]) -> None:
    if mask.dtype.kind not in "biuf":
        raise ValueError(f"mask of type {mask.dtype} is not allowed: give booleans, or numbers that are 0 if invalid")
    leading = zip(mask.shape[-3::-1], image_shape[-3::-1], strict=False)
    if mask.shape[-2:] != image_shape[-2:] or mask.ndim > len(image_shape) or any(a not in (1, b) for a, b in leading):
        raise ValueError(f"mask of shape {mask.shape} is not allowed: give the image's shape, {image_shape}")


def as_booleans(mask: Any, keep: tuple[int, ...] = ()) -> Any:
    """Return where a mask counts, or where it has one of these labels."""
    if isinstance(mask, np.ma.MaskedArray):
        mask = np.asarray(mask.filled(0))
    if keep:
        return is_among(mask, keep)
    if mask.dtype.kind == "f":
        return (unflushed(mask) != 0) & ~np.isnan(mask)
    return mask if mask.dtype.kind == "b" else mask != 0


def checked_labels(labels: Any, image_shape: tuple[int, ...]) -> Any:
    if labels.shape != image_shape[-labels.ndim :]:
        allowed = f"give the shape of the last axes of the image, {image_shape}"
        raise ValueError(f"labels of shape {labels.shape} are not allowed: {allowed}")
    if isinstance(labels, np.ma.MaskedArray):
        labels = np.asarray(labels.filled(0))
    allowed = "give whole numbers or booleans, with 0 for no region"
    match labels.dtype.kind:
        case "b":
            return plain_samples(labels).view(bool)
        case "i" | "u":
            return plain_samples(labels)
        case "f":
            labels = unflushed(labels)
            is_whole = (labels == np.floor(labels)) & (abs(labels) <= np.float64(2**53))
            if not is_whole.all():
                raise WrongArgument("labels", float(labels[~is_whole][0]), allowed)
            return labels.astype(np.int64)
    raise WrongArgument("labels", labels.dtype, allowed)


def check_out(out: Any, shape: tuple[int, ...], pixels: Any, mask: Any = None) -> None:
    """Refuse an `out` that the maps cannot be written straight into."""
    if not hasattr(out, "flags") or is_on_device(out) != is_on_device(pixels):
        raise WrongArgument("out", type(out), "give the same kind of array as the image")
    writeable = is_on_device(out) or out.flags.writeable
    if out.shape != shape or out.dtype != np.float32 or not (out.flags.c_contiguous and writeable):
        allowed = f"give a writeable, C-contiguous float32 array of shape {shape}"
        raise ValueError(f"out of type {out.dtype} and shape {out.shape} is not allowed: {allowed}")
    inputs = [each for each in (pixels, mask) if hasattr(each, "flags") and is_on_device(each) == is_on_device(out)]
    if any(np.may_share_memory(out, each) for each in inputs):
        raise ValueError("out that shares memory with the image or the mask is not allowed: give a separate array")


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


def channels_before_plane(luma: Luma, masks: list[Any], channel_axis: Any, axes: int) -> tuple[Luma, list[Any]]:
    """Make that axis the last of the batch. A mask that lacks it serves every channel."""
    ndim = luma.pixels.ndim
    axis = checked_axis(channel_axis, ndim, axes)

    def moved(array: Any) -> Any:
        if not axes < getattr(array, "ndim", 0) <= ndim:
            return array
        if array.ndim == ndim:
            return np.moveaxis(array, axis, -axes - 1)
        return array[..., None, *[slice(None)] * axes]

    return replace(luma, pixels=moved(luma.pixels), valid=moved(luma.valid)), [moved(mask) for mask in masks]
