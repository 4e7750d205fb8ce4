"""One DICOM file, through pydicom. Only tags of layout and place are kept, so no patient's details can get out."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from texturegpu.errors import Unreadable, import_extra, quietly
from texturegpu.image.geometry import Geometry
from .limits import check_decodable
from .voxels import itk_geometry

pydicom = import_extra("pydicom", "medical", "DICOM")

_DEFAULTS = {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2", "PlanarConfiguration": 0}  # as GDCM's
_PIXEL_TYPES = {"PixelData": None, "FloatPixelData": "f4", "DoubleFloatPixelData": "f8"}
_MACROS = ["PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence"]
_MACROS += ["PixelValueTransformationSequence", "DetectorInformationSequence"]
_SPACINGS = "ImagePlanePixelSpacing", "ImagerPixelSpacing", "PixelSpacing"
_FRAME_TAGS = ["ImagePositionPatient", "ImageOrientationPatient", "SpacingBetweenSlices", *_SPACINGS]
_FRAME_TAGS += ["NominalScannedPixelSpacing", "GridFrameOffsetVector"]
_FRAME_TAGS += ["RescaleSlope", "RescaleIntercept", "DoseGridScaling"]


class DicomFrame(NamedTuple):
    position: tuple[float, ...] | None
    direction: np.ndarray  # a column for each of x, y and the normal
    spacing: tuple[float, ...]  # (x, y, z)
    rescale: tuple[float, float]  # slope and intercept

    def is_parallel_to(self, other: "DicomFrame") -> bool:
        return bool(np.abs(self.direction - other.direction).max() < 1e-3)

    def geometry(self) -> Geometry:
        return itk_geometry(self.spacing, self.position or [0], self.direction, "mm", self.position is not None)


class DicomFile:
    """The header of an image, parsed once. Its pixels are found again by their offset."""

    fault: Unreadable | None = None  # of a slice that can still be put with its series, which then fails

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with quietly():
                self._take_header(pydicom.dcmread(path, defer_size=2**12, force=True))
        except Unreadable:
            raise
        except Exception:  # whose text could quote the file
            raise Unreadable(f"the DICOM file {path.name} is truncated or damaged, or holds no image") from None

    def _take_header(self, dataset: Any) -> None:
        self.modality = str(dataset.get("Modality"))
        self.series_uid = str(dataset.get("SeriesInstanceUID"))
        self.instance_uid = str(dataset.get("SOPInstanceUID") or self.path)
        self.series_number, self.number = (_integer(dataset.get(name)) for name in ("SeriesNumber", "InstanceNumber"))
        dataset.update({name: value for name, value in _DEFAULTS.items() if dataset.get(name) is None})
        self._photometric = str(dataset.PhotometricInterpretation)
        keyword = next(name for name in _PIXEL_TYPES if name in dataset)
        element = dataset.get_item(keyword, keep_deferred=True)
        self._offset = element.value_tell
        self._options = pydicom.pixels.as_pixel_options(dataset, pixel_keyword=keyword, pixel_vr=element.VR)
        self._options["allow_excess_frames"] = False
        self._syntax = dataset.file_meta.get("TransferSyntaxUID") or pydicom.uid.ImplicitVRLittleEndian
        self.shape = int(self._options["number_of_frames"]), int(dataset.Rows), int(dataset.Columns)
        self.channel_count = int(dataset.SamplesPerPixel)
        if self._photometric == "PALETTE COLOR":
            self.channel_count = 3
        self._check_length(dataset, element.length)
        integers = f"{'ui'[dataset.get('PixelRepresentation', 0)]}{math.ceil(dataset.BitsAllocated / 8)}"
        self.dtype = np.dtype(_PIXEL_TYPES[keyword] or integers)
        self.bits = int(dataset.get("BitsStored", dataset.BitsAllocated))
        self._take_frames(dataset)

    def _take_frames(self, dataset: Any) -> None:
        shared = _tags_in(dataset)
        for group in dataset.get("SharedFunctionalGroupsSequence") or ():
            shared |= _tags_in(group)
        self._is_dose = "DoseGridScaling" in shared
        own = [_tags_in(group) for group in dataset.get("PerFrameFunctionalGroupsSequence") or ()]
        self.places_each_frame = len(own) == self.shape[0] and all("ImagePositionPatient" in tags for tags in own)
        if len(own) == self.shape[0]:
            self.frames = [_frame_of(shared | tags) for tags in own]
        else:
            self.frames = [_frame_of(shared)] * self.shape[0]
        self.is_slice = len(self.frames) == 1 and self.frames[0].position is not None

    def _check_length(self, dataset: Any, held: int) -> None:
        """Refuse pixels that the header claims and the file lacks, before any room is made for them."""
        count, rows, columns = self.shape
        needed = 8 * count  # for the tag of each compressed frame
        if not self._syntax.is_encapsulated:
            needed = pydicom.pixels.utils.get_expected_length(dataset)
        if not self._syntax.is_deflated:
            held = min(held, self.path.stat().st_size - self._offset)
        if held < needed or min(self.shape) < 1:
            claim = f"{columns} x {rows} x {count} pixels do not fit in its {held:,} bytes"
            self.fault = Unreadable(f"the DICOM file {self.path.name} is truncated, or its header is wrong: {claim}")
            if count != 1:
                raise self.fault

    def goes_with(self, other: "DicomFile") -> bool:
        """Say whether both are slices of one volume. A scout of another orientation is not."""
        are_slices = self.series_uid == other.series_uid and self.is_slice and other.is_slice
        return are_slices and self.frames[0].is_parallel_to(other.frames[0])

    def rescaled_type(self) -> np.dtype:
        """Return the type that GDCM gives: the least of integers that holds every possible value, if there is one."""
        rescales = {frame.rescale for frame in self.frames}
        slope, intercept = self.frames[0].rescale
        if self._is_dose or len(rescales) > 1:
            return np.dtype(np.float64)
        if rescales == {(1, 0)}:
            return self.dtype
        if slope.is_integer() and intercept.is_integer() and self.dtype.kind != "f":
            low, high = sorted(end * slope + intercept for end in self._range_of(self._coded_bits()))
            for name in "u1", "i1", "u2", "i2", "u4", "i4":
                if np.iinfo(name).min <= low and high <= np.iinfo(name).max:
                    return np.dtype(name)
        return np.dtype(np.float64)

    def _coded_bits(self) -> int:
        """Return the depth of the decoded samples. A JPEG 2000 stream has its own, whatever Bits Stored says."""
        if self._syntax not in pydicom.uid.JPEG2000TransferSyntaxes:
            return self.bits
        with self.path.open("rb") as file:
            file.seek(self._offset)
            stream = pydicom.encaps.get_frame(file, 0, number_of_frames=self.shape[0])
        return pydicom.pixels.utils.get_j2k_parameters(stream).get("precision", self.bits)

    def _range_of(self, bits: int) -> tuple[int, int]:
        if self.dtype.kind == "i":
            return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
        return 0, 2**bits - 1

    def decode(self) -> np.ndarray:
        """Return the samples of all the frames before any rescale, with colour as RGB and the least as black."""
        check_decodable(*self.shape[1:], 2 * math.prod(self.shape) * self.channel_count * self.dtype.itemsize)
        try:
            with quietly():
                return self._decode()
        except Exception:  # whose text could quote the file
            raise Unreadable(f"the pixels of {self.path.name} are damaged, or compressed in an unknown way") from None

    def _decode(self) -> np.ndarray:
        decoder = pydicom.pixels.decoders.base.Decoder(self._syntax)
        if self._syntax.is_encapsulated:
            decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
        is_masked = self._syntax not in pydicom.uid.JPEG2000TransferSyntaxes  # down to Bits Stored
        with self.path.open("rb") as file:
            file.seek(self._offset)
            source = pydicom.dcmread(self.path).PixelData if self._syntax.is_deflated else file
            samples, _ = decoder.as_array(source, correct_unused_bits=is_masked, **self._options)
        if self._photometric == "MONOCHROME1":
            return sum(self._range_of(self.bits)) - samples
        if self._photometric == "PALETTE COLOR":
            tags = pydicom.dcmread(self.path, stop_before_pixels=True, force=True)
            colours = pydicom.pixels.apply_color_lut(samples, tags)[..., :3]
            return (colours >> 8 * max(colours.itemsize - samples.itemsize, 0)).astype(self.dtype)  # as deep as ITK's
        return samples


def _integer(value: Any) -> int | None:
    return int(value) if isinstance(value, int) else None


def _tags_in(item: Any) -> dict[str, list[float]]:
    """Return the numbers that place and rescale a frame, from a data set or a functional group and its macros."""
    values = {name: item[name].value for name in _FRAME_TAGS if name in item and not item[name].is_empty}
    tags = {name: np.array(value, float, ndmin=1).tolist() for name, value in values.items()}
    for name in _MACROS:
        for macro in (item.get(name) or ())[:1]:
            tags |= _tags_in(macro)
    return tags


def _frame_of(tags: dict[str, list[float]]) -> DicomFrame:
    x, y = np.reshape(tags.get("ImageOrientationPatient", np.zeros(6)), (2, 3))
    normal = np.cross(x, y)
    direction = np.column_stack([np.cross(y, normal), y, normal])  # made square as ITK does, since cosines are rounded
    if not normal.any():
        direction = np.eye(3)
    direction /= np.linalg.norm(direction, axis=0)
    position = tuple(tags.get("ImagePositionPatient", ())) or None
    spacings = [tags[name] for name in _SPACINGS if name in tags] or [tags.get("NominalScannedPixelSpacing", [1.0])]
    in_plane = spacings[-1]
    if not position:  # of a radiograph, ITK takes the detector's
        in_plane = spacings[0]
    steps = [*np.diff(tags.get("GridFrameOffsetVector", [])), *tags.get("SpacingBetweenSlices", [1.0])]
    spacing = tuple(length or 1.0 for length in (in_plane[-1], in_plane[0], steps[0]))
    slope = tags.get("DoseGridScaling", tags.get("RescaleSlope", [1.0]))[0]
    return DicomFrame(position, direction, spacing, (slope or 1.0, tags.get("RescaleIntercept", [0.0])[0]))


def is_available(syntax: Any) -> bool:
    return True  # pydicom asks this of a plug-in; an unknown syntax fails as JPEG 2000


def decode_frame(stream: bytes, runner: Any) -> Any:
    """Decode a frame as a plug-in of pydicom, whose own for lossless and 12-bit JPEG is under the GPL."""
    syntax = runner.transfer_syntax
    # The decoders write here, so that a damaged stream cannot make them take more.
    room: Any = np.empty(runner.frame_length("pixels"), runner.pixel_dtype).view(np.uint8).data
    runner.set_option("planar_configuration", int(syntax == pydicom.uid.RLELossless))
    if syntax == pydicom.uid.RLELossless:
        return imagecodecs.dicomrle_decode(stream, runner.pixel_dtype, out=room)
    if syntax in pydicom.uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(stream, out=room)
    elif syntax not in pydicom.uid.JPEGTransferSyntaxes:
        samples = imagecodecs.jpeg2k_decode(stream, out=room)
    elif stream.rfind(b"\xff\xd9") < stream.rfind(b"\xff\xda"):  # libjpeg would fill in the rest with gray
        raise ValueError("its last scan has no end")
    elif runner.samples_per_pixel == 1:
        samples = imagecodecs.jpeg_decode(stream, out=room)
    else:
        stored = "YCbCr" if runner.photometric_interpretation.startswith("YBR") else "RGB"
        samples = imagecodecs.jpeg_decode(stream, colorspace=stored, outcolorspace="RGB", out=room)
        runner.set_option("photometric_interpretation", "RGB")
    if samples.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("the frame is not of the size that the header gives")
    return samples.astype(runner.pixel_dtype, copy=False).tobytes()
