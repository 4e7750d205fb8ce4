"""Which files make one input: a DICOM series, or a header and its samples. Libraries are imported only if needed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from texturegpu.errors import Unreadable
from .formats import DICOM, METAIMAGE, NIFTI_PAIR, NRRD, extension_of, head_of, identify

_DETACHED = {NIFTI_PAIR: "nifti", NRRD: "nrrd", METAIMAGE: "metaimage"}  # the module of each such header
# The classes of a DICOMDIR, of presentation states, waveforms, raw data, reports, documents, RT structures and plans.
# They are sought in the first bytes, since pydicom would parse every contour of a structure set.
_NO_IMAGE = rb"1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.(11\.|9\.|66(\.[1235])?[^.]|88\.|104\.|481\.[3-9]))"


class ParsedSeries(tuple[Path, ...]):
    """The files of a series that is about to be opened, with those of their headers that have just been parsed."""

    headers: dict[Path, Any]


def data_file_of(path: Path) -> Path | None:
    """Return the file of samples that belongs to a detached header, and so is no input of its own."""
    if extension_of(path) in ("hdr", "mhd", "nhdr") and path.is_file():
        with suppress(Exception):  # a damaged header is reported when it is opened
            found = identify(path)
            if found in _DETACHED:
                data_file = import_module(f"{__package__}.{_DETACHED[found]}").data_file_of(path)
                if data_file and data_file.is_file():
                    return data_file
    return None


def is_dicom(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and identify(path) is DICOM
    return False


def find_series(paths: Iterable[Path]) -> list[tuple[int | None, tuple[Path, ...]]]:
    """Return the number and the files of each series, lone image or stray damaged file among these DICOM files."""
    paths = tuple(paths)
    try:
        return _grouped(_headers(paths))
    except ImportError:  # which is said once, when they are opened
        return [(None, paths)]


def series_at(path: Path) -> tuple[Path, ...]:
    """Return the files of the one series in a folder, or of that which a file belongs to."""
    folder = path if path.is_dir() else path.parent
    beside = (each for each in sorted(folder.iterdir()) if each == path or not each.name.startswith("."))
    headers = _headers(filter(is_dicom, beside))
    found = [files for _, files in _grouped(headers) if path == folder or path in files]
    if len(found) > 1:
        raise Unreadable(f"it holds {len(found)} DICOM series, lone images or damaged files; give a file of one series")
    if path == folder and not found:
        raise Unreadable("it is a folder, and holds no DICOM series; give a file")
    series = ParsedSeries(file for files in found for file in files)
    series.headers = headers
    return series


def _headers(paths: Iterable[Path]) -> dict[Path, Any]:
    """Return the `DicomFile` of each image, or None where it cannot be read. Opening it will say why."""
    headers: dict[Path, Any] = {path: None for path in paths if not re.search(_NO_IMAGE, head_of(path, 256))}
    for path in headers:
        from .dicom_file import DicomFile

        with suppress(Unreadable):
            headers[path] = DicomFile(path)
    return headers


def _grouped(headers: dict[Path, Any]) -> list[tuple[int | None, tuple[Path, ...]]]:
    groups: dict[Any, list[Path]] = {}  # by the first header of each
    for header in filter(None, headers.values()):
        first = next(filter(header.goes_with, reversed(groups)), header)
        groups.setdefault(first, []).append(header.path)
    strays: list[Path] = []
    for path in (path for path, header in headers.items() if not header):
        # A damaged file stays with the series that it names, which then fails, and so never lacks a slice unnoticed.
        words = re.findall("[0-9.]+", head_of(path, 2**16).decode("latin-1"))
        owners = (files for first, files in groups.items() if first.is_slice and first.series_uid in words)
        next(owners, strays).append(path)
    in_order = sorted(groups, key=lambda first: (first.series_number or 0, first.series_uid))
    return [(first.series_number, tuple(groups[first])) for first in in_order] + [(None, (path,)) for path in strays]
