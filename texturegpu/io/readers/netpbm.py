"""PBM, PGM, PPM, PAM and PFM, plain or binary. They are parsed here, since Pillow rescales them to 255 or 65535."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np

from texturegpu.io.channels import Channels, Model
from texturegpu.io.faults import Unreadable
from texturegpu.io.limits import MAX_HEADER_BYTES, MAX_PIXELS, check_claim, check_decodable, check_shape
from texturegpu.io.raster import BOTTOM_UP, UPRIGHT, DecodedRaster, Raster, StoredFrame, StridedRaster
from texturegpu.io.source import Source

_COMMENT = rb"#[^\r\n]*+"
_GAP = rb"(?:\s|" + _COMMENT + rb")*+"
_SIZE = _GAP + rb"(?P<width>\d{1,18}+)(?!\d)" + _GAP + rb"(?P<height>\d{1,18}+)"
_LAST = rb"(?:" + _COMMENT + rb")?\s"  # exactly one white character comes before the samples
_HEADERS = [
    re.compile(rb"\s*+P(?P<kind>[14])" + _SIZE + _LAST),
    re.compile(rb"\s*+P(?P<kind>[2356])" + _SIZE + rb"(?!\d)" + _GAP + rb"(?P<maxval>\d{1,18})" + _LAST),
    re.compile(rb"\s*+P(?P<kind>[fF])" + _SIZE + rb"\s++(?P<scale>[-+.\deE]{1,40})\s"),
    re.compile(rb"\s*+P(?P<kind>7)\s(?P<lines>.*?)^ENDHDR\r?\n", re.DOTALL | re.MULTILINE),
]
_TEXT_KINDS, _BIT_KINDS, _COLOUR_KINDS, _FLOAT_KINDS = "123", "14", "36F", "fF"


@dataclass(frozen=True)
class _Header:
    kind: str  # what follows the P
    shape: tuple[int, int]
    channels: Channels
    dtype: np.dtype
    maxval: int
    start: int  # of the samples

    @property
    def row_bytes(self) -> int:
        """In a text file, the least that a row can take."""
        samples = self.shape[1] * self.channels.count
        if self.kind in _TEXT_KINDS:
            return samples
        return -(-samples // 8) if self.kind in _BIT_KINDS else samples * self.dtype.itemsize


class NetpbmSource(Source):
    def _open(self) -> None:
        self._headers = [self._header_at(0)]
        while self._headers[-1].kind not in _TEXT_KINDS:  # binary images can follow one another
            end = self._headers[-1].start + self._headers[-1].shape[0] * self._headers[-1].row_bytes
            if not re.match(rb"\s*P([1-7fF]|\Z)", self.file.read(end, 16)):
                break
            try:
                self._headers.append(self._header_at(end))
            except Unreadable as fault:
                self._break = Unreadable(f"frame {len(self._headers)}: {fault}")
                break
        self.frame_count = len(self._headers)

    def _header_at(self, offset: int) -> _Header:
        head = self.file.read(offset, MAX_HEADER_BYTES)
        found = next(filter(None, (pattern.match(head) for pattern in _HEADERS)), None)
        if found is None:
            raise Unreadable("its Netpbm header is damaged or truncated")
        header = _parse(found, offset + found.end())
        check_claim(*header.shape, header.shape[0] * header.row_bytes, self.file.size - header.start)
        return header

    def _frame(self, index: int) -> StoredFrame:
        header, raster = self._headers[index], self._raster(self._headers[index])
        return StoredFrame(raster, header.channels, BOTTOM_UP if header.kind in _FLOAT_KINDS else UPRIGHT)

    def _raster(self, header: _Header) -> Raster:
        if header.kind in _TEXT_KINDS + _BIT_KINDS:
            decode = self._read_text if header.kind in _TEXT_KINDS else self._read_bits
            return DecodedRaster(header.shape, header.dtype, partial(decode, header))
        size = header.dtype.itemsize
        strides = (header.row_bytes, header.channels.count * size, size)
        most = None if header.kind in _FLOAT_KINDS else header.maxval
        return StridedRaster(self.file, header.start, header.shape, header.dtype, strides, most)

    def _read_bits(self, header: _Header) -> np.ndarray:
        height, width = header.shape
        check_decodable(height, width, 2 * height * width)
        packed = np.frombuffer(self.file.read(header.start, height * header.row_bytes), np.uint8)
        return np.unpackbits(packed.reshape(height, -1), axis=1, count=width)

    def _read_text(self, header: _Header) -> np.ndarray:
        count = header.shape[0] * header.row_bytes
        check_decodable(*header.shape, 3 * self.file.size + 8 * count)
        text = re.sub(_COMMENT, b"", self.file.read(header.start))
        if junk := re.search(rb"[^\d\s]", text):
            text = text[: junk.start()]
        samples: np.ndarray
        if header.kind in _BIT_KINDS:  # its digits need no space between them
            samples = np.frombuffer(text.translate(None, b" \t\n\r\v\f"), np.uint8)[:count] - ord("0")
        else:
            samples = np.fromstring(text.strip(), np.float64, sep=" ")[:count]
        if len(samples) < count:
            raise Unreadable(f"it is truncated or damaged: it holds {len(samples):,} of {count:,} samples")
        if samples.max() > header.maxval:
            raise Unreadable(f"it holds the sample {samples.max():.0f}, above its declared maximum of {header.maxval}")
        return samples.astype(header.dtype)


def _parse(found: re.Match[bytes], start: int) -> _Header:
    fields, kind = found.groupdict(), found["kind"].decode()
    if kind == "7":
        lines = re.findall(rb"^[ \t]*(WIDTH|HEIGHT|DEPTH|MAXVAL)[ \t]+(\d{1,18})\b", fields["lines"], re.MULTILINE)
        fields |= {name.decode().lower(): value for name, value in lines}
        if not fields.keys() >= {"width", "height", "depth", "maxval"}:
            raise Unreadable("its PAM header lacks WIDTH, HEIGHT, DEPTH or MAXVAL")
    shape, maxval = (int(fields["height"]), int(fields["width"])), int(fields.get("maxval", 1))
    count = int(fields.get("depth", 3 if kind in _COLOUR_KINDS else 1))
    check_shape(*shape, MAX_PIXELS)
    if not (0 < maxval < 2**16 and count > 0):
        raise Unreadable(f"maxval {maxval} with {count} channel(s) is not allowed: maxval runs from 1 to 65535")
    if kind in _FLOAT_KINDS:
        dtype = np.dtype("<f4" if fields["scale"].startswith(b"-") else ">f4")
        return _Header(kind, shape, Channels.usual(count), dtype, maxval, start)
    channels = _channels(kind, count, maxval + 1 if maxval < 2**16 - 1 else None, fields.get("lines", b""))
    return _Header(kind, shape, channels, np.dtype("u1" if maxval < 256 else ">u2"), maxval, start)


def _channels(kind: str, count: int, full_scale: int | None, pam_lines: bytes) -> Channels:
    if kind in _BIT_KINDS:
        return Channels(Model.INK, full_scale=full_scale)
    if kind != "7":
        return Channels.usual(count, full_scale)
    found = re.search(rb"^[ \t]*TUPLTYPE[ \t]+(\w+)", pam_lines, re.MULTILINE)
    tuple_type = found[1] if found else b""
    model = {b"RGB": Model.RGB, b"CMYK": Model.CMYK}.get(tuple_type.removesuffix(b"_ALPHA"), Model.GRAY)
    return Channels(model, count, count - 1 if tuple_type.endswith(b"_ALPHA") else None, full_scale)
