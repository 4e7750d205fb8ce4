"""DICOM, through SimpleITK: a series as a volume, and a single image as a plane."""

import re
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from texturegpu.errors import Remark
from texturegpu.io.channels import Channels, listed
from texturegpu.io.faults import Unreadable
from texturegpu.io.file import InputFile
from texturegpu.io.itk import read_information, simple_itk
from texturegpu.io.limits import check_shape
from texturegpu.io.raster import DecodedRaster, StoredFrame
from texturegpu.io.series import DicomImage
from texturegpu.io.source import Source
from texturegpu.io.stack import Stack, in_order
from .dicom_frames import Frames

_SCANS = ("CT", "MR", "PT", "NM", "RTDOSE", "OPT")  # modalities whose frames in one file are slices, and not a film
_COMPRESSED = rb"1\.2\.840\.10008\.1\.2\.(4|5|1\.9)"
_RLE, _BIG_ENDIAN = rb"1\.2\.840\.10008\.1\.2\.5", rb"1\.2\.840\.10008\.1\.2\.2"
_PIXEL_DATA = rb"\xe0\x7f[\x08-\x10]\0|\x7f\xe0\0\x10"
_PREAMBLE = 132  # bytes, with the signature
_SAME_PLACE = 1e-3  # mm
_EVEN = 0.1  # of the spacing: scanners round positions


