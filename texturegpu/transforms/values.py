"""Transforms that put each value on another scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, array_module, cast, to_host, unflushed
from texturegpu.errors import InputError
from texturegpu.image import Box, Image, strips, whole_box
from texturegpu.image.metadata import Photometric, changed
from texturegpu.spec import Spec
from texturegpu.spec.settings import CHOICES
from .base import OncePerChannel, Transform
from .validity import valid_where

_DARKEST = 1e-6  # of white, as in scikit-image


class Rescaled(Transform):
    """Its values are floats, and no longer span a declared depth."""

    def __init__(self, source: Image, spec: Spec | None = None) -> None:
        super().__init__(source, spec)
        self.dtype = np.promote_types(source.dtype, np.float32)
        self.full_scale = None
        self.metadata = changed(self.metadata, full_scales=(), scalings=(), black=0, full_range=None)

    def rounded(self, values: Any, valid: Any) -> Planes:
        """Return float64 values in this image's type. Those that are not finite are invalid."""
        with np.errstate(over="ignore"):
            values = cast(values, self.dtype)
        return valid_where(Planes(values, valid), np.isfinite(values))


class Stain(Rescaled):
    """One stain of a file's colours."""

    def __init__(self, source: Image, spec: Spec) -> None:
        super().__init__(source)
        if source.metadata.photometric is not Photometric.RGB:
            raise InputError(f"{source.metadata.name}: stain={spec.stain!r} needs an RGB image, and no choice of band")
        self._stain = str(spec.stain)
        self.channel_count = 1
        self.metadata = changed(self.metadata, photometric=None, is_of_colours=True)

    def _read(self, box: Box, channels: Sequence[int]) -> Planes:
        colours = self.source.read(box)
        valid = None if colours.valid is None else colours.valid.any(axis=0, keepdims=True)
        amounts = stain_of(np.moveaxis(colours.pixels, 0, -1), self._stain, self.source.full_scale)
        return self.rounded(amounts[None], valid)


def stain_of(rgb: Any, stain: str, full_scale: int | None = None) -> Any:
    """Return a stain of colours along the last axis, by Ruifrok and Johnston's deconvolution. White is 1 in floats."""
    from skimage.color import hed_from_rgb

    white = (full_scale or np.iinfo(rgb.dtype).max + 1) - 1 if rgb.dtype.kind in "iu" else 1
    has_few_values = type(rgb) is np.ndarray and rgb.dtype == np.uint8
    amount: Any = 0
    for colour, weight in enumerate(hed_from_rgb[:, CHOICES["stain"].index(stain)].tolist()):
        if has_few_values:
            amount += (_density(np.arange(256), white) * weight)[rgb[..., colour]]
        else:
            amount = amount + _density(rgb[..., colour], white) * weight
    return cast(np.maximum(amount, 0), np.promote_types(rgb.dtype, np.float32))


def _density(samples: Any, white: int) -> Any:
    light = np.maximum(samples.astype(np.float64) / white, _DARKEST)
    return np.log(light) / np.log(_DARKEST)


class Uptake(Rescaled):
    """PET in body-weight SUV."""

    def __init__(self, source: Image, spec: Spec) -> None:
        super().__init__(source)
        self._factor = source.metadata.suv_factor
        if isinstance(self._factor, str):
            raise InputError(f"{source.metadata.name}: it cannot be put in SUV: {self._factor}")

    def compute(self, planes: Planes) -> Planes:
        return self.rounded(cast(planes.pixels, np.float64) * self._factor, planes.valid)


class Decibels(Rescaled):
    def compute(self, planes: Planes) -> Planes:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.rounded(10 * np.log10(cast(planes.pixels, np.float64)), planes.valid)


class Standardizing(Transform):
    """A transform that needs the mean and deviation of each whole channel. A first read finds those in one pass."""

    def __init__(self, source: Image, spec: Spec) -> None:
        super().__init__(source, spec)
        self._found = OncePerChannel[tuple[float, float]]()
        self.lost_degrees = 0  # of freedom, in the deviation

    def source_box(self, box: Box) -> Box:
        return self.source.source_box(whole_box(self.shape))

    def statistics(self, channels: Sequence[int], beside: Any) -> tuple[Any, Any]:
        """Return the means and deviations, shaped to go with these channels' pixels."""
        pairs = self._found.get(channels, lambda channel: _mean_and_deviation(self.source, channel, self.lost_degrees))
        found = array_module(beside).asarray(pairs)
        means, deviations = found.T.reshape(2, -1, *[1] * len(self.shape))
        return means, deviations


