"""What every reader gives: a `Source` of frames, each a `Plane` or a `Volume` that is decoded when it is asked for."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from texturegpu.errors import Remark
from .faults import Unreadable, reading
from .file import InputFile
from .options import ReadOptions
from .plane import Plane
from .raster import StoredFrame
from .regridding import Resampled
from .signatures import sidecars_of
from .stack import Stack, in_order
from .volume import Volume

NO_TIMES = "its frames have no times, or none that only rise; choose them by their numbers"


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
        self.stack: Stack | None = None  # how its planes make volumes, where the file says so
        self._time_points: np.ndarray | None = None  # the planes of each frame, where frames are a stack's time points
        self.layer_count = 1  # of segments that overlap
        self.renumbers_labels = False  # since those layers repeat their values
        self._finding = threading.Lock()  # the slices of a volume are looked up by whichever thread reads them
        self._open()
        self._take_time_points()

    @abstractmethod
    def _open(self) -> None:
        """Read the header, and set `frame_count` and `_break`."""

    def _frame(self, index: int) -> StoredFrame:
        """A reader that can go straight to any frame defines this; any other, `_frames`."""
        raise NotImplementedError

    def _frames(self, wanted: range) -> Iterator[StoredFrame]:
        return map(self._frame, wanted)

    def select_times(self, start: float | None, stop: float | None, step: int | None = None) -> None:
        """Before iterating: take the frames with start ≤ time < stop. `options.frames` then holds their numbers."""
        raise Unreadable(NO_TIMES)

    def _take_time_points(self) -> None:
        """Make the frames those of one channel of the stack, if the file or the options call for that."""
        options, stack = self.options, self.stack
        if not (options.volumes or (stack and (stack.format != "tif" or options.band is not None))):
            return
        if self._break:
            raise self._break
        if self.frame_count is None:
            raise Unreadable("its frames come only in order, so they make no volume; convert it to TIFF or .npy")
        self.stack = stack = stack or Stack(in_order(1, self.frame_count))
        if options.as_mask and options.volumes and not (options.band or self.has_depth):
            # Tools tag the pages of a plain stack of labels as channels.
            self.stack = stack = replace(stack, pages=stack.pages.swapaxes(1, 2), names=())
        try:
            stack.placement.check()
        except ValueError as error:
            raise Unreadable(str(error)) from None
        self._time_points = stack.channel(options.band)
        if len(self._time_points) == 1 and options.frames not in (None, slice(1), slice(0, 1)):
            said = Remark("it is one volume, and frames (--frames) selects among volumes, not slices", "warning")
            self.stack = replace(stack, remarks=(*stack.remarks, said))
        self.frame_count = len(self._time_points)
        self.options = replace(options, band=None) if stack.has_channel(options.band) else options

    def _time_point(self, index: int) -> Plane | Volume:
        assert self.stack and self._time_points is not None
        pages = self._time_points[index].tolist()

        def slice_at(z: int, as_mask: bool) -> Plane:
            with self._finding:
                frame = self._as_gdal_sees(next(self._frames(range(pages[z], pages[z] + 1))))
            return Plane(self.name, index, frame, replace(self.options, as_mask=as_mask))

        if not self.gives_volumes:
            return slice_at(0, self.options.as_mask)
        volume = Volume(index, slice_at, self.stack, self.options.as_mask)
        return Resampled(volume, self.options.spacing, self.options.valid_range) if self.options.spacing else volume

    def _planes(self, wanted: range) -> Iterator[Plane | Volume]:
        if self._time_points is not None:
            return map(self._time_point, wanted)
        frames = zip(wanted, self._frames(wanted), strict=False)
        return (Plane(self.name, index, self._as_gdal_sees(frame), self.options) for index, frame in frames)

    @property
    def has_depth(self) -> bool:
        """Whether it is a stack with more than one slice, or in a format of volumes."""
        return self.stack is not None and (self.stack.pages.shape[2] > 1 or self.stack.format != "tif")

    def count_bands(self) -> int:
        """The channels of a stack, or else the samples of a pixel. This uses up the iteration."""
        channels = self.stack.pages.shape[1] if self.stack else 1
        return channels if channels > 1 else next(iter(self)).conversion.band_count

    @property
    def gives_volumes(self) -> bool:
        return self._time_points is not None and (self.has_depth or self.options.volumes)

    def slices_of_frames(self, depth: int) -> list[int] | None:
        """The slice that each selected frame lies in, where those are the pages of a stack of this depth."""
        if self._time_points is not None or not self.stack or self.stack.pages.shape[2] != depth:
            return None
        slices = (np.argsort(self.stack.pages, axis=None) % depth).tolist()
        return [slices[index] for index in self._wanted()] if len(slices) == self.frame_count else None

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

    def __iter__(self) -> Iterator[Plane | Volume]:
        planes = self._checked_planes()
        while True:
            with reading(self.name):  # left before each yield, as the caller's own faults are not the file's
                plane = next(planes, None)
            if plane is None:
                return
            yield plane

    def _checked_planes(self) -> Iterator[Plane | Volume]:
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
