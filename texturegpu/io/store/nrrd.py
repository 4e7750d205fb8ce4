"""Maps as NRRD: (x, y, z, bands), with the header as the value of a key."""

from pathlib import Path
from typing import BinaryIO

from texturegpu.io.faults import Unreadable
from texturegpu.io.headers import text_fields
from . import raw
from .geotags import placement_of_cells
from .header import Header, is_header

SIGNATURE = b"NRRD000"
_KEY = "texturegpu:"


def start(file: BinaryIO, header: Header) -> raw.RawWriter:
    """Write all but the values, and return the writer of those."""
    cells, has_bands = placement_of_cells(header), len(header.sizes) > 3
    *directions, origin = ("({!r},{!r},{!r})".format(*column) for column in cells.affine[:3].T.tolist())
    unit = (cells.unit or "").replace("µ", "u").replace("Å", "angstrom")
    fields = {
        **_layout(header),
        "space": "left-posterior-superior",
        "space directions": " ".join(directions) + " none" * has_bands,
        "space origin": origin,
        **({"space units": " ".join([f'"{unit}"'] * 3)} if unit else {}),
        "kinds": "domain domain domain" + " list" * has_bands,
    }
    lines = ["NRRD0004", *(f"{name}: {value}" for name, value in fields.items())]
    lines += [f"band_names:={' '.join(header.names)}", f"{_KEY}={header.to_json()}", "", ""]
    file.write("\n".join(lines).encode())
    return raw.RawWriter(file, file.tell(), *header.shape[-2:])


def is_own(path: Path) -> bool:
    return is_header(text_fields(path)[0].get(_KEY, ""))


def locate(path: Path) -> tuple[Header, int]:
    """The header, and where the values start."""
    fields, offset = text_fields(path)
    if not is_header(fields.get(_KEY, "")):
        raise Unreadable("it is a NRRD file, but holds no maps that texturegpu stored")
    header = Header.from_json(fields[_KEY])
    if not _layout(header).items() <= fields.items():
        raise Unreadable(f"its metadata is damaged: it describes raw maps of shape {header.shape}, and it has none")
    return header, offset


def _layout(header: Header) -> dict[str, str]:
    sizes = list(map(str, header.sizes))
    return {
        "type": "float",
        "dimension": str(len(sizes)),
        "sizes": " ".join(sizes),
        "endian": "little",
        "encoding": "raw",
    }
