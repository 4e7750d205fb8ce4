"""How the samples of one uncompressed video frame lie in a file."""

import re
from dataclasses import dataclass

import numpy as np

from texturegpu.errors import WrongArgument

# sampling: how many luma (columns, rows) share one pair of chroma samples
_CHROMA = {"410": (4, 4), "411": (4, 1), "420": (2, 2), "422": (2, 1), "440": (1, 2), "444": (1, 1)}
_SAMPLING_OF_NV = {"12": "420", "21": "420", "16": "422", "61": "422", "24": "444", "42": "444"}
_SAMPLING_OF_P = {"0": "420", "2": "422", "4": "444"}
_ALIASES = {"i420": "yuv420p", "iyuv": "yuv420p", "yv12": "yuv420p", "y8": "gray", "y800": "gray"}
_PACKED = {"yuyv422": 0, "yvyu422": 0, "uyvy422": 1}  # where the first Y is
_DEPTH = r"(?:8|(?P<depth>9|1[0-6])(?P<order>le|be)?)?"
_ALLOWED = (
    "give WIDTHxHEIGHT:FORMAT, such as 3840x2160:yuv420p10le; the formats are yuv420p, yuv422p, yuv444p and gray, "
    "each also with 9 to 16 bits (yuv420p10le, gray16be), and nv12, nv21, nv16, nv24, p010, p012, p016, p210, p410, "
    "uyvy422, yuyv422"
)


@dataclass(frozen=True)
class Layout:
    """A frame that starts with its Y plane, or whose Y alternates with chroma."""

    width: int
    height: int
    sampling: str | None = None  # of the chroma; None where there is none
    depth: int = 8
    alpha: bool = False  # a last plane, of the Y plane's size
    big_endian: bool = False
    high_bits: bool = False  # a sample lies at the top of its 16 bits, as in P010
    packed_at: int | None = None  # the first Y, where every other byte is one, as in UYVY

    @property
    def stored_type(self) -> np.dtype:
        return np.dtype("u1" if self.depth == 8 else ">u2" if self.big_endian else "<u2")

    @property
    def luma_strides(self) -> tuple[int, int]:
        """The bytes from one row of Y to the next, and from one column. A packed row holds whole pairs of pixels."""
        size = self.stored_type.itemsize
        return (self.width * size, size) if self.packed_at is None else (4 * -(-self.width // 2), 2)

    @property
    def luma_bytes(self) -> int:
        """With any chroma that lies among it."""
        return self.height * self.luma_strides[0]

    @property
    def chroma_bytes(self) -> int:
        if self.sampling is None or self.packed_at is not None:
            return 0
        across, down = _CHROMA[self.sampling]
        return 2 * -(-self.width // across) * -(-self.height // down) * self.stored_type.itemsize

    @property
    def frame_bytes(self) -> int:
        return self.luma_bytes * (1 + self.alpha) + self.chroma_bytes


def parse_raw(text: str) -> Layout:
    """The layout that text such as "3840x2160:yuv420p10le" describes. The format names are FFmpeg's."""
    pattern = r"([0-9]{1,9})[x×]([0-9]{1,9}):(\w+)"
    if isinstance(text, str) and (parts := re.fullmatch(pattern, text.strip().lower())):
        width, height, name = int(parts[1]), int(parts[2]), _ALIASES.get(parts[3], parts[3])
        if width and height and (layout := _named_layout(width, height, name)):
            return layout
    raise WrongArgument("raw", text, _ALLOWED)


def _named_layout(width: int, height: int, name: str) -> Layout | None:
    planar = rf"(?:gr[ae]y|(?:yuv(?:j|(?P<alpha>a))?)?(?P<sampling>{'|'.join(_CHROMA)})p){_DEPTH}"
    if found := re.fullmatch(planar, name):
        depth = int(found["depth"] or 8)
        return Layout(width, height, found["sampling"], depth, bool(found["alpha"]), found["order"] == "be")
    if name in _PACKED:
        return Layout(width, height, "422", packed_at=_PACKED[name])
    if found := re.fullmatch(rf"nv({'|'.join(_SAMPLING_OF_NV)})", name):
        return Layout(width, height, _SAMPLING_OF_NV[found[1]])
    if found := re.fullmatch(r"p([024])(10|12|16)(le|be)?", name):
        sampling, depth = _SAMPLING_OF_P[found[1]], int(found[2])
        return Layout(width, height, sampling, depth, big_endian=found[3] == "be", high_bits=True)
    return None
