"""What every reader gives: a `Source` of frames, each a `Plane` that is decoded when it is asked for."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np

from texturegpu.errors import wrong_argument
from texturegpu.io.faults import Unreadable, reading
from texturegpu.io.file import InputFile
from texturegpu.io.georeference import Georeference
from texturegpu.io.layouts import Layout
from texturegpu.luma import Luma, luma_weights

Region = tuple[np.ndarray, np.ndarray | None]  # pixels, and which are valid; None where all are


@dataclass(frozen=True)
class ReadOptions:
    """What to take from a file."""

    band: int | None = None  # counted from 1
    raw: Layout | None = None  # of files that have no header
    luma: str = "bt601"  # the weights of red, green and blue
    frames: slice | None = None

    def __post_init__(self) -> None:
        luma_weights(self.luma)
        if self.band is not None and not (_is_whole(self.band) and self.band >= 1):
            raise wrong_argument("band", self.band, "give a whole number; bands are counted from 1")
        if self.frames is not None and not _is_forward_slice(self.frames):
            raise wrong_argument("frames", self.frames, "give a slice of whole numbers, with a step from 1 up")


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_forward_slice(frames: object) -> bool:
    return (
        isinstance(frames, slice)
        and all(each is None or _is_whole(each) for each in (frames.start, frames.stop, frames.step))
        and (frames.step is None or frames.step > 0)
    )


class Plane(ABC):
    """One frame. Any thread can read it, for as long as its `Source` is open."""

    index: int  # the frame's number in its file
    shape: tuple[int, int]
    dtype: np.dtype
    full_scale: int | None = None
    georeference: Georeference | None = None

    @property
    def block_shape(self) -> tuple[int, int]:
        """The least that `read_region` decodes. It is `shape` where the whole plane is decoded, and then kept."""
        return self.shape

    @abstractmethod
    def read_region(self, rows: slice, columns: slice) -> Region:
        """The pixels [rows, columns], which must not be changed, and which of them are valid."""

    def read(self) -> Luma:
        """The whole plane."""
        return Luma(*self.read_region(slice(None), slice(None)), self.full_scale, self.georeference)


class Source(ABC):
    """An open file. Iterate over it once, for the planes that `ReadOptions.frames` selects.

    A file that breaks off gives its whole frames, and then an `InputError`.
    """

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file, self.options, self.name = file, options, file.name
        self._count: int | None = 1  # of whole frames
        self._break: Unreadable | None = None  # what follows the whole frames, if not the file's proper end
        self._open()

    @abstractmethod
    def _open(self) -> None:
        """Read the header, and set `_count` and `_break`."""

    @abstractmethod
    def _planes(self, wanted: range) -> Iterator[Plane]:
        """The frames of these numbers."""

    @property
    def frame_count(self) -> int | None:
        """The whole frames in the file; None where only reading it can tell."""
        return self._count

    @property
    def many_frames(self) -> bool:
        """Whether this is a video or a stack, whose outputs are numbered."""
        return self.frame_count != 1 or self._break is not None

    @property
    def selected_count(self) -> int | None:
        """How many planes iteration gives, if that is known."""
        return None if self.frame_count is None else len(self._wanted())

    def _wanted(self) -> range:
        frames = self.options.frames or slice(None)
        if self.frame_count is None and min(frames.start or 0, frames.stop or 0) < 0:
            raise Unreadable("its length is not known in advance, so frames cannot be counted from its end")
        return range(sys.maxsize if self.frame_count is None else self.frame_count)[frames]

    def __iter__(self) -> Iterator[Plane]:
        planes = self._checked_planes()
        while True:
            with reading(self.name):  # left before each yield, as the caller's own faults are not the file's
                plane = next(planes, None)
            if plane is None:
                return
            yield plane

    def _checked_planes(self) -> Iterator[Plane]:
        frames, plane = self.options.frames or slice(None), None
        if wanted := self._wanted():
            for plane in self._planes(wanted):
                yield plane
        if self._break and (frames.stop is None or not 0 <= frames.stop <= (self.frame_count or 0)):
            raise self._break
        if plane is None and (self.frame_count == 0 or 0 in wanted):
            raise Unreadable("it holds no frames")
        if plane is None:
            text = ":".join("" if each is None else str(each) for each in (frames.start, frames.stop))
            held = "frames" if self.frame_count is None else f"{self.frame_count} frame(s)"
            raise Unreadable(f"frames {text} select none of its {held}, which are counted from 0")

    def close(self) -> None:
        self.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
