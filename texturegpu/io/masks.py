"""A mask is not a picture: it is read by its stored values, and laid on its image's grid."""

import math
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from texturegpu.arrays import Patch
from texturegpu.errors import InputError, Remark
from texturegpu.luma import Luma, MaskReading
from . import regridding
from .channels import GRAY, Channels
from .georeference import Georeference
from .options import ReadOptions
from .placement import Placement
from .plane import Plane, distinct_labels
from .raster import DecodedRaster, StoredFrame
from .stack import Stack, in_order
from .volume import Volume

_PIXELS_AT_A_TIME = 2**21
_NEARLY_WHOLE = 1e-3
_INVERTED = (
    "its colours show 0 as the bright part, but a mask goes by its stored values: pixels count where it is not 0"
)
_MAYBE_LOSSY = "its compression may be lossy, and its values are taken as they are; save it with deflate to be sure"


class Mask:
    """Where the pixels of an image count, from a plane that was opened `as_mask`. It reads like a plane of booleans."""

    dtype = np.dtype(bool)
    role = "a mask"
    is_among_frames = False

    def __init__(
        self,
        plane: Plane | Volume,
        shape: tuple[int, ...],
        georeference: Georeference | Placement | None,
        label: int | None = None,
    ) -> None:
        self._grid = shape  # on which it is read
        if len(shape) == 2 and isinstance(georeference, Placement):  # a lone slice is a volume of one
            plane = _as_volume(plane, plane.placement) if isinstance(plane, Plane) and plane.placement else plane
            self._grid = (1, *shape) if isinstance(plane, Volume) else shape
        elif isinstance(plane, Volume) and (1, *shape) == plane.shape:
            plane = plane.slice_at(0, True)
        if label is not None and plane.lossy:
            raise InputError(f"its mask {plane.name} has lossy compression, which keeps no labels")
        self._plane, self._label, self.shape = plane, label, shape
        self._pools_labels = self.role == Mask.role and label is None
        self._labels: set[Any] = set()  # a few of those that have been read
        self.keeps_any: bool | None = None  # None until something has been read
        self._resampler: Any = None
        is_elsewhere = plane.georeference and (plane.shape, plane.georeference) != (shape, georeference)
        if isinstance(plane, Volume) and isinstance(georeference, Placement):
            self._resampler = regridding.resampler(self._read_own, plane, self._grid, georeference)
        elif isinstance(plane, Plane) and isinstance(georeference, Georeference) and is_elsewhere:
            from .gdal.resampling import resampler

            self._resampler = resampler(self._read_own, plane, shape, georeference)
        self.block_shape: tuple[int, ...] = (self._resampler or plane).block_shape[-len(shape) :]
        if not self._resampler and plane.shape != self._grid:
            stored = isinstance(georeference, Placement) and georeference.resampled_from
            shapes = f"its shape is {plane.shape}, and the image's is {stored[0] if stored else shape}"
            raise InputError(f"{plane.name}, as {self.role}: {shapes}")

    def read_patch(self, *area: slice) -> Patch:
        read = self._resampler.read if self._resampler else self._read_own
        counted = read(*area) if self._grid == self.shape else read(slice(None), *area)[0]
        self.keeps_any = self.keeps_any or bool(counted.any())
        return counted, None

    def _read_own(self, *area: slice) -> np.ndarray:
        values, valid = self._plane.read_patch(*area)
        if self._plane.lossy:
            counted = values > self._cut
        else:
            values = values - self._plane.black if self._is_limited else values
            values = values // GRAY if not self._pools_labels and self._is_gray else values
            values = _snapped(values) if values.dtype.kind == "f" and not self._pools_labels else values
            counted = self._kept(values, valid)
            self._labels.update(distinct_labels(values if valid is None else values[valid]))
        return counted if valid is None else counted * valid

    def _kept(self, values: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        return values != 0 if self._label is None else values == self._label

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        strips = (self._plane.read_patch(*area)[0] for area in strips_of(self._plane.shape))
        ends = np.array([(strip.min(), strip.max()) for strip in strips], np.float64)
        return ends.min(), ends.max()

    @cached_property
    def _is_gray(self) -> bool:
        """Labels that were saved as RGB keep their values."""
        strips = (self._plane.read_patch(*area)[0] for area in strips_of(self._plane.shape))
        return self._plane.conversion.packs_colours and not any((strip % GRAY).any() for strip in strips)

    @property
    def _is_limited(self) -> bool:
        """Labels are also written straight into the Y plane of such video, which values below black give away."""
        return bool(self._plane.black) and self._extremes[0] >= self._plane.black

    @property
    def _cut(self) -> float:
        """Halfway from black to the greatest value, and above the noise that other frames leave in an empty one."""
        greatest, black = self._extremes[1], self._plane.black
        return max((greatest + black) / 2, 2 * black) if 2 * greatest > black > 0 else greatest / 2

    def remarks(self, looks_inverted: bool = False) -> list[Remark]:
        """What its user should know, from all that has been read."""
        looks_inverted |= self._plane.conversion.looks_inverted(np.array(list(self._labels)))
        is_pooled = self._pools_labels and len(self._labels) > 1
        which = "at least one of its frames" if self.is_among_frames else "it"
        lack = f"{which} is empty" if self._label is None else f"{which} has no label {self._label} on the image"
        found = {
            Remark(_INVERTED, "warning"): looks_inverted,
            Remark("its compression is lossy, so it is cut at half its greatest value", "warning"): self._plane.lossy,
            Remark(_MAYBE_LOSSY, "warning"): self._plane.lossy is None,
            Remark("its grid is not the image's, so it is resampled by nearest neighbour"): self._resampler,
            Remark("it holds several labels, and all that are not 0 are taken as one region"): is_pooled,
            Remark(f"{lack}, so no pixel counts{' there' * self.is_among_frames}"): self.keeps_any is False,
        }
        return (self._plane.remarks if isinstance(self._plane, Volume) else []) + [
            Remark(f"{self._plane.name}, as {self.role}: {text}", kind)
            for (text, kind), holds in found.items()
            if holds
        ]


class LabelImage(Mask):
    """A mask that keeps its labels apart. It reads like a plane of integers, with no region at 0 and below."""

    role = "labels"

    def _kept(self, values: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        if values.dtype.kind == "f":
            values = values if valid is None else np.where(valid, values, 0)
            if (is_wrong := (values != np.floor(values)) | (abs(values) > np.float64(2**53))).any():
                allowed = "labels must be whole numbers; save them as integers, with no scale"
                raise InputError(f"{self._plane.name} holds {values[is_wrong][0]}, and {allowed}")
            values = values.astype(np.int64)
        return values if self._label is None else values * (values == self._label)

    def expected(self) -> Iterator[np.ndarray]:
        """The labels that should have a row, even if none of their pixels lands on the image."""
        if self._label:
            yield np.array([self._label])
        elif self._resampler:
            rows, *others = map(range, self._plane.shape)
            if isinstance(self._plane, Plane):  # which may be the map of a whole country
                rows, *others = self._resampler.under(*map(range, self.shape), margin=0)
            for strip, *_ in strips_of((len(rows), *map(len, others))):
                labels = self._read_own(*(slice(each.start, each.stop) for each in (rows[strip], *others)))
                yield np.unique(labels[labels > 0])


def _snapped(values: np.ndarray) -> np.ndarray:
    """Floats that nibabel saves as integers, with a scale, come back as 1.000015 and the like."""
    whole = np.rint(values)
    return np.where(np.isclose(values, whole, rtol=0, atol=_NEARLY_WHOLE) & (whole != 0), whole, values)


def _as_volume(plane: Plane, placement: Placement) -> Volume:
    return Volume(plane.index, lambda *_: plane, Stack(in_order(1, 1), placement), as_mask=True)


def strips_of(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """The areas of one pass, in little memory."""
    height, *others = shape
    rows = max(_PIXELS_AT_A_TIME // math.prod(others), 1)
    return ((slice(top, top + rows), *[slice(None)] * len(others)) for top in range(0, height, rows))


def mask_from_luma(
    mask: Luma, shape: tuple[int, ...], georeference: Any, kind: type[Mask] = Mask
) -> tuple[Any, list[Remark]]:
    """What `read_luma` or `read_volume` gave, as the mask that the command would make of that file for an image."""
    pixels, valid, reading = mask.pixels, mask.valid, mask._as_mask or MaskReading(lossy=False)
    own = mask.georeference
    is_volume = (
        isinstance(own, Placement) and pixels.ndim == 3 and (len(shape) == 3 or isinstance(georeference, Placement))
    )
    if type(pixels) is not np.ndarray or not (is_volume or pixels.ndim == 2) or not pixels.size:  # of no file
        return (pixels if valid is None else pixels * (valid != 0)), []
    if is_volume and pixels.shape == shape and not (own.is_anchored and getattr(georeference, "is_anchored", False)):
        georeference = own  # only the shapes can be compared
    is_as_read = reading.stored is not None and reading.checksum == zlib.crc32(np.ascontiguousarray(pixels).data)
    if is_as_read and reading.stored:
        pixels, valid = reading.stored
        own = own.resampled_from[1] if is_volume and own.resampled_from else own
    values = pixels if valid is None else np.where(valid, pixels, pixels.dtype.type(0))
    channels = Channels(lossy=reading.lossy, black=reading.black)

    def plane_of(values: np.ndarray, place: Georeference | None = None) -> Plane:
        frame = StoredFrame(DecodedRaster.of(values), channels, georeference=place, placement=mask._placement)
        return Plane("the Luma", 0, frame, ReadOptions(as_mask=True))

    if is_volume:
        stack = Stack(in_order(1, len(values)), own)
        laid = kind(Volume(0, lambda z, _: plane_of(values[z]), stack, as_mask=True), shape, georeference)
    else:
        serves_slices = len(shape) == 3 and isinstance(georeference, Placement)
        laid = kind(plane_of(values, own), shape[-2:], None if serves_slices else georeference)
    whole = laid.read_patch(*[slice(None)] * len(laid.shape))[0]
    remarks = laid.remarks(is_as_read and reading.looks_inverted)
    if isinstance(laid, LabelImage) and (expected := [*laid.expected()]):
        lost = ", ".join(map(str, np.setdiff1d(np.concatenate(expected), whole)))
        remarks += [Remark(f"these labels land on no pixel of the image, so they have no row: {lost}")] * bool(lost)
    return whole, remarks
