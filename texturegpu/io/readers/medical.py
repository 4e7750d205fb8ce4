"""NIfTI, NRRD and MetaImage. SimpleITK places them, and their samples are read here.

It would read them only whole, turn a NIfTI's NaN into 0, and take cut or damaged data without a word.
"""

import gzip
import math
import re
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from texturegpu.errors import Remark
from texturegpu.io.channels import Channels, listed
from texturegpu.io.faults import Unreadable
from texturegpu.io.file import InputFile
from texturegpu.io.headers import NIFTI_HEADER, NIFTI_UNITS, TO_RAS, data_file, nifti_data_file, text_fields
from texturegpu.io.inflated import InflatedFile
from texturegpu.io.itk import placement_of, read_information, sample_type
from texturegpu.io.limits import MAX_DEFLATE_RATIO, MAX_SLICES
from texturegpu.io.placement import MILLIMETRES, Placement, unit_named
from texturegpu.io.raster import MappedRaster, StoredFrame, StridedRaster
from texturegpu.io.source import Source
from texturegpu.io.stack import Stack, in_order
from texturegpu.io.volume import sides
from .segments import Segments

_NIFTI_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_NIFTI_COLOURS = {128: 3, 2304: 4}
_NRRD_DOMAINS = ("domain", "space", "time", "???", "none")


@dataclass
class _Samples:
    """How they lie in a file."""

    sizes: list[int]  # the fastest axis first: x, y, z and time, with any channels among them
    dtype: np.dtype
    placement: Placement
    path: Path | None = None  # where it is not the header's own file
    start: int = 0  # of what may be compressed
    skip: int = 0  # bytes after that, once inflated; -1 where the samples end the file
    is_compressed: bool = False
    channel_axis: int | None = None
    is_colour: bool = False
    segments: Segments | None = None
    remarks: tuple[Remark, ...] = ()


