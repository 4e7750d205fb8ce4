"""Checks on the NumPy (masked too) and CuPy arrays that a caller hands in."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, is_on_device, moved_beside
from texturegpu.errors import WrongArgument
from texturegpu.luma import Luma
from texturegpu.spec import Spec


def as_planes(luma: Luma, mask: Any = None, axes: int = 2) -> Planes:
    """The image as a stack of planes or volumes, with one boolean stack for all that marks pixels invalid."""
    pixels, given = luma.pixels, luma.pixels.shape
    if pixels.dtype.kind not in "biuf":
        allowed = "give booleans, integers or real floats" + ", such as abs(image)" * (pixels.dtype.kind == "c")
        raise ValueError(f"image of type {pixels.dtype} is not allowed: {allowed}")
    if len(given) < axes:
        sides, why = ("H, W", "") if axes == 2 else ("D, H, W", "under a window of three sides, ")
        raise ValueError(f"image of shape {given} is not allowed: {why}give ({sides}), or (..., {sides}) for a batch")
    if 0 in given[-axes:]:
        raise ValueError(f"image of shape {given} is not allowed: give a plane with at least one pixel")
    masks = [each for each in (luma.valid, mask) if each is not None]
    if isinstance(pixels, np.ma.MaskedArray):
        masks += [~pixels.mask] if pixels.mask.any() else []
        pixels = np.asarray(pixels.data)
    if pixels.itemsize > 8:  # levels are found in float64
        pixels = pixels.astype(np.float64)
    shape = (math.prod(given[:-axes]), *given[-axes:])
    if not masks:
        return Planes(pixels.reshape(shape))
    valid = reduce(operator.and_, (_as_mask(each, pixels) for each in masks))
    return Planes(pixels.reshape(shape), np.broadcast_to(valid, given).reshape(shape))


def _as_mask(mask: Any, pixels: Any) -> Any:
    if mask.dtype.kind not in "biuf":
        raise ValueError(f"mask of type {mask.dtype} is not allowed: give booleans, or numbers that are 0 if invalid")
    leading = zip(mask.shape[-3::-1], pixels.shape[-3::-1], strict=False)
    if mask.shape[-2:] != pixels.shape[-2:] or mask.ndim > pixels.ndim or any(a not in (1, b) for a, b in leading):
        raise ValueError(f"mask of shape {mask.shape} is not allowed: give the image's shape, {pixels.shape}")
    if isinstance(mask, np.ma.MaskedArray):
        mask = np.asarray(mask.filled(0))
    if mask.dtype.kind != "b":
        mask = (mask != 0) & ~np.isnan(mask) if mask.dtype.kind == "f" else mask != 0
    return moved_beside(pixels, mask)


def uneven_spacing(spec: Spec, spacing: Sequence[float] | None) -> str | None:
    """A warning, if a window spans axes whose spacings differ over twofold."""
    spanned = list(spacing or [1])[-2 if spec.axes == 2 or max(spec.all_windows)[0] == 1 else -3 :]
    if max(spanned) <= 2 * min(spanned):
        return None
    return (
        f"the texture spans axes whose spacings are {' × '.join(f'{each:g}' for each in spanned)}, so its offsets "
        "differ much in length; resample with spacing (--spacing), or keep to the slices: a window of two sides, or "
        "for a table aggregate='2.5d' (--aggregate)"
    )


def check_out(out: Any, shape: tuple[int, ...], pixels: Any, mask: Any) -> None:
    """Refuse an `out` that the maps cannot be written straight into."""
    if not hasattr(out, "flags") or is_on_device(out) != is_on_device(pixels):
        raise WrongArgument("out", type(out), "give the same kind of array as the image")
    writeable = is_on_device(out) or out.flags.writeable
    if out.shape != shape or out.dtype != np.float32 or not (out.flags.c_contiguous and writeable):
        allowed = f"give a writeable, C-contiguous float32 array of shape {shape}"
        raise ValueError(f"out of type {out.dtype} and shape {out.shape} is not allowed: {allowed}")
    inputs = [each for each in (pixels, mask) if each is not None and is_on_device(each) == is_on_device(out)]
    if any(np.may_share_memory(out, each) for each in inputs):
        raise ValueError("out that shares memory with the image or the mask is not allowed: give a separate array")
