"""What every reader gives: a `Source` of frames, each a `Plane` that is decoded when it is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from texturegpu.io.georeference import Georeference
from texturegpu.io.layouts import Layout
from texturegpu.luma import Luma

Region = tuple[np.ndarray, np.ndarray | None]  # pixels, and which are valid; None where all are


@dataclass(frozen=True)
class ReadOptions:
    """What to take from a file."""

    band: int | None = None  # counted from 1
    raw: Layout | None = None  # of files that have no header
    luma: str = "bt601"  # the weights of red, green and blue
    frames: slice | None = None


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
    """An open file. Iterate over it once, for the planes that `ReadOptions.frames` selects."""

    name: str
    frame_count: int | None  # in the whole file; None where only reading it can tell
    many_frames: bool  # a video or a stack, whose outputs are numbered

    @property
    def selected_count(self) -> int | None:
        """How many planes iteration gives, if that is known."""

    @abstractmethod
    def __iter__(self) -> Iterator[Plane]: ...

    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
