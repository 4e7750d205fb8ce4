"""The headers of NIfTI, NRRD and MetaImage, for those who read or write their samples."""

import re
from pathlib import Path

import numpy as np

from .faults import CutShort

# The fields of NIfTI-1 that are used: (type, offset).
_NIFTI_FIELDS = {
    "sizeof_hdr": ("<i4", 0),
    "dim": ("(8,)<i2", 40),
    "datatype": ("<i2", 70),
    "bitpix": ("<i2", 72),
    "pixdim": ("(8,)<f4", 76),
    "vox_offset": ("<f4", 108),
    "scl_slope": ("<f4", 112),
    "scl_inter": ("<f4", 116),
    "xyzt_units": ("u1", 123),
    "descrip": ("S80", 148),
    "qform_code": ("<i2", 252),
    "sform_code": ("<i2", 254),
    "quatern": ("(3,)<f4", 256),
    "qoffset": ("(3,)<f4", 268),
    "srow": ("(3,4)<f4", 280),
    "magic": ("S4", 344),
}
NIFTI_HEADER = np.dtype(_NIFTI_FIELDS)  # type: ignore[call-overload]
NIFTI_UNITS = {1: "m", 2: "mm", 3: "µm"}
TO_RAS = np.diag([-1.0, -1, 1, 1])  # NIfTI's x grows to the right, and its y to the front
_MOST_TEXT = 2**26  # bytes; stored maps can have long headers, and so can segmentations


def text_fields(path: Path) -> tuple[dict[str, str], int]:
    """The fields of a NRRD or MetaImage header, by their names in lower case and without spaces; and its length.

    The name of one of NRRD's free keys ends in a colon, so that it cannot stand for a field.
    """
    fields = {}
    with path.open("rb") as file:
        is_nrrd = file.read(4) == b"NRRD"
        file.seek(0)
        while (line := file.readline(_MOST_TEXT - file.tell())) and (line.strip() or not is_nrrd):
            if found := re.match(r"([^#:=]+(?::(?==))?)[:=](.*)", line.decode(errors="surrogateescape")):
                fields[found[1].replace(" ", "").lower()] = found[2].strip()
            if "elementdatafile" in fields:
                break
        if not (line or "datafile" in fields):
            raise CutShort("it ends within its header")
        return fields, file.tell()


def data_file(path: Path, fields: dict[str, str]) -> Path | None:
    """The file of samples that a detached header names."""
    name = fields.get("datafile") or fields.get("elementdatafile")
    return None if name is None or name.lower() == "local" else path.parent / name


def nifti_data_file(header: Path) -> Path:
    return header.with_suffix(".IMG" if header.suffix.isupper() else ".img")
