"""Checks on the NumPy (masked too) and CuPy arrays that a caller hands in."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from texturegpu.arrays import is_on_device, moved_beside
from texturegpu.errors import WrongArgument
from texturegpu.image.luma import Luma
from texturegpu.spec.settings import is_integer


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
            allowed = "under a window of three sides, or a spacing, give (D, H, W), or (..., D, H, W) for a batch"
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
    if (luma.spacing is None) != (axes == 2):
        changes["spacing"] = None if axes == 2 else (1, 1, 1)
    if luma.bands is not None:
        changes["bands"] = _checked_bands(luma.bands, math.prod(pixels.shape[:-axes]))
    return replace(luma, **changes) if changes else luma


def _checked_bands(bands: Any, count: int) -> tuple[int | str, ...]:
    are_names = np.ndim(bands) == 1 and all(isinstance(each, str) or is_integer(each) for each in bands)
    if not (are_names and len(set(bands)) == len(bands) == count):
        raise WrongArgument(
            "bands", bands, f"give a different number or name for each of the {count} plane(s) or volume(s)"
        )
    return tuple(str(each) if isinstance(each, str) else int(each) for each in bands)


def check_mask(mask: Any, image_shape: tuple[int, ...]) -> None:
    if mask.dtype.kind not in "biuf":
        raise ValueError(f"mask of type {mask.dtype} is not allowed: give booleans, or numbers that are 0 if invalid")
    leading = zip(mask.shape[-3::-1], image_shape[-3::-1], strict=False)
    if mask.shape[-2:] != image_shape[-2:] or mask.ndim > len(image_shape) or any(a not in (1, b) for a, b in leading):
        raise ValueError(f"mask of shape {mask.shape} is not allowed: give the image's shape, {image_shape}")


def as_booleans(mask: Any, label: int | None = None) -> Any:
    """Return where a mask counts, or where it has this label."""
    if isinstance(mask, np.ma.MaskedArray):
        mask = np.asarray(mask.filled(0))
    if label is not None:
        return mask == label
    if mask.dtype.kind == "f":
        return (mask != 0) & ~np.isnan(mask)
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
            return labels.view(np.uint8) != 0  # Pillow stores True as 255
        case "i" | "u":
            return labels.astype(labels.dtype.newbyteorder("="), copy=False)
        case "f":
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
