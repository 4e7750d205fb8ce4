"""What every reader gives: a `Source` of frames, each a `Plane` that is decoded when it is asked for."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from .faults import Unreadable, reading
from .file import InputFile
from .options import ReadOptions
from .plane import Plane
from .raster import StoredFrame
from .signatures import sidecars_of


class Source(ABC):
    """An open file. Iterate over it once, for the planes that `ReadOptions.frames` selects.

    A file that breaks off gives its whole frames, and then an `InputError`.
    """

    def __init__(self, file: InputFile, path: str, driver: str | None, options: ReadOptions) -> None:
        self.file, self.path, self.options, self.name = file, Path(path), options, file.name if file.is_pipe else path
        self._driver, self._sidecars = driver, sidecars_of(self.path) if driver else []
        self.files: list[Path] | None = [self.path, *self._sidecars]  # all that the frames depend on, if that is known
        self.frame_count: int | None = 1  # of whole frames; None where only reading the file can tell
        self._break: Unreadable | None = None  # what follows the whole frames, if not the file's proper end
        self._open()

    @abstractmethod
    def _open(self) -> None:
        """Read the header, and set `frame_count` and `_break`."""

    def _frame(self, index: int) -> StoredFrame:
        """A reader that can go straight to any frame defines this; any other, `_frames`."""
        raise NotImplementedError

    def _frames(self, wanted: range) -> Iterator[StoredFrame]:
        return map(self._frame, wanted)

    @property
    def many_frames(self) -> bool:
        """Whether this is a video or a stack, whose outputs are numbered."""
        return self.frame_count != 1 or self._break is not None

    @property
    def is_cut_short(self) -> bool:
        return self._break is not None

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
            for index, frame in zip(wanted, self._frames(wanted), strict=False):
                yield (plane := Plane(self.name, index, self._as_gdal_sees(frame), self.options))
        if self._break and (frames.stop is None or not 0 <= frames.stop <= (self.frame_count or 0)):
            raise self._break
        if plane is None and (self.frame_count == 0 or 0 in wanted):
            raise Unreadable("it holds no frames")
        if plane is None:
            text = ":".join("" if each is None else str(each) for each in (frames.start, frames.stop))
            held = "frames" if self.frame_count is None else f"{self.frame_count} frame(s)"
            raise Unreadable(f"frames {text} select none of its {held}, which are counted from 0")

    def _as_gdal_sees(self, frame: StoredFrame) -> StoredFrame:
        """A frame that is geospatial, by its own tags or by its sidecars, means what GDAL says that it means."""
        if not (self._driver and frame.gdal and (frame.gdal.is_geospatial or self._sidecars)):
            return frame
        from .gdal.frames import reconciled

        return reconciled(frame, self.path, self._driver)

    def close(self) -> None:
        self.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
