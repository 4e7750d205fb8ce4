"""A plane of luma, with what its file says about it, and the way from colour to luma."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from texturegpu.arrays import Patch
from texturegpu.errors import WrongArgument
from texturegpu.spec.settings import as_choice

Weights = tuple[int, int, int]  # of red, green and blue, in parts of _WHOLE
Scaling = tuple[float, float]  # the scale and offset by which a file's counts become a quantity
_WHOLE = 10_000
LUMA_WEIGHTS = {"bt601": (2990, 5870, 1140), "bt709": (2126, 7152, 722)}
_PIXELS_AT_A_TIME = 2**15  # so that the wide temporaries stay in the cache


class MaskReading(NamedTuple):
    """How a file's plane is read as a mask, where its luma will not do."""

    lossy: bool | None
    stored: Patch | None = None  # the values behind a palette, say, or before resampling
    checksum: int = 0  # of the luma that they go with, which its owner may since have changed
    looks_inverted: bool = False
    black: int = 0  # what video in limited range stores for 0


class Ground(NamedTuple):
    """Where a plane lies, in the terms of no library."""

    crs: str | None
    transform: tuple[float, ...] | None  # x = [0]·column + [1]·row + [2], and y likewise, from the corner
    points: tuple[tuple[float, ...], ...] = ()  # ground control points, as (row, column, x, y, z)


@dataclass(frozen=True, eq=False)
class Luma:
    """One plane or several bands, as `read_luma` returns them, or one volume, as `read_volume` does.

    Attributes
    ----------
    pixels : ndarray
        The (H, W), (bands, H, W) or (D, H, W) samples, in their stored type.
    valid : ndarray of bool, or None
        False where a pixel is nodata, not finite or fully transparent; None where all are valid.
    full_scale : int or None
        One more than the greatest sample that the file can hold, where it declares a depth under 16 bits.
    georeference : object or None
        Where the plane lies on the ground, or the volume in space. It is carried into stored maps.
    spacing : (float, float, float) or None
        Of a volume's voxels, as (z, y, x). It marks the last three axes as one volume, under any window.
    bands : tuple of int or str, or None
        The number, counted from 1, or the name of each band in `pixels`. Their maps are saved as one GeoTIFF.
    time : float or None
        Of a video's frame, in seconds from the first; None where the file does not say.
    full_range : bool or None
        Whether a video's frame is in full range or in limited; None where the file does not say.
    """

    pixels: np.ndarray
    valid: np.ndarray | None = None
    full_scale: int | None = None
    georeference: Any = None
    spacing: tuple[float, ...] | None = None
    _as_mask: MaskReading | None = field(default=None, repr=False, kw_only=True)
    bands: tuple[int | str, ...] | None = field(default=None, kw_only=True)
    time: float | None = field(default=None, kw_only=True)
    full_range: bool | None = field(default=None, kw_only=True)
    _scaling: Scaling | None = field(default=None, repr=False, kw_only=True)
    _placement: Any = field(default=None, repr=False, kw_only=True)  # of a slice, by which its mask is laid


def stack_bands(planes: Sequence[Luma], bands: Sequence[int | str]) -> Luma:
    """These bands of one frame, as one Luma."""
    first = planes[0]
    if len({(each.pixels.shape, each.full_scale, each.pixels.dtype == np.uint8) for each in planes}) > 1:
        raise WrongArgument("band", list(bands), "these bands differ in size or depth; take them one at a time")
    valid = None
    if any(each.valid is not None for each in planes):
        valid = np.stack([np.broadcast_to(True if p.valid is None else p.valid, p.pixels.shape) for p in planes])
    pixels = np.stack([each.pixels for each in planes])
    return replace(first, pixels=pixels, valid=valid, bands=tuple(bands), _as_mask=None)


def to_luma(rgb: Any, luma: str = "bt601") -> Any:
    """The luma of a colour array: round(0.299 R + 0.587 G + 0.114 B).

    Parameters
    ----------
    rgb : array
        Shaped (..., H, W, 3), or (..., H, W, 4) with an alpha channel, which is ignored.
    luma : {"bt601", "bt709"}
        The weights: those above, or 0.2126, 0.7152 and 0.0722.

    Returns
    -------
    array
        Shaped (..., H, W), of the same type and kind (NumPy, CuPy, torch) as `rgb`.
        Halves are rounded up; floats are not rounded.

    Examples
    --------
    >>> to_luma(np.array([[[255, 0, 0], [0, 255, 0]]], np.uint8))
    array([[ 76, 150]], dtype=uint8)
    """
    weights = luma_weights(luma)
    if not hasattr(rgb, "dtype"):
        rgb = np.asarray(rgb)
    if rgb.ndim < 3 or rgb.shape[-1] not in (3, 4):
        raise ValueError(f"rgb of shape {tuple(rgb.shape)} is not allowed: give (..., H, W, 3) or (..., H, W, 4)")
    is_tensor = hasattr(rgb.dtype, "is_complex")
    if rgb.dtype.is_complex if is_tensor else rgb.dtype.kind not in "biuf":
        raise ValueError(f"rgb of type {rgb.dtype} is not allowed: give integers or real floats")
    if is_tensor:
        return _tensor_luma(rgb, weights)
    if type(rgb) is not np.ndarray:
        return _array_luma(rgb, weights)
    gray = np.empty(rgb.shape[:-1], rgb.dtype)
    rows = max(_PIXELS_AT_A_TIME // max(gray[..., :1, :].size, 1), 1)
    with np.errstate(invalid="ignore"):  # infinities of both signs in one pixel
        for top in range(0, gray.shape[-2], rows):
            gray[..., top : top + rows, :] = _array_luma(rgb[..., top : top + rows, :, :], weights)
    return gray


def luma_weights(name: str) -> Weights:
    return LUMA_WEIGHTS[as_choice("luma", name, tuple(LUMA_WEIGHTS))]


def _array_luma(rgb: Any, weights: Weights) -> Any:
    if rgb.dtype.kind == "f":
        return (_weighted(rgb.astype(np.float64), [each / _WHOLE for each in weights])).astype(rgb.dtype)
    if rgb.dtype.itemsize == 8:  # in two parts, since the weighted sum would overflow
        return _weighted(rgb // _WHOLE, weights) + _rounded(rgb % _WHOLE, weights)
    return _rounded(rgb.astype(np.int32 if rgb.dtype.itemsize <= 2 else np.int64), weights).astype(rgb.dtype)


def _tensor_luma(rgb: Any, weights: Weights) -> Any:
    if rgb.dtype.is_floating_point:
        return _weighted(rgb.double(), [each / _WHOLE for each in weights]).to(rgb.dtype)
    return _rounded(rgb.long(), weights).to(rgb.dtype)


def _rounded(rgb: Any, weights: Weights) -> Any:
    """In integers, so that halves go up on every machine."""
    return (_weighted(rgb, weights) + _WHOLE // 2) // _WHOLE


def _weighted(rgb: Any, weights: Sequence[float]) -> Any:
    return weights[0] * rgb[..., 0] + weights[1] * rgb[..., 1] + weights[2] * rgb[..., 2]
