"""From a file's stored samples to luma. Every format shares these rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, cast
from texturegpu.errors import Remark
from texturegpu.image import Box, Image
from texturegpu.image.metadata import Metadata, Photometric, changed
from texturegpu.spec.settings import as_choice
from .base import Transform
from .validity import valid_where

LUMA_WEIGHTS = {"bt601": (2990, 5870, 1140), "bt709": (2126, 7152, 722)}  # of red, green and blue, in parts of _WHOLE
COMBINED = Photometric.RGB, Photometric.CMYK, Photometric.SEGMENTS  # whose channels make one
_WHOLE = 10_000
_PIXELS_AT_A_TIME = 2**15  # so that the wide temporaries stay in the cache


def to_luma(rgb: Any, luma: str = "bt601") -> Any:
    """Return the luma of a colour array: round(0.299 R + 0.587 G + 0.114 B).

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
    weights = LUMA_WEIGHTS[as_choice("luma", luma, tuple(LUMA_WEIGHTS))]
    if not hasattr(rgb, "dtype"):
        rgb = np.asarray(rgb)
    if rgb.ndim < 3 or rgb.shape[-1] not in (3, 4):
        raise ValueError(f"rgb of shape {tuple(rgb.shape)} is not allowed: give (..., H, W, 3) or (..., H, W, 4)")
    is_tensor = hasattr(rgb.dtype, "is_complex")
    is_real = not rgb.dtype.is_complex if is_tensor else rgb.dtype.kind in "biuf"
    if not is_real:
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


def _array_luma(rgb: Any, weights: Sequence[int]) -> Any:
    if rgb.dtype.kind == "f":
        return cast(_weighted(cast(rgb, np.float64), [each / _WHOLE for each in weights]), rgb.dtype)
    if rgb.dtype.itemsize == 8:  # in two parts, since the weighted sum would overflow
        return _weighted(rgb // _WHOLE, weights) + _rounded(rgb % _WHOLE, weights)
    wider = np.int32 if rgb.dtype.itemsize <= 2 else np.int64
    return _rounded(rgb.astype(wider), weights).astype(rgb.dtype)


def _tensor_luma(rgb: Any, weights: Sequence[int]) -> Any:
    if rgb.dtype.is_floating_point:
        return _weighted(rgb.double(), [each / _WHOLE for each in weights]).to(rgb.dtype)
    return _rounded(rgb.long(), weights).to(rgb.dtype)


def _rounded(rgb: Any, weights: Sequence[int]) -> Any:
    """Weigh in integers, so that halves go up on every machine."""
    return (_weighted(rgb, weights) + _WHOLE // 2) // _WHOLE


def _weighted(rgb: Any, weights: Sequence[float]) -> Any:
    return weights[0] * rgb[..., 0] + weights[1] * rgb[..., 1] + weights[2] * rgb[..., 2]


class Gray(Transform):
    """The luma of a colour image, or of each channel of any other. Pixels that are not finite are invalid."""

    def __init__(self, source: Image) -> None:
        super().__init__(source)
        self._stored = source.metadata
        photometric = self._stored.photometric
        is_of_colours = photometric in (Photometric.RGB, Photometric.CMYK)
        self.metadata = changed(self._stored, photometric=None, palette=None, is_of_colours=is_of_colours)
        if photometric in COMBINED:
            self.channel_count = 1
        if source.dtype.kind == "c":
            self.dtype = np.finfo(source.dtype).dtype
            said = Remark(f"{self._stored.name}: its samples are complex, so their amplitude is taken")
            self.metadata = changed(self.metadata, remarks=(*self.metadata.remarks, said))
        if photometric is Photometric.PALETTE:
            self.dtype, self.full_scale = np.dtype(np.uint8), 256
        if photometric is Photometric.SEGMENTS:
            self.dtype = segment_type(source)

    def _read(self, box: Box, channels: Sequence[int]) -> Planes:
        if self._stored.photometric in COMBINED:
            planes = self.source.read(box)
            # A colour pixel is nodata only where all its channels are.
            valid = None if planes.valid is None else planes.valid.any(axis=0, keepdims=True)
        else:
            planes = self.source.read(box, channels)
            valid = planes.valid
        luma = Planes(self.luma_of(planes.pixels))
        if valid is not None:
            luma = valid_where(luma, valid)
        palette = self._stored.palette
        if self._stored.photometric is Photometric.PALETTE and palette is not None and palette.shape[1] == 4:
            luma = valid_where(luma, (_full_palette(palette)[:, 3] != 0)[planes.pixels])
        if self.dtype.kind == "f":
            luma = valid_where(luma, np.isfinite(luma.pixels))
        return luma

    def luma_of(self, samples: np.ndarray) -> np.ndarray:
        """Convert samples whose channels come first."""
        stored = self._stored
        if samples.dtype.kind == "c":  # in float64, since NumPy's own abs rounds differently on each processor
            with np.errstate(over="ignore"):
                samples = np.hypot(samples.real, samples.imag, dtype=np.float64).astype(self.dtype)
        match stored.photometric:
            case Photometric.RGB:
                return to_luma(np.moveaxis(samples, 0, -1), stored.weights)[None]
            case Photometric.CMYK:
                return to_luma(_rgb_of_cmyk(samples, self.full_scale), stored.weights)[None]
            case Photometric.PALETTE:
                assert stored.palette is not None
                return to_luma(_full_palette(stored.palette)[None], stored.weights)[0][samples]
            case Photometric.MIN_IS_WHITE | Photometric.INK:
                return _inverted(samples, self.full_scale)
            case Photometric.SEGMENTS:
                merged = np.zeros((1, *samples.shape[1:]), self.dtype)
                for label, (layer, value) in zip(segment_labels(stored), stored.segments, strict=True):
                    merged[0, samples[layer] == value] = label  # the later segment wins
                return merged
        return samples


def renumbers_segments(metadata: Metadata) -> bool:
    """Say whether a segmentation's layers repeat values, so that those cannot be its labels."""
    values = [value for _, value in metadata.segments]
    return metadata.photometric is Photometric.SEGMENTS and len(set(values)) < len(values)


def segment_labels(metadata: Metadata) -> list[int]:
    if renumbers_segments(metadata):
        return list(range(1, len(metadata.segments) + 1))
    return [value for _, value in metadata.segments]


def segment_type(layers: Image) -> np.dtype:
    return np.promote_types(layers.dtype, np.min_scalar_type(max(segment_labels(layers.metadata))))


def _full_palette(palette: np.ndarray) -> np.ndarray:
    """Fill a palette up to 256 entries with opaque black, as viewers do."""
    black = np.array([0, 0, 0, 255][: palette.shape[1]], np.uint8)
    return np.vstack([palette, np.tile(black, (max(256 - len(palette), 0), 1))])


def _inverted(samples: np.ndarray, full_scale: int | None) -> np.ndarray:
    if samples.dtype.kind == "f":
        return -samples
    if full_scale:
        return full_scale - 1 - samples
    return ~samples


def _rgb_of_cmyk(inks: np.ndarray, full_scale: int | None) -> np.ndarray:
    is_float = inks.dtype.kind == "f"
    full = 1.0 if is_float else float((full_scale or np.iinfo(inks.dtype).max + 1) - 1)
    inks = np.moveaxis(inks, 0, -1)
    rgb = np.empty((*inks.shape[:-1], 3), inks.dtype)
    for row in np.ndindex(inks.shape[:-2]):  # by rows, to keep the float64 temporaries small
        exact = (full - inks[row][:, :3]) * (full - inks[row][:, 3:]) / full
        rgb[row] = exact if is_float else exact.round()
    return rgb
