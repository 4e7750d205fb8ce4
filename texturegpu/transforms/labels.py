"""A mask is not a picture: it is read by its stored values, whatever colours those show."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from texturegpu.arrays import Planes
from texturegpu.errors import InputError, Remark
from texturegpu.image import Box, Image, channel_index, strips, whole_box
from texturegpu.image.metadata import Photometric
from .base import Transform
from .gray import Gray, segment_labels, segment_type

_GRAY = 0x010101  # the labels of all grays are multiples of it
_PLATEAU = 5  # pixels across, which is wider than the ripples that compression leaves along an edge
SEVERAL_LABELS = "it holds several labels, and all that are not 0 are taken as one region"
_HIDE_VALUES = Photometric.PALETTE, Photometric.MIN_IS_WHITE


class StoredLabels(Transform):
    """A file's labels, with 0 for none, and a channel for each layer of a segmentation. A mask's are booleans."""

    def __init__(self, source: Image, is_mask: bool, keep: tuple[int, ...] = ()) -> None:
        super().__init__(source)
        self._stored = stored = source.metadata
        if keep and stored.lossy:
            raise InputError(f"its mask {stored.name} has lossy compression, which keeps no labels")
        self._is_mask = is_mask
        self._keep = keep
        self._pools_labels = is_mask and not keep
        self._seen: set[Any] = set()  # a few of the labels that have been read
        self._packs_colours = stored.photometric is Photometric.RGB and source.dtype == np.uint8 and not stored.lossy
        self.metadata = replace(stored, photometric=None, remarks=())
        self.channel_count = 1
        if is_mask or stored.lossy:
            self.dtype = np.dtype(bool)
        elif stored.photometric is Photometric.SEGMENTS:
            self.dtype, self.channel_count = segment_type(source), source.channel_count
        elif self._packs_colours:
            self.dtype = np.dtype(np.uint32)
        elif source.dtype.kind in "fc":
            self.dtype = np.dtype(np.int64)
        if stored.lossy and not is_mask and self._has_several_levels():
            cause = "holds several labels, which its lossy compression has blurred"
            raise InputError(f"{stored.name} {cause}; save them as PNG or TIFF from where they were drawn")

    def _read(self, box: Box, channels: Sequence[int]) -> Planes:
        planes = self._planes(box)
        values = planes.filled(0)
        if self._stored.lossy:
            return Planes(values > self._cut)
        if self._stored.black and self._extremes[0] >= self._stored.black:  # else they are straight in the Y plane
            values = np.maximum(values, self._stored.black) - self._stored.black
        values = self._exact_labels(values)
        if self._pools_labels or self._stored.photometric in _HIDE_VALUES:  # which have remarks on them
            self._seen.update(_some_labels(values))
        kept = values
        if self._keep:
            kept = values * is_among(values, self._keep)
        if not self._is_mask:
            return Planes(kept[channel_index(channels)].astype(self.dtype, copy=False))
        counted = kept.any(axis=0, keepdims=True)
        if 0 in self._keep:  # as a cloud mask's clear sky, which its nodata is not
            counted |= Planes(~values.any(axis=0, keepdims=True), planes.valid).filled(False)
        return Planes(counted)

    def _planes(self, box: Box) -> Planes:
        """Return a number for each pixel, which is 0 where all that is stored is 0."""
        photometric = self._stored.photometric
        if photometric in (None, Photometric.RGB, Photometric.SEGMENTS, *_HIDE_VALUES):
            planes = self.source.read(box)
        else:
            planes = Gray(self.source).read(box)
        values = planes.pixels
        if photometric is Photometric.SEGMENTS:
            values = np.zeros(values.shape, segment_type(self.source))
            for label, (layer, value) in zip(segment_labels(self._stored), self._stored.segments, strict=True):
                values[layer, planes.pixels[layer] == value] = label
        elif self._packs_colours:
            values = np.tensordot(np.array([[2**16, 2**8, 1]], np.uint32), values, 1)
        elif photometric is Photometric.RGB:
            values = np.abs(values).max(axis=0, keepdims=True)
        labels = Planes(values)
        if planes.valid is not None:
            labels = labels.where(planes.valid.any(axis=0, keepdims=True))
        if values.dtype.kind == "f":
            labels = labels.where(np.isfinite(values))
        return labels

    def _exact_labels(self, values: np.ndarray) -> np.ndarray:
        if not self._pools_labels and self._is_gray:
            return values // _GRAY
        if values.dtype.kind != "f":
            return values
        nearest = np.rint(values)
        if (values != nearest).any() and self._were_scaled:
            values = nearest
        is_wrong = (values != nearest) | (abs(values) > np.float64(2**53))
        if is_wrong.any() and not self._is_mask:
            allowed = "labels must be whole numbers; save them as integers, with no scale"
            raise InputError(f"{self._stored.name} holds {values[is_wrong][0]}, and {allowed}")
        return values

    @cached_property
    def _were_scaled(self) -> bool:
        """Whether these are whole numbers that were scaled into 8 or 16 bits, as nibabel saves floats.

        Each then lies within half a step of its label, as 0.988 does of 1 among labels up to 12.
        """
        least, greatest = self._extremes
        span = round(max(greatest, 0) - min(least, 0))
        error = min(span / (254 if span < 254 else 32766) / 2, 0.49)
        return all((abs(strip - np.rint(strip)) <= error).all() for strip in self._all_values())

    def _all_values(self) -> Iterator[np.ndarray]:
        return (self._planes(box).filled(0) for box in strips(whole_box(self.shape)))

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        ends = np.array([(strip.min(), strip.max()) for strip in self._all_values()], np.float64)
        return ends.min(), ends.max()

    @cached_property
    def _is_gray(self) -> bool:
        """Whether labels were saved as RGB grays, which keep their values."""
        return self._packs_colours and not any((strip % _GRAY).any() for strip in self._all_values())

    @property
    def _cut(self) -> float:
        """Halfway from black to the greatest value, and above the noise that other frames leave in an empty one."""
        greatest, black = self._extremes[1], self._stored.black
        if 2 * greatest > black > 0:
            return max((greatest + black) / 2, 2 * black)
        return greatest / 2

    def _has_several_levels(self) -> bool:
        """Say whether some even area lies clearly above black, and clearly below the brightest one."""
        from scipy import ndimage

        values = self._planes(whole_box(self.shape)).filled(0).astype(np.float32) - self._stored.black
        floors = ndimage.minimum_filter(values, _PLATEAU, axes=(-2, -1))
        ceilings = ndimage.maximum_filter(values, _PLATEAU, axes=(-2, -1))
        brightest = floors.max()
        return bool(((floors > 0.04 * values.max()) & (ceilings < 0.9 * brightest)).any())

    def remarks(self) -> Iterator[Remark]:
        """Yield what the user should know, from all that has been read."""
        if self._looks_inverted():
            said = "its colours show 0 as the bright part, but a mask goes by its stored values"
            yield Remark(f"{said}: pixels count where it is not 0", "warning")
        if self._stored.lossy:
            yield Remark("its compression is lossy, so it is cut at half its greatest value", "warning")
        if self._stored.lossy is None:
            said = "its compression may be lossy, and its values are taken as they are"
            yield Remark(f"{said}; save it with deflate to be sure", "warning")
        if self._pools_labels and len(self._seen) > 1:
            yield Remark(SEVERAL_LABELS)

    def _looks_inverted(self) -> bool:
        """Say whether a viewer shows the value 0 brighter than each of the labels."""
        if self._stored.photometric not in _HIDE_VALUES or not self._seen:
            return False
        shown = Gray(self.source).luma_of(np.array([0, *self._seen], self.source.dtype))
        return bool(shown[0] > shown[1:].max())


def is_among(labels: Any, keep: Sequence[int]) -> Any:
    """Return where an array holds one of these labels. `numpy.isin` would compare 64-bit labels as floats."""
    return reduce(operator.or_, (labels == label for label in keep))


def _some_labels(values: np.ndarray) -> np.ndarray:
    """Return the least and the greatest value that is not 0; of bytes, which may go through a palette, all of them."""
    if values.dtype == np.uint8:
        return np.flatnonzero(np.bincount(values[values != 0]))
    labels = values[values != 0]
    return np.unique([labels.min(), labels.max()]) if labels.size else labels
