"""Maps as a TIFF: a page for each plane of a batch, a sample plane for each band, and the header as description."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from texturegpu.io.faults import Unreadable, reading
from .geotags import extra_tags
from .header import Header, is_header
from .raw import STORED_TYPE, RawWriter

SIGNATURES = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")
COMPRESSIONS = {"deflate": tifffile.COMPRESSION.ADOBE_DEFLATE, "zstd": tifffile.COMPRESSION.ZSTD}
MAX_BANDS = 65535
_STRIP_BYTES = 2**18
_CLASSIC_BYTES = 2**32 - 2**26  # what 32-bit offsets reach, less room for tables and for data that compression grows
_BATCH_STRIPS = 64  # compressed, or decoded, at a time


def start(file: BinaryIO, header: Header, compress: str | None) -> "RawWriter | CompressingWriter":
    """Write all but the values, and return the writer of those."""
    bands, height, width = header.shape[-3:]
    strip_rows = min(max(_STRIP_BYTES // (STORED_TYPE.itemsize * width), 1), height)
    description, tags = header.to_json(), extra_tags(header)
    page_overhead = 1024 + 128 * bands + 8 * sum(count for _, kind, count, _, _ in tags if kind != "s")
    bigtiff = header.nbytes + len(description) + header.plane_count * page_overhead > _CLASSIC_BYTES
    strip_count = header.plane_count * bands * math.ceil(height / strip_rows)
    with tifffile.TiffWriter(file, bigtiff=bigtiff, byteorder="<") as tiff:
        place = tiff.write(
            iter([b""] * strip_count) if compress else None,
            shape=(header.plane_count, bands, height, width) if bands > 1 else (header.plane_count, height, width),
            dtype=STORED_TYPE,
            photometric="minisblack",
            planarconfig="separate" if bands > 1 else None,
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


class CompressingWriter:
    """Appends strips as their rows arrive, and at the end fills in the tables that locate them.

    tifffile takes strips only band by band, whereas a stream brings a few rows of every band at a time.
    """

    def __init__(self, file: BinaryIO, header: Header, strip_rows: int, encode: Any) -> None:
        self._file, self._strip_rows, self._encode = file, strip_rows, encode
        self._plane_count = header.plane_count
        self._height, self._width = header.shape[-2:]
        self._rows_seen = 0
        self._waiting: list[np.ndarray] = []  # rows that do not yet fill a strip
        self._places: list[tuple[int, int]] = []  # (offset, bytes), by strip and then layer

    def write(self, layers: np.ndarray, top: int, left: int) -> None:
        """`layers` is (planes · bands, rows, columns), and holds the next whole rows."""
        if (top, layers.shape[2]) != (self._rows_seen, self._width):
            raise ValueError("compressed maps must be written in whole rows, from the top down")
        strips: list[np.ndarray] = []
        while layers.shape[1]:
            room = self._strip_rows - self._rows_seen % self._strip_rows
            rows, layers = layers[:, :room], layers[:, room:]
            self._rows_seen += rows.shape[1]
            if rows.shape[1] == room or self._rows_seen == self._height:
                strips += list(np.concatenate([*self._waiting, rows], axis=1) if self._waiting else rows)
                self._waiting = []
            else:
                self._waiting.append(rows.copy())
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            for first in range(0, len(strips), _BATCH_STRIPS):
                for data in pool.map(self._compress, strips[first : first + _BATCH_STRIPS]):
                    self._places.append((self._file.seek(0, os.SEEK_END), self._file.write(data)))

    def _compress(self, strip: np.ndarray) -> bytes:
        return self._encode(np.ascontiguousarray(strip, STORED_TYPE))

    def finish(self) -> None:
        strips = math.ceil(self._height / self._strip_rows)
        tables = np.reshape(self._places, (strips, -1, 2)).swapaxes(0, 1).reshape(self._plane_count, -1, 2)
        self._file.seek(0)
        with tifffile.TiffFile(self._file) as tiff:
            for page, table in zip(tiff.pages, tables, strict=True):
                for name, column in zip(("StripOffsets", "StripByteCounts"), table.T, strict=True):
                    page.aspage().tags[name].overwrite(column.tolist(), dtype="Q" if tiff.is_bigtiff else "I")


def is_own(path: Path) -> bool:
    with reading(str(path)), tifffile.TiffFile(path) as tiff:  # any input is asked this, so keep tifffile quiet
        return is_header(tiff.pages.first.description)


def read_header(path: Path) -> Header:
    with tifffile.TiffFile(path) as tiff:
        first = tiff.pages.first
        if not is_header(first.description):
            raise Unreadable("it is a TIFF, but holds no maps that texturegpu stored")
        header = Header.from_json(first.description)
        pages = _pages(tiff, header)
        for page in pages:
            if page.dtype != np.float32 or _layer_shape(page) != header.shape[-3:]:
                found = f"{page.dtype} of shape {page.shape}"
                raise Unreadable(f"its metadata is damaged: it describes maps of shape {header.shape}, not {found}")
        whole = len(pages) == header.plane_count > 0 and all(_is_whole(page, tiff.filehandle.size) for page in pages)
    return replace(header, whole=whole)


def read_values(path: Path, header: Header, every: int) -> np.ndarray:
    """Every `every`-th row and column of each band, as (planes, bands, rows, columns)."""
    bands, height, width = header.shape[-3:]
    values = np.empty((header.plane_count, bands, math.ceil(height / every), math.ceil(width / every)), np.float32)
    with tifffile.TiffFile(path) as tiff:
        for page, plane in zip(_pages(tiff, header), values, strict=True):
            if every == 1 and page.shaped[4] == 1:
                page.asarray(out=plane)
                continue
            for segment, (band, _, top, left, _), _ in page.segments(buffersize=_STRIP_BYTES):
                kept = segment[0, -top % every : height - top : every, -left % every : width - left : every]
                rows, columns, samples = kept.shape
                corner = plane[band : band + samples, math.ceil(top / every) :, math.ceil(left / every) :]
                corner[:, :rows, :columns] = np.moveaxis(kept, 2, 0)
    return values


def _pages(tiff: tifffile.TiffFile, header: Header) -> list[Any]:
    """Those that hold the planes. A GIS can have added overviews after them."""
    return [page for page, _ in zip(tiff.pages, range(header.plane_count), strict=False)]


def _layer_shape(page: tifffile.TiffPage) -> tuple[int, ...] | None:
    return (page.samplesperpixel, page.imagelength, page.imagewidth) if page.imagedepth == 1 else None


def _is_whole(page: tifffile.TiffPage, file_size: int) -> bool:
    offsets, sizes = page.dataoffsets, page.databytecounts
    if not len(offsets) == len(sizes) == math.prod(page.chunked):
        return False
    if page.compression == tifffile.COMPRESSION.NONE and sum(sizes) < page.nbytes:
        return False
    return all(0 < offset < offset + size <= file_size for offset, size in zip(offsets, sizes, strict=True))
