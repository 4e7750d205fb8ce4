"""Which DICOM files make a series. Only tags of layout and place are kept, so no patient's details can get out."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .channels import scale_of_depth
from .faults import Unreadable
from .itk import placement_of, read_information, sample_type
from .limits import check_decodable
from .placement import Placement
from .signatures import DICOM, identify

# The classes of a DICOMDIR, of presentation states, waveforms, raw data, reports, documents, and RT structures or plans
_NO_IMAGE = rb"1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.(11\.|9\.|66(\.[1235])?[^.]|88\.|104\.|481\.[3-9]))"
_HEAD_BYTES, _META_BYTES = 2**16, 256
SAME_DIRECTION = 1e-3


@dataclass(frozen=True)
class DicomImage:
    path: Path
    series: str  # the UID
    series_number: int | None
    instance: str  # the UID
    instance_number: int | None
    modality: str
    shape: tuple[int, ...]  # (frames, rows, columns, samples)
    stored_bits: int
    dtype: np.dtype  # once slope and intercept are applied
    placement: Placement
    full_scale: int | None  # of unsigned gray samples that are not rescaled

    def check_room(self) -> None:
        """For decoding all its frames at once."""
        check_decodable(self.shape[1], self.shape[2], 2 * math.prod(self.shape) * self.dtype.itemsize)

    @classmethod
    def read(cls, path: Path) -> "DicomImage":
        try:
            found = read_information(path, "DICOM", "GDCMImageIO")
        except RuntimeError:
            raise Unreadable(f"the DICOM file {path.name} is truncated or damaged, or holds no image") from None

        def text(tag: str) -> str:
            return found.GetMetaData(tag).strip(" \0") if found.HasMetaDataKey(tag) else ""

        def number(tag: str) -> int | None:
            return int(text(tag)) if re.fullmatch(r"[-+]?[0-9]{1,12}", text(tag)) else None

        shape = (*found.GetSize()[::-1], found.GetNumberOfComponents())
        is_anchored = bool(text("0020|0032")) or any(found.GetOrigin())
        ids = text("0020|000e"), number("0020|0011"), text("0008|0018"), number("0020|0013"), text("0008|0060")
        bits = (number("0028|0100") or 1) * (1 if "422" in text("0028|0004") else number("0028|0002") or 1)
        dtype, is_as_stored = sample_type(found), False
        with suppress(ValueError):  # whose text would quote the file
            is_as_stored = (float(text("0028|1053") or 1), float(text("0028|1052") or 0)) == (1, 0)
        is_as_stored &= dtype.kind == "u" and text("0028|0004").startswith("MONOCHROME")
        full_scale = scale_of_depth(number("0028|0101") or 16) if is_as_stored else None
        return cls(path, *ids, shape, bits, dtype, placement_of(found, "mm", is_anchored), full_scale)

    def goes_with(self, other: "DicomImage") -> bool:
        """Whether both are slices of one volume. A scout of another orientation is not."""
        ours, theirs = self.placement, other.placement
        are_slices = ours.is_anchored and theirs.is_anchored and self.shape[0] == other.shape[0] == 1
        are_parallel = np.abs(np.subtract(ours.direction, theirs.direction)).max() < SAME_DIRECTION
        return self.series == other.series and are_slices and bool(are_parallel)


def is_dicom(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and identify(path) is DICOM
    return False


def find_series(paths: Iterable[Path]) -> list[tuple[int | None, tuple[Path, ...]]]:
    """The number and the files of each series, or lone image, among the DICOM files of a folder.

    A damaged file stays with the series that it names, which then fails, and so is never short of a slice unnoticed.
    """
    paths = [path for path in paths if not re.search(_NO_IMAGE, _head(path, _META_BYTES))]
    groups: list[tuple[DicomImage, list[Path]]] = []
    damaged = []
    for path in paths:
        try:
            image = DicomImage.read(path)
        except ImportError:  # which is said when they are opened
            return [(None, tuple(paths))]
        except Unreadable:
            damaged.append(path)
            continue
        if (files := next((files for first, files in groups[::-1] if first.goes_with(image)), None)) is None:
            groups.append((image, files := []))
        files.append(path)
    alone: list[tuple[int | None, tuple[Path, ...]]] = []
    for path in damaged:
        head = _head(path, _HEAD_BYTES)
        slices = [(first.series.encode(errors="replace"), files) for first, files in groups if first.goes_with(first)]
        if files := next((files for uid, files in slices if re.search(re.escape(uid) + rb"[^.0-9]", head)), None):
            files.append(path)
        else:
            alone.append((None, (path,)))
    groups.sort(key=lambda group: (group[0].series_number or 0, group[0].series))
    return [(first.series_number, tuple(files)) for first, files in groups] + alone


def series_at(path: Path) -> tuple[Path, ...]:
    """The files of the one series in a folder, or of that which a file belongs to."""
    folder = path if path.is_dir() else path.parent
    beside = (each for each in sorted(folder.iterdir()) if each == path or not each.name.startswith("."))
    found = [files for _, files in find_series(filter(is_dicom, beside)) if path == folder or path in files]
    if len(found) > 1:
        raise Unreadable(f"it holds {len(found)} DICOM series, lone images or damaged files; give a file of one series")
    if path == folder and not found:
        raise Unreadable("it is a folder, and holds no DICOM series; give a file")
    return found[0] if found else ()


def _head(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)