class DicomSource(Source):
    def _open(self) -> None:
        self.files = list(self.options.series or [self.path])
        found = map(DicomImage.read, self.files)  # among which one image can have been copied under two names
        images = list(
            {(each.instance or each.path, each.instance_number, each.placement): each for each in found}.values()
        )
        self._images, first = images, images[0]
        if first.modality == "SEG":
            raise Unreadable("it is a DICOM segmentation, which is not read; convert it to NRRD or NIfTI")
        for image in images:
            _check_readable(image)
            if image.shape != first.shape or not np.allclose(image.placement.spacing[1:], first.placement.spacing[1:]):
                raise Unreadable(f"its slices {first.path.name} and {image.path.name} differ in size or pixel spacing")
        self._frames_of_file = frames = Frames(first) if first.shape[0] > 1 else None
        self._dtype = np.result_type(*{image.dtype for image in images})
        if frames and frames.rescales is not None:
            self._dtype = np.dtype(np.float64)
        scales = {image.full_scale for image in images}
        self._full_scale = None if len(scales) > 1 or (frames and frames.is_rescaled) else first.full_scale
        self._decode = lru_cache(maxsize=1)(_decode) if first.shape[0] > 1 else _decode
        self.frame_count = len(images) * first.shape[0]
        if len(images) > 1:
            self.stack = _stack_of(images, _lost_beside(self.files))
        elif frames and first.modality in _SCANS and (slices := frames.as_slices()):
            self.stack = _stack_of(slices, [])
        elif self.frame_count > 1 and first.modality in _SCANS:
            said = Remark("its frames are taken for evenly spaced slices, in their stored order", "warning")
            self.stack = Stack(in_order(1, self.frame_count), first.placement, "nifti", remarks=(said,))
        elif self.frame_count == 1 and self.options.volumes:
            self.stack = Stack(in_order(1, 1), first.placement, "nifti")

    def _frame(self, index: int) -> StoredFrame:
        frames, rows, columns, samples = self._images[0].shape
        image, frame = self._images[index // frames], index % frames

        def decode() -> np.ndarray:
            own = self._frames_of_file
            return own.rescaled(frame) if own and own.rescales is not None else self._decode(image)[frame]

        raster = DecodedRaster((rows, columns), self._dtype, lambda: decode().astype(self._dtype))
        channels = Channels.usual(samples, self._full_scale)
        return StoredFrame(raster, channels, placement=None if self.many_frames else image.placement)


def _decode(image: DicomImage) -> np.ndarray:
    image.check_room()
    try:
        with simple_itk("DICOM") as sitk:
            return sitk.GetArrayFromImage(read_information(image.path, "DICOM", "GDCMImageIO").Execute())
    except RuntimeError:  # whose text could quote the file
        raise Unreadable(f"the pixels of {image.path.name} are damaged, or compressed in an unknown way") from None


def _check_readable(image: DicomImage) -> None:
    """GDCM makes up the pixels that a header claims and the file lacks, and garbles two rare kinds."""
    frames, rows, columns, samples = image.shape
    check_shape(rows, columns)
    needed = frames * rows * columns * image.stored_bits // 8
    with closing(InputFile(str(image.path))) as file:
        head = file.read(0, 512)
        if image.stored_bits > 8 * max(samples, 2) and re.search(_RLE if samples > 1 else _BIG_ENDIAN, head):
            raise Unreadable(f"{image.path.name} is deep colour under RLE, or big-endian of 32 bits, which is not read")
        if not (re.search(_COMPRESSED, head) or re.search(_PIXEL_DATA, file.read(0, file.size - needed))):
            claim = f"{columns} x {rows} x {frames} pixels take {needed:,} bytes, and it holds fewer"
            raise Unreadable(f"the DICOM file {image.path.name} is truncated, or its header is wrong: {claim}")


def _lost_beside(files: list[Path]) -> list[Remark]:
    """A copy that broke off leaves a file too short to say whose it is. At either end, no gap shows it."""
    suffixes = {path.suffix.strip("0123456789") for path in files}
    alike = (each for each in files[0].parent.iterdir() if each.suffix.strip("0123456789") in suffixes)
    short = [each.name for each in alike if each.name[0] != "." and each.is_file() and each.stat().st_size < _PREAMBLE]
    said = f"it may lack slices, since these files beside it are all but empty: {listed(sorted(short))}"
    return [Remark(said, "warning")] if short else []


def _stack_of(images: list[DicomImage], remarks: list[Remark]) -> Stack:
    """The slices by their position. Where each position has several, those are time points."""
    direction = np.reshape(images[0].placement.direction, (3, 3)).copy()
    normal, points = np.cross(*direction.T[:2]), np.array([image.placement.origin for image in images])
    order = np.argsort(points @ normal, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(points[order] @ normal) > _SAME_PLACE) + 1)
    if len(counts := {len(each) for each in places}) > 1:
        raise Unreadable(
            f"slices are missing or repeated: its positions have from {min(counts)} to {max(counts)} images each"
        )
    pages = np.array([sorted(each, key=lambda page: images[page].instance_number or 0) for each in places]).T
    placement = images[pages[0, 0]].placement
    if len(pages) > 1:
        remarks.append(Remark(f"each position has {len(pages)} images, which are frames in the order of their numbers"))
    if len(places) > 1:
        step = _even_step(points[pages[0]], normal)
        spacing = float(np.linalg.norm(step))
        direction[:, 2] = normal
        if np.linalg.norm(np.cross(step, normal)) * len(places) > min(placement.spacing[1:]) / 2:
            direction[:, 2] = step / spacing
            remarks.append(
                Remark("its gantry was tilted, so its grid is sheared, which ITK's viewers ignore", "warning")
            )
        placement = replace(
            placement, spacing=(spacing, *placement.spacing[1:]), direction=tuple(direction.ravel().tolist())
        )
    return Stack(pages[:, None], placement, "nifti", remarks=tuple(remarks))


def _even_step(points: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """From each slice's position to the next one's."""
    step = (points[-1] - points[0]) / (len(points) - 1)
    strays = np.linalg.norm(points - points[0] - np.outer(np.arange(len(points)), step), axis=1)
    if strays.max() <= _EVEN * np.linalg.norm(step):
        return step
    along = points @ normal
    gaps = np.diff(along)
    widest, ratios = gaps.argmax(), gaps / gaps.min()
    where = f"{gaps[widest]:.4g} mm lie between those at {along[widest]:.6g} and {along[widest + 1]:.6g} mm"
    if ratios.max() > 1.5 and np.allclose(ratios, ratios.round(), rtol=_EVEN / 2):
        raise Unreadable(f"a slice is missing, or several: {where}, and {gaps.min():.4g} mm between others")
    raise Unreadable(
        f"its slices have uneven spacing, or do not line up: {where}, and {gaps.min():.4g} mm between others"
    )
