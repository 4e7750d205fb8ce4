"""The frames of an input, each with its mask."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from texturegpu.errors import InputError, Remark
from texturegpu.io.formats import is_image, open_source
from texturegpu.io.masks import Mask
from texturegpu.io.options import ReadOptions
from texturegpu.io.plane import Plane
from texturegpu.io.signatures import stem_of
from texturegpu.io.source import Source
from texturegpu.io.volume import Volume
from .discovery import Input, comparable
from .identity import stamp_of


@dataclass(frozen=True)
class Frame:
    input: Input
    plane: Plane | Volume
    mask: Mask | None
    numbered: bool  # one of a video or a stack
    share: float  # of its input; 0 where the number of frames is not known
    stamp: str | None  # see `identity.stamp_of`

    @property
    def label(self) -> str:
        return f"{self.input.label}, frame {self.plane.index}" if self.numbered else self.input.label

    def remarks(self) -> list[Remark]:
        """What its user should know, from all that has been read."""
        return [*self.plane.remarks, *(self.mask.remarks() if self.mask else ())]


@dataclass(frozen=True)
class Reader:
    """How inputs are read."""

    options: ReadOptions
    mask: Path | None = None  # one file for all the inputs, or a folder with one for each
    _listings: dict[Path, dict[str, list[Path]]] = field(default_factory=dict, init=False)  # masks by folder and stem

    def check_mask(self) -> None:
        """A mask for all the inputs that cannot be opened is a wrong call, and no fault of each."""
        try:
            if self.mask and not self._has_mask_folder:
                open_source(self.mask).close()
        except InputError as error:
            raise ValueError(f"--mask {error}") from error

    def frames(self, item: Input, files: ExitStack) -> Iterator[Frame]:
        """The selected frames, which can be read until `files` is closed."""
        if item.fault:
            raise InputError(item.fault)
        mask = (
            self._find_mask(self.mask / item.relative, item.stem) if self.mask and self._has_mask_folder else self.mask
        )
        source = files.enter_context(item.open(replace(self.options, label=None)))
        masks, their_files = self._masks(mask, source, files) if mask else (itertools.repeat(None), [])
        known = not item.is_stream and source.files is not None and their_files is not None
        stamp = stamp_of([*(source.files or ()), *(their_files or ())], self.options) if known else None
        share = 1 / source.selected_count if source.selected_count else 0.0
        for plane in source:
            if self.options.volumes and plane.shape[0] == 1 and not source.has_depth:
                raise InputError("it has no slices, and a window of three sides, or --spacing, needs a volume")
            if (own := next(masks, False)) is False:
                raise InputError(f"its mask {mask} has fewer frames than it has")
            laid = (
                Mask(own, plane.shape, plane.georeference, self.options.label)
                if isinstance(own, Plane | Volume)
                else None
            )
            yield Frame(item, plane, laid, source.many_frames, share, stamp and f"{stamp} {plane.index}")
        if isinstance(masks, Generator) and next(masks, None):
            raise InputError(f"its mask {mask} has more frames than it has")

    @property
    def _has_mask_folder(self) -> bool:
        return bool(self.mask and self.mask.is_dir() and not is_image(self.mask))

    def _masks(
        self, path: Path, image: Source, files: ExitStack
    ) -> tuple[Iterator[Plane | Volume | None], list[Path] | None]:
        """A still mask serves every frame, and one of slices every channel; any other is matched frame by frame.

        Also gives the mask's files.
        """
        options = ReadOptions(as_mask=True, label=self.options.label, volumes=image.gives_volumes)
        source = files.enter_context(open_source(path, options))
        count = source.frame_count or sum(1 for _ in source)
        if count not in (1, image.frame_count) and (slices := image.slices_of_frames(count)):
            planes = list(source)
            return (planes[z] for z in slices), source.files
        if image.frame_count is not None and count not in (1, image.frame_count) and not image.is_cut_short:
            which = "fewer" if count < image.frame_count else "more"
            raise InputError(f"its mask {path} has {which} frames than it has: {count}, and not {image.frame_count}")
        frames = (
            slice(1) if count == 1 else slice(*(self.options.frames or slice(None)).indices(image.frame_count or count))
        )
        wanted = iter(files.enter_context(open_source(path, replace(options, frames=frames))))
        return itertools.cycle(wanted) if count == 1 else wanted, source.files

    def _find_mask(self, path: Path, stem: str) -> Path:
        """The file of this name, or else the one image that differs from it only in extension or letter case."""
        if path.is_file():
            return path
        if path.parent not in self._listings:
            self._listings[path.parent] = defaultdict(list)
            for each in sorted(path.parent.glob("*")):
                self._listings[path.parent][comparable(stem_of(each))].append(each)
        found = [each for each in self._listings[path.parent][comparable(stem)] if each.is_file() and is_image(each)]
        if len(found) > 1:
            raise InputError(f"its mask could be {' or '.join(map(str, found))}; name the right one {path.name}")
        if not found:
            raise InputError(f"it has no mask: there is no {path}, with this or another extension")
        return found[0]
