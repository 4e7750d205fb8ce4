"""Maps as a plain .npy, with the header in a .json of the same stem."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from texturegpu.errors import Unreadable
from .atomic import OutputExists
from .base import STORED_TYPE, MapFormat
from .header import Header, is_header


class NpyFormat(MapFormat):
    suffixes = (".npy",)
    signatures = (np.lib.format.MAGIC_PREFIX,)

    def files(self, path: Path) -> list[Path]:
        return [path, path.with_suffix(".json")]

    def check(self, path: Path, header: Header) -> None:
        super().check(path, header)
        sidecar = path.with_suffix(".json")
        if not path.stem.endswith(".texture") and sidecar.is_file() and not self.is_own(path):
            raise OutputExists(f"cannot write {path}: its metadata would replace {sidecar.name}, which is another file")

    def write_header(self, files: Sequence[BinaryIO], header: Header) -> None:
        layout = {"descr": STORED_TYPE.str, "fortran_order": False, "shape": header.shape}
        np.lib.format.write_array_header_1_0(files[0], layout)
        files[1].write(header.to_json(indent=2).encode() + b"\n")

    def is_own(self, path: Path) -> bool:
        with path.with_suffix(".json").open(encoding="utf-8-sig", errors="replace") as file:
            return is_header(file.read(100))

    def locate(self, path: Path) -> tuple[Header, int]:
        sidecar = path.with_suffix(".json")
        if not sidecar.is_file():
            raise Unreadable(f"{sidecar.name}, which holds its band names and Spec, is missing")
        header = Header.from_json(sidecar.read_bytes())
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
            offset = file.tell()
        if (shape, fortran_order, dtype) != (header.shape, False, STORED_TYPE):
            raise Unreadable(f"its .json describes float32 maps of shape {header.shape}, not {dtype} of shape {shape}")
        return header, offset
