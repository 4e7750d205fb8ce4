"""Maps as a TIFF.

Planes have a page each, a sample plane for each band, and the header as description; the planes of input bands
share one page. Volumes are OME-TIFF: a page for each band and slice, and the header in a tag of its own.
"""

import math
import os
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from texturegpu.io.faults import Unreadable, reading
from .geotags import extra_tags, placement_of_cells
from .header import Header, is_header
from .raw import STORED_TYPE, RawWriter

SIGNATURES = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")
COMPRESSIONS = {"deflate": tifffile.COMPRESSION.ADOBE_DEFLATE, "zstd": tifffile.COMPRESSION.ZSTD}
MAX_BANDS = 65535
_HEADER_TAG = 65310  # in the range that anyone may use
_STRIP_BYTES = 2**18
_CLASSIC_BYTES = 2**32 - 2**26  # what 32-bit offsets reach, less room for tables and for data that compression grows
_BATCH_STRIPS = 64  # compressed, or decoded, at a time


def start(
    file: BinaryIO, header: Header, compress: str | None, will_grow: bool = False
) -> "RawWriter | CompressingWriter":
    """Write all but the values, and return the writer of those."""
    pages, samples, height, width = _layout(header)
    strip_rows = min(max(_STRIP_BYTES // (STORED_TYPE.itemsize * width), 1), height)
    description = text = header.to_json()
    if header.spec.axes == 2:
        tags = extra_tags(header)
    else:
        description, tags = _ome_xml(header), [(_HEADER_TAG, "s", 0, text, True)]
    page_overhead = 1024 + 128 * samples + 8 * sum(count for _, kind, count, _, _ in tags if kind != "s")
    bigtiff = will_grow or header.nbytes + len(text) + pages * page_overhead > _CLASSIC_BYTES
    strip_count = pages * samples * math.ceil(height / strip_rows)
    with tifffile.TiffWriter(file, bigtiff=bigtiff, byteorder="<", ome=False) as tiff:
        place = tiff.write(
            iter([b""] * strip_count) if compress else None,
            shape=(pages, samples, height, width) if samples > 1 else (pages, height, width),
            dtype=STORED_TYPE,
            photometric="minisblack",
            planarconfig="separate" if samples > 1 else None,
            rowsperstrip=strip_rows,
            compression=compress and COMPRESSIONS[compress],
            description=description,
            metadata=None,
            software="texturegpu",
            extratags=tags,
            returnoffset=True,
        )
    if compress:
        return CompressingWriter(file, header, strip_rows, tifffile.TIFF.COMPRESSORS[COMPRESSIONS[compress]])
    assert place is not None
    return RawWriter(file, place[0], height, width)


def _layout(header: Header) -> tuple[int, int, int, int]:
    """(pages, samples, height, width)."""
    samples = len(header.flat_names) if header.spec.axes == 2 else 1
    return math.prod(header.shape[:-2]) // samples, samples, header.shape[-2], header.shape[-1]


def _ome_xml(header: Header) -> str:
    cells, (pages, _, height, width) = placement_of_cells(header), _layout(header)
    about: dict[str, Any] = {"axes": "TCZYX", "Channel": {"Name": list(header.names)}}
    unit = cells.unit or ("mm" if cells.is_anchored else "pixel")
    for axis, size in zip("ZYX", cells.spacing, strict=True):
        about |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": unit}
    # The same maps give the same bytes.
    xml = tifffile.OmeXml(Creator="texturegpu", UUID=str(uuid.uuid5(uuid.NAMESPACE_OID, header.to_json())))
    xml.addimage(STORED_TYPE, (header.plane_count, *header.shape[-4:]), (pages, 1, 1, height, width, 1), **about)
    return xml.tostring(declaration=True).encode("ascii", "xmlcharrefreplace").decode()


class CompressingWriter:
    """Appends strips as their rows arrive, and at the end fills in the tables that locate them.

    tifffile takes strips only band by band, whereas a stream brings a few rows of every band at a time.
    """

    def __init__(self, file: BinaryIO, header: Header, strip_rows: int, encode: Any) -> None:
        self._file, self._strip_rows, self._encode = file, strip_rows, encode
        self._pages, samples, self._height, self._width = _layout(header)
        # By the first of the layers that are written together: the rows seen, and those that do not yet fill a strip
        self._progress: dict[int, tuple[int, list[np.ndarray]]] = {}
        # (offset, bytes), by layer and strip
        self._places = np.zeros((self._pages * samples, math.ceil(self._height / strip_rows), 2), np.int64)

    def write(self, layers: np.ndarray, numbers: Sequence[int], top: int, left: int) -> None:
        """`layers` holds the next whole rows of the layers of these numbers."""
        seen, waiting = self._progress.get(numbers[0], (0, []))
        if (top, layers.shape[2]) != (seen, self._width):
            raise ValueError("compressed maps must be written in whole rows, from the top down")
        strips: list[np.ndarray] = []
        places: list[tuple[int, int]] = []
        while layers.shape[1]:
            room = self._strip_rows - seen % self._strip_rows
            rows, layers = layers[:, :room], layers[:, room:]
            seen += rows.shape[1]
            if rows.shape[1] == room or seen == self._height:
                strips += list(np.concatenate([*waiting, rows], axis=1) if waiting else rows)
                places += [(number, (seen - 1) // self._strip_rows) for number in numbers]
                waiting = []
            else:
                waiting.append(rows.copy())
        self._progress[numbers[0]] = seen, waiting
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            for first in range(0, len(strips), _BATCH_STRIPS):
                for index, data in enumerate(pool.map(self._compress, strips[first : first + _BATCH_STRIPS]), first):
                    self._places[places[index]] = self._file.seek(0, os.SEEK_END), self._file.write(data)

    def _compress(self, strip: np.ndarray) -> bytes:
        return self._encode(np.ascontiguousarray(strip, STORED_TYPE))

    def finish(self) -> None:
        tables = self._places.reshape(self._pages, -1, 2)
        self._file.seek(0)
        with tifffile.TiffFile(self._file) as tiff:
            for page, table in zip(tiff.pages, tables, strict=True):
                for name, column in zip(("StripOffsets", "StripByteCounts"), table.T, strict=True):
                    page.aspage().tags[name].overwrite(column.tolist(), dtype="Q" if tiff.is_bigtiff else "I")


def is_own(path: Path) -> bool:
    with reading(str(path)), tifffile.TiffFile(path) as tiff:  # any input is asked this, so keep tifffile quiet
        return is_header(_header_text(tiff))


def read_header(path: Path) -> Header:
    with tifffile.TiffFile(path) as tiff:
        if not is_header(text := _header_text(tiff)):
            raise Unreadable("it is a TIFF, but holds no maps that texturegpu stored")
        header = Header.from_json(text)
        count = _layout(header)[0]
        pages: list[Any] = list(islice(tiff.pages, count))  # a GIS can have added overviews after them
        for page in pages:
            if page.dtype != np.float32 or _layer_shape(page) != _layout(header)[1:]:
                found = f"{page.dtype} of shape {page.shape}"
                raise Unreadable(f"its metadata is damaged: it describes maps of shape {header.shape}, not {found}")
        whole = len(pages) == count > 0 and all(_is_whole(page, tiff.filehandle.size) for page in pages)
    return replace(header, whole=whole)


def read_layers(path: Path, header: Header, layers: range, every: int) -> np.ndarray:
    """Every `every`-th row and column of these layers, which fill whole pages."""
    _, bands, height, width = _layout(header)
    values = np.empty((len(layers) // bands, bands, math.ceil(height / every), math.ceil(width / every)), np.float32)
    with tifffile.TiffFile(path) as tiff:
        for layer, plane in zip(layers[::bands], values, strict=True):
            page: Any = tiff.pages[layer // bands]
            if every == 1 and page.shaped[4] == 1:
                page.asarray(out=plane)
                continue
            for segment, (band, _, top, left, _), _ in page.segments(buffersize=_STRIP_BYTES):
                kept = segment[0, -top % every : height - top : every, -left % every : width - left : every]
                rows, columns, samples = kept.shape
                corner = plane[band : band + samples, math.ceil(top / every) :, math.ceil(left / every) :]
                corner[:, :rows, :columns] = np.moveaxis(kept, 2, 0)
    return values


def _header_text(tiff: tifffile.TiffFile) -> str:
    return str(tiff.pages.first.tags.valueof(_HEADER_TAG, tiff.pages.first.description))


def _layer_shape(page: tifffile.TiffPage) -> tuple[int, ...] | None:
    return (page.samplesperpixel, page.imagelength, page.imagewidth) if page.imagedepth == 1 else None


def _is_whole(page: tifffile.TiffPage, file_size: int) -> bool:
    offsets, sizes = page.dataoffsets, page.databytecounts
    if not len(offsets) == len(sizes) == math.prod(page.chunked):
        return False
    if page.compression == tifffile.COMPRESSION.NONE and sum(sizes) < page.nbytes:
        return False
    return all(0 < offset < offset + size <= file_size for offset, size in zip(offsets, sizes, strict=True))
