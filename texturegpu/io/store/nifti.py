"""Maps as NIfTI-1: (x, y, z, bands), with the header as a comment extension.

It is written here since SimpleITK takes only whole volumes, and no extensions.
"""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from texturegpu.io.faults import Unreadable
from texturegpu.io.headers import NIFTI_HEADER, NIFTI_UNITS, TO_RAS
from texturegpu.io.placement import MILLIMETRES
from . import raw
from .geotags import placement_of_cells
from .header import Header, is_header

SIGNATURE = struct.pack("<i", NIFTI_HEADER.itemsize)
MAX_SIDE = 2**15 - 1
_FLOAT32, _SCANNER, _COMMENT = 16, 1, 6
_EXTENSION = struct.Struct("<4Bii")  # that there is one; its size, from the size on; its kind
_TEXT_START = NIFTI_HEADER.itemsize + _EXTENSION.size


def start(file: BinaryIO, header: Header) -> raw.RawWriter:
    """Write all but the values, and return the writer of those."""
    from scipy.spatial.transform import Rotation

    text = header.to_json().encode()
    text += b" " * (-(_TEXT_START + len(text)) % 16)
    cells = placement_of_cells(header)
    unit = cells.unit if cells.unit in (*NIFTI_UNITS.values(), None) else "µm"
    scale = MILLIMETRES[cells.unit] / MILLIMETRES[unit] if cells.unit and unit else 1
    affine = scale * (TO_RAS @ cells.affine)[:3]
    sizes, handedness = np.linalg.norm(affine[:, :3], axis=0), np.sign(np.linalg.det(affine[:, :3]))
    turn = Rotation.from_matrix(affine[:, :3] / sizes * (1, 1, handedness))
    fields = np.zeros((), NIFTI_HEADER)
    for name, value in {
        "sizeof_hdr": NIFTI_HEADER.itemsize,
        "dim": _dim(header),
        "datatype": _FLOAT32,
        "bitpix": 32,
        "pixdim": (handedness, *sizes, 1, 1, 1, 1),
        "vox_offset": _TEXT_START + len(text),
        "scl_slope": 1,
        "xyzt_units": {name: code for code, name in NIFTI_UNITS.items()}.get(str(unit), 0),
        "descrip": ",".join(header.names).encode()[:79],
        "qform_code": _SCANNER,
        "sform_code": _SCANNER,
        "quatern": turn.as_quat(canonical=True)[:3],
        "qoffset": affine[:, 3],
        "srow": affine,
        "magic": b"n+1",
    }.items():
        fields[name] = value
    file.write(fields.tobytes() + _EXTENSION.pack(1, 0, 0, 0, 8 + len(text), _COMMENT) + text)
    return raw.RawWriter(file, file.tell(), *header.shape[-2:])


def is_own(path: Path) -> bool:
    with path.open("rb") as file:
        return is_header(file.read(_TEXT_START + 100)[_TEXT_START:].decode("latin-1"))


def locate(path: Path) -> tuple[Header, int]:
    """The header, and where the values start."""
    if not is_own(path):
        raise Unreadable("it is a NIfTI file, but holds no maps that texturegpu stored")
    fields = np.fromfile(path, NIFTI_HEADER, 1)[0]
    with path.open("rb") as file:
        size = _EXTENSION.unpack(file.read(_TEXT_START)[-_EXTENSION.size :])[4]
        header = Header.from_json(file.read(size - 8).rstrip(b"\0"))
    if (fields["dim"].tolist(), fields["datatype"]) != (_dim(header), _FLOAT32):
        raise Unreadable(f"its metadata is damaged: it describes float32 maps of shape {header.shape}, and it has none")
    return header, int(fields["vox_offset"])


def _dim(header: Header) -> list[int]:
    return [len(header.sizes), *header.sizes, *[1] * (7 - len(header.sizes))]