class _MedicalSource(Source):
    _KIND: ClassVar[str]
    _IMAGE_IO: ClassVar[str]
    _FORMAT: ClassVar[str] = "nrrd"

    @abstractmethod
    def _describe(self, information: Any) -> _Samples:
        """From the file's header, and from what SimpleITK made of it."""

    def _open(self) -> None:
        try:
            information = read_information(self.path, self._KIND, self._IMAGE_IO)
        except RuntimeError as error:
            if "orthonormal" in str(error):
                remedy = "resample it, or give it a qform, as nibabel's set_qform does"
                raise Unreadable(f"its grid is sheared, which ITK and its viewers cannot place; {remedy}") from None
            cause = re.sub(r"^\[nrrd\] \w+: |^ITK ERROR: (\w+\(\w+\): )?", "", str(error).strip().splitlines()[-1])
            raise Unreadable(f"its {self._KIND} header is damaged, or of an unsupported kind ({cause[:200]})") from None
        self._samples = samples = self._describe(information)
        sizes = list(samples.sizes)
        strides = [math.prod(sizes[:axis]) * samples.dtype.itemsize for axis in range(len(sizes))]
        axis = samples.channel_axis
        count, channel_stride = (1, 0) if axis is None else (sizes.pop(axis), strides.pop(axis))
        self._channels = Channels.usual(count) if samples.is_colour else Channels(count=count)
        self._shape, self._strides = (sizes[1], sizes[0]), (strides[1], strides[0], channel_stride)
        self._slices = list(zip(sizes[2:], strides[2:], strict=True))
        remarks = samples.remarks + self._open_samples(samples, math.prod(samples.sizes) * samples.dtype.itemsize)
        if (slices := math.prod(sizes[2:])) > MAX_SLICES:
            raise Unreadable(f"its header claims {slices:,} slices, and the limit is {MAX_SLICES:,}")
        pages = in_order(math.prod(sizes[3:]), math.prod(sizes[2:3]))
        self._is_merged = samples.segments is not None and self.options.band is None and count > 1
        if samples.segments and self._is_merged:
            remarks += samples.segments.remarks
            self.layer_count, self.renumbers_labels = count, samples.segments.are_renumbered
        self.stack = Stack(pages, samples.placement, self._FORMAT, (), samples.segments is not None, remarks)

    def _open_samples(self, samples: _Samples, needed: int) -> tuple[Remark, ...]:
        holder = "it"
        if samples.path:
            if not samples.path.is_file():
                raise Unreadable(
                    f"its data file {listed([str(samples.path)])} is missing; a list of several is not read"
                )
            self.file.close()
            self.file, self.files = InputFile(str(samples.path)), [self.path, samples.path]
            holder = f"its data file {samples.path.name}"
        held, skip = self.file.size - samples.start, max(samples.skip, 0)
        if held * (MAX_DEFLATE_RATIO if samples.is_compressed else 1) < skip + needed:
            raise Unreadable(
                f"truncated, or its header is wrong: {sides(tuple(samples.sizes[::-1]))} samples take {needed:,} "
                f"bytes, and {holder} holds {max(held - skip, 0):,}{' compressed' * samples.is_compressed}"
            )
        if samples.is_compressed:
            self.file, self._offset = InflatedFile(self.file, samples.start, skip + needed), skip
            return ()
        self._offset = samples.start + skip if samples.skip >= 0 else self.file.size - needed
        unread = self.file.size - self._offset - needed
        said = f"{holder} holds {unread:,} bytes more than its header accounts for, which may be wrong"
        return (Remark(said, "warning"),) if unread > 2 else ()  # a last line break is harmless

    def _frame(self, index: int) -> StoredFrame:
        offset = self._offset
        for size, stride in self._slices:
            index, place = divmod(index, size)
            offset += place * stride
        raster = StridedRaster(self.file, offset, self._shape, self._samples.dtype, self._strides)
        if self._samples.segments and self._is_merged:
            merged = self._samples.segments.merged(raster, self._channels.count, self.options)
            return StoredFrame(merged, Channels())
        return StoredFrame(raster, self._channels)


class NiftiSource(_MedicalSource):
    _KIND, _IMAGE_IO, _FORMAT = "NIfTI", "NiftiImageIO", "nifti"

    def _describe(self, information: Any) -> _Samples:
        is_compressed = self.file.read(0, 2) == b"\x1f\x8b"
        with (gzip.open if is_compressed else open)(self.path, "rb") as file:
            head = file.read(NIFTI_HEADER.itemsize)
        order = "<" if head[0] else ">"
        header = np.frombuffer(head, NIFTI_HEADER.newbyteorder(order))[0]  # type: ignore[arg-type]
        code, unit = int(header["datatype"]), NIFTI_UNITS.get(header["xyzt_units"] & 7)
        if code not in _NIFTI_TYPES | _NIFTI_COLOURS:
            raise Unreadable(f"its samples are of NIfTI type {code}; only integers and real floats have luma")
        sizes = header["dim"][1 : header["dim"][0] + 1].tolist()
        if min(sizes) < 1:
            raise Unreadable(f"its header is wrong: a volume of {sides(sizes[::-1])} holds no voxels")
        is_anchored = bool(header["qform_code"] or header["sform_code"])
        placement = placement_of(information, unit, is_anchored, 1 / MILLIMETRES[unit or "mm"])  # ITK's are in mm
        samples = _Samples(sizes, np.dtype(order + _NIFTI_TYPES.get(code, "u1")), placement, None, 0, 0, is_compressed)
        samples.skip, samples.channel_axis = int(header["vox_offset"]), 4 if len(sizes) > 4 else None
        if header["sform_code"] and not np.allclose(header["srow"], (TO_RAS @ placement.affine)[:3], 1e-3, 1e-2):
            said = "its sform disagrees with its qform or spacing; it is placed as in ITK, and not as in nibabel"
            samples.remarks = (Remark(said, "warning"),)
        if header["magic"] == b"ni1":
            samples.path = nifti_data_file(self.path)
        else:
            samples.skip = max(samples.skip, NIFTI_HEADER.itemsize + 4)
        slope, intercept = float(header["scl_slope"]), float(np.nan_to_num(header["scl_inter"]))
        self._rescale = (slope, intercept) if slope and math.isfinite(slope) else (1.0, 0.0)
        if code in _NIFTI_COLOURS:
            self._rescale = 1.0, 0.0
            return replace(samples, sizes=[_NIFTI_COLOURS[code], *sizes], channel_axis=0, is_colour=True)
        return samples

    def _frame(self, index: int) -> StoredFrame:
        frame, (slope, intercept) = super()._frame(index), self._rescale
        if self._rescale == (1, 0):
            return frame
        dtype = np.promote_types(frame.raster.dtype, np.float32)
        scaled = MappedRaster(frame.raster, dtype, lambda values: values.astype(np.float64) * slope + intercept)
        return replace(frame, raster=scaled)


