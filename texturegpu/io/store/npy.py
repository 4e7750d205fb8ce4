"""Maps as a plain .npy, with the header in a .json of the same stem."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from texturegpu.io.faults import Unreadable
from .header import Header, is_header
from .raw import STORED_TYPE, RawWriter

SIGNATURE = np.lib.format.MAGIC_PREFIX


def sidecar(path: Path) -> Path:
    return path.with_suffix(".json")


def start(file: BinaryIO, sidecar_file: BinaryIO, header: Header) -> RawWriter:
    """Write all but the values, and return the writer of those."""
    sidecar_file.write(header.to_json(indent=2).encode() + b"\n")
    np.lib.format.write_array_header_1_0(
        file, {"descr": STORED_TYPE.str, "fortran_order": False, "shape": header.shape}
    )
    return RawWriter(file, file.tell(), *header.shape[-2:])


def is_own(path: Path) -> bool:
    """Whether a .npy, or a .json, belongs to stored maps."""
    with sidecar(path).open(encoding="utf-8-sig", errors="replace") as file:
        return is_header(file.read(100))


def locate(path: Path) -> tuple[Header, int]:
    """The header, and where the values start."""
    if not sidecar(path).is_file():
        raise Unreadable(f"{sidecar(path).name}, which holds its band names and Spec, is missing")
    header = Header.from_json(sidecar(path).read_bytes())
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        offset = file.tell()
    if (shape, fortran_order, dtype) != (header.shape, False, STORED_TYPE):
        raise Unreadable(f"its .json describes float32 maps of shape {header.shape}, not {dtype} of shape {shape}")
    return header, offset
