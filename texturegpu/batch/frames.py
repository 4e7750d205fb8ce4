"""The frames of an input, each with its mask."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from texturegpu.errors import InputError
from texturegpu.io.formats import is_image, open_source
from texturegpu.io.options import ReadOptions
from texturegpu.io.plane import Plane
from texturegpu.luma import Luma
from .discovery import Input, comparable
from .identity import stamp_of
from .streaming import masked


@dataclass(frozen=True)
class Frame:
    input: Input
    plane: Plane
    mask: Plane | None
    numbered: bool  # one of a video or a stack
    share: float  # of its input; 0 where the number of frames is not known
    stamp: str | None  # see `identity.stamp_of`

    @property
    def label(self) -> str:
        return f"{self.input.label}, frame {self.plane.index}" if self.numbered else self.input.label

    def read(self) -> Luma:
        """The whole plane, under its mask."""
        luma = self.plane.read()
        if self.mask is None:
            return luma
        _, valid = masked(luma.pixels, luma.valid, self.mask.read_patch(slice(None), slice(None)))
        return replace(luma, valid=valid)


@dataclass(frozen=True)
class Reader:
    """How inputs are read."""

    options: ReadOptions
    mask: Path | None = None  # one file for all the inputs, or a folder with one for each
    _listings: dict[Path, dict[str, list[Path]]] = field(default_factory=dict, init=False)  # masks by folder and stem

    def check_mask(self) -> None:
        """A mask for all the inputs that cannot be opened is a wrong call, and no fault of each."""
        try:
            if self.mask and not self.mask.is_dir():
                open_source(self.mask).close()
        except InputError as error:
            raise ValueError(f"--mask {error}") from error

    def frames(self, item: Input, files: ExitStack) -> Iterator[Frame]:
        """The selected frames, which can be read until `files` is closed."""
        if item.fault:
            raise InputError(item.fault)
        mask = self._find_mask(self.mask / item.relative) if self.mask and self.mask.is_dir() else self.mask
        stamp = None if item.is_stream else stamp_of([item.path, mask] if mask else [item.path], self.options)
        source = files.enter_context(open_source(item.path, self.options))
        share = 1 / source.selected_count if source.selected_count else 0.0
        for plane, mask_plane in zip(source, self._masks(mask, files), strict=False):
            yield Frame(item, plane, mask_plane, source.many_frames, share, stamp and f"{stamp} {plane.index}")

    def _masks(self, path: Path | None, files: ExitStack) -> Iterator[Plane | None]:
        """A still mask serves every frame; a mask with many frames is matched frame by frame."""
        if path is None:
            yield from itertools.repeat(None)
        else:
            source = files.enter_context(open_source(path))
            if source.many_frames and source.frame_count != 1:
                yield from files.enter_context(open_source(path, ReadOptions(frames=self.options.frames)))
            else:
                yield from itertools.cycle(source)
            raise InputError(f"its mask {path} has fewer frames than it has")

    def _find_mask(self, path: Path) -> Path:
        """The file of this name, or else the one image that differs from it only in extension or letter case."""
        if path.is_file():
            return path
        if path.parent not in self._listings:
            self._listings[path.parent] = defaultdict(list)
            for each in sorted(path.parent.glob("*")):
                self._listings[path.parent][comparable(each.stem)].append(each)
        found = [
            each for each in self._listings[path.parent][comparable(path.stem)] if each.is_file() and is_image(each)
        ]
        if len(found) > 1:
            raise InputError(f"its mask could be {' or '.join(map(str, found))}; name the right one {path.name}")
        if not found:
            raise InputError(f"it has no mask: there is no {path}, with this or another extension")
        return found[0]