class NrrdSource(_MedicalSource):
    _KIND, _IMAGE_IO = "NRRD", "NrrdImageIO"

    def _describe(self, information: Any) -> _Samples:
        fields, length = text_fields(self.path)
        encoding, path = fields["encoding"].lower(), data_file(self.path, fields)
        if encoding not in ("raw", "gzip", "gz") or int(fields.get("lineskip", 0)):
            raise Unreadable("its samples are text or bzip2, or follow lines of text; save it as raw or gzip")
        sizes, kinds = list(map(int, fields["sizes"].split())), fields.get("kinds", "").lower().split()
        axis = next((axis for axis, kind in enumerate(kinds) if kind not in _NRRD_DOMAINS), None)
        if tuple(size for each, size in enumerate(sizes) if each != axis) != information.GetSize():
            raise Unreadable(f"its axes ({fields.get('kinds')}) are not those of space, and one more")
        unit = unit_named([*re.findall(r'"([^"]+)"', fields.get("spaceunits", "")), None][0])
        return _Samples(
            sizes,
            sample_type(information).newbyteorder(">" if fields.get("endian", "").lower() == "big" else "<"),
            placement_of(information, unit, is_anchored="spacedirections" in fields),
            path,
            start=0 if path else length,
            skip=int(fields.get("byteskip", 0)),
            is_compressed=encoding != "raw",
            channel_axis=axis,
            is_colour=axis is not None and kinds[axis] in ("rgb-color", "rgba-color"),
            segments=Segments.of(fields),
        )


class MetaImageSource(_MedicalSource):
    _KIND, _IMAGE_IO = "MetaImage", "MetaImageIO"

    def _open(self) -> None:
        if text_fields(self.path)[0].get("ndims") not in ("2", "3", "4"):  # SimpleITK crashes on some others
            raise Unreadable("its MetaImage header is damaged, or its NDims is not 2, 3 or 4")
        super()._open()

    def _describe(self, information: Any) -> _Samples:
        fields, length = text_fields(self.path)
        true = {name for name, value in fields.items() if value[:1] in ("T", "t", "1")}
        if "binarydata" in fields.keys() - true:
            raise Unreadable("its samples are text; save it as binary")
        path, skip = data_file(self.path, fields), int(fields.get("headersize", 0))
        is_big_endian = true & {"binarydatabyteordermsb", "elementbyteordermsb"}
        is_anchored = not fields.keys().isdisjoint(("offset", "origin", "position"))
        return _Samples(
            [information.GetNumberOfComponents(), *information.GetSize()],
            sample_type(information).newbyteorder(">" if is_big_endian else "<"),
            placement_of(information, None, is_anchored),
            path,
            start=skip if skip > 0 else 0 if path else length,
            skip=min(skip, 0),
            is_compressed="compresseddata" in true,
            channel_axis=0,
        )