class Normalized(Standardizing, Rescaled):
    """A flat image becomes 0."""

    def __init__(self, source: Image, spec: Spec) -> None:
        super().__init__(source, spec)
        self._scale, self._limit = spec.normalize, spec.normalize_limit or np.inf
        if spec.convention == "pyradiomics":  # as in ITK
            self.lost_degrees, self.dtype = 1, np.dtype(np.float64)

    def _read(self, box: Box, channels: Sequence[int]) -> Planes:
        planes = self.source.read(box, channels)
        mean, deviation = self.statistics(channels, planes.pixels)
        scores = (unflushed(planes.pixels) - mean) * (1 / (deviation + (deviation == 0)))  # rounded as in ITK
        is_valid = planes.where(np.isfinite(scores)).valid  # which clipping would hide
        return self.rounded(scores.clip(-self._limit, self._limit) * self._scale, None if is_valid.all() else is_valid)


class WithoutOutliers(Standardizing):
    """Pixels that are over the Spec's `outliers` deviations from the mean are invalid."""

    def __init__(self, source: Image, spec: Spec) -> None:
        super().__init__(source, spec)
        self._ends = spec.outliers or (-np.inf, np.inf)

    def _read(self, box: Box, channels: Sequence[int]) -> Planes:
        planes = self.source.read(box, channels)
        mean, deviation = self.statistics(channels, planes.pixels)
        return valid_where(planes, _is_within(unflushed(planes.pixels) - mean, self._ends, deviation))


def within_ranges_of_regions(volume: Planes, labels: Any, spec: Spec) -> Planes:
    """Return the volume, invalid where a pixel is beyond the `relative_range` or `outliers` of its own region."""
    own = volume.on_host()  # where each region's sums are taken in reading order, so that no bit depends on the others
    labels = to_host(labels)
    is_kept = own.where((labels > 0) & np.isfinite(own.pixels)).valid.copy()
    if spec.relative_range:
        found, regions = np.unique(labels[is_kept], return_inverse=True)
        values, greatest = own.pixels[is_kept].astype(np.float64), np.full(len(found), -np.inf)
        np.maximum.at(greatest, regions, values)
        is_kept[is_kept] = _is_within(values, spec.relative_range, greatest[regions])
    if spec.outliers:
        _, firsts, regions, sizes = np.unique(
            labels[is_kept], return_index=True, return_inverse=True, return_counts=True
        )
        values = own.pixels[is_kept].astype(np.float64)
        values -= values[firsts][regions]  # so that a flat region is exactly flat
        values -= (np.bincount(regions, values) / sizes)[regions]
        deviations = np.sqrt(np.bincount(regions, values**2) / sizes)
        is_kept[is_kept] = _is_within(values, spec.outliers, deviations[regions])
    return volume.where(is_kept)


def _is_within(values: Any, ends: tuple[float, float], unit: Any) -> Any:
    lo, hi = (end if np.isinf(end) else end * unit for end in ends)
    return (values >= lo) & (values <= hi)


def _mean_and_deviation(image: Image, channel: int, lost_degrees: int) -> tuple[float, float]:
    """Go in fixed strips on the host, so that the bits are the same under any budget and on any back end."""
    count, mean, squares = 0, 0.0, 0.0
    for box in strips(whole_box(image.shape)):
        planes = image.read(box, [channel]).on_host()
        values = planes.pixels[planes.where(np.isfinite(planes.pixels)).valid].astype(np.float64)
        if not values.size:
            continue
        own_mean = values[0] + np.mean(values - values[0])
        share = values.size / (count + values.size)
        squares += np.square(values - own_mean).sum() + (own_mean - mean) ** 2 * count * share
        mean += (own_mean - mean) * share
        count += values.size
    return float(mean), float(np.sqrt(squares / max(count - lost_degrees, 1)))
