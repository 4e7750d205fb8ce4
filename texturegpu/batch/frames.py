"""The frames of an input, each with its mask and its regions."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from texturegpu.errors import InputError, Remark
from texturegpu.io.formats import is_image, open_source
from texturegpu.io.layers import Layers
from texturegpu.io.masks import Labels, Mask
from texturegpu.io.options import ReadOptions
from texturegpu.io.plane import Plane
from texturegpu.io.polygons import Polygons
from texturegpu.io.signatures import stem_of
from texturegpu.io.source import Source
from texturegpu.io.vectors import files_of, is_polygons, read_polygons
from texturegpu.io.volume import Volume
from .discovery import Case, Input, comparable
from .identity import stamp_of

Band = int | str | None
EVERY_BAND = "all"
_Lay = Callable[[Plane | Volume | None], Any]  # takes each frame in turn, and gives what lies on it; then takes None


@dataclass(frozen=True)
class Frame:
    input: Input
    plane: Plane | Volume
    mask: Mask | Polygons | None
    numbered: bool  # one of a video or a stack
    share: float  # of its input; 0 where the number of frames is not known
    stamp: str | None  # see `identity.stamp_of`
    regions: Layers | Polygons | None = None
    band: Band = None  # that was asked for
    is_among_bands: bool = False

    @property
    def label(self) -> str:
        return (
            self.input.label
            + f", frame {self.plane.index}" * self.numbered
            + f", band {self.band}" * self.is_among_bands
        )

    def remarks(self) -> list[Remark]:
        """What its user should know, from all that has been read."""
        return [*self.plane.remarks, *(each for laid in (self.mask, self.regions) if laid for each in laid.remarks())]


@dataclass(frozen=True)
class Reader:
    """How inputs are read."""

    options: ReadOptions
    mask: Path | None = None  # one file for all the inputs, or a folder with one for each
    bands: tuple[Band, ...] = ()  # for `by_band`, in place of the options' one
    labels: Path | None = None  # as `mask`
    label: int | None = None  # the one to keep of the labels; that of the mask is among the options
    label_field: str | None = None
    pages_are_slices: bool = False  # under labels, where a file does not say what they are
    # Masks and labels by folder and stem. The copies of a Reader share it.
    _listings: dict[Path, dict[str, list[Path]]] = field(default_factory=dict, compare=False)

    @property
    def paths(self) -> list[Path]:
        """Of the masks and labels."""
        return [path for path in (self.mask, self.labels) if path]

    def check_masks(self) -> None:
        """A mask or labels for all the inputs that cannot be opened is a wrong call, and no fault of each."""
        for flag, path, name in ("--mask", self.mask, None), ("--labels", self.labels, self.label_field):
            try:
                if path and is_polygons(path):
                    read_polygons(path, name)
                elif path and not _is_folder(path):
                    _refuse_field(path, name)
                    open_source(path).close()
            except InputError as error:
                raise ValueError(f"{flag} {error}") from error

    def by_band(self, item: Input) -> list["Reader"]:
        """A reader for each band that is asked for. It leaves any fault to their `frames`."""
        bands = self.bands
        if item.fault or item.is_stream or not bands:
            return [self]
        if bands == (EVERY_BAND,):
            bands = (1,)
            with suppress(InputError), item.open(replace(self.options, band=1, label=None)) as source:
                bands = tuple(range(1, source.count_bands() + 1))
        return [replace(self, options=replace(self.options, band=band), bands=bands) for band in bands]

    def frames(self, item: Input, files: ExitStack) -> Iterator[Frame]:
        """The selected frames, which can be read until `files` is closed."""
        if item.fault:
            raise InputError(item.fault)
        if item.is_stream and self.bands:
            raise InputError("it can be read only once, so give one --band")
        mask, labels = (
            self._path_for(item, self.mask),
            item.case.labels if item.case else self._path_for(item, self.labels),
        )
        source = self._open(item, files, for_regions=labels is not None)
        masks, their_files = self._masks(mask, source, files) if mask else (None, [])
        regions = self._regions(labels, item.case, source, files) if labels else None
        known = not item.is_stream and source.files is not None and their_files is not None
        stamp = stamp_of([*(source.files or ()), *(their_files or ())], self.options) if known else None
        share = 1 / source.selected_count / max(len(self.bands), 1) if source.selected_count else 0.0
        for plane in source:
            if self.options.volumes and plane.shape[0] == 1 and not source.has_depth:
                raise InputError("it has no slices, and a window of three sides, or --spacing, needs a volume")
            laid, own_stamp = masks and masks(plane), stamp and f"{stamp} {plane.index}"
            band = self.options.band, len(self.bands) > 1
            yield Frame(item, plane, laid, source.many_frames, share, own_stamp, regions and regions(plane), *band)
        for lay in filter(None, (masks, regions)):
            lay(None)

    def _open(self, item: Input, files: ExitStack, for_regions: bool) -> Source:
        """Regions have no window of three sides to ask for a volume with."""
        options = replace(self.options, label=None)
        source = files.enter_context(item.open(options))
        is_deep = source.has_depth if source.stack else self.pages_are_slices and source.many_frames
        if for_regions and is_deep and not (source.gives_volumes or item.is_stream):
            return files.enter_context(item.open(replace(options, volumes=True)))
        return source

    def _masks(self, path: Path, image: Source, files: ExitStack) -> tuple[_Lay, list[Path] | None]:
        """Also gives the mask's files."""
        label = self.options.label
        if is_polygons(path):
            return _polygons_on(path, None, label, is_mask=True), files_of(path)
        options = ReadOptions(as_mask=True, label=label, volumes=image.gives_volumes)
        source = files.enter_context(open_source(path, options))
        return _in_step(path, self._planes(path, options, source, image, files), Mask, label), source.files

    def _regions(self, path: Path, case: Case | None, image: Source, files: ExitStack) -> _Lay:
        label = (case and case.label) or self.label
        if is_polygons(path):
            return _polygons_on(path, self.label_field, label, is_mask=False)
        _refuse_field(path, self.label_field)
        band = None if case is None or case.layer is None else case.layer + 1
        options, layers = ReadOptions(band, as_mask=True, label=label, volumes=image.gives_volumes), []
        source = files.enter_context(open_source(path, options))
        for layer in range(source.layer_count) if source.layer_count > 1 and not label else [None]:
            planes = self._planes(path, replace(options, layer=layer), source, image, files)
            layers.append(_in_step(path, planes, Labels, label))
        return lambda plane: Layers([lay(plane) for lay in layers])

    def _planes(
        self, path: Path, options: ReadOptions, source: Source, image: Source, files: ExitStack
    ) -> Iterator[Plane | Volume]:
        """A still mask serves every frame, and one of slices every channel; any other is matched frame by frame."""
        count = source.frame_count or sum(1 for _ in source)
        if count not in (1, image.frame_count) and (slices := image.slices_of_frames(count)):
            planes = list(source)
            return (planes[z] for z in slices)
        if image.frame_count is not None and count not in (1, image.frame_count) and not image.is_cut_short:
            which = "fewer" if count < image.frame_count else "more"
            raise InputError(f"its mask {path} has {which} frames than it has: {count}, and not {image.frame_count}")
        frames = (
            slice(1) if count == 1 else slice(*(self.options.frames or slice(None)).indices(image.frame_count or count))
        )
        wanted = iter(files.enter_context(open_source(path, replace(options, frames=frames))))
        return itertools.cycle(wanted) if count == 1 else wanted

    def _path_for(self, item: Input, given: Path | None) -> Path | None:
        """In a folder, the file of the input's name, or else the one that differs only in extension or letter case."""
        if not (given and _is_folder(given)):
            return given
        path = given / item.relative
        if path.is_file():
            return path
        if path.parent not in self._listings:
            self._listings[path.parent] = defaultdict(list)
            for each in sorted(path.parent.glob("*")):
                self._listings[path.parent][comparable(stem_of(each))].append(each)
        named = [each for each in self._listings[path.parent][comparable(item.stem)] if each.is_file()]
        found = [*filter(is_image, named)] or [*filter(is_polygons, named)]  # a .json beside an image is its metadata
        if len(found) > 1:
            raise InputError(f"its mask could be {' or '.join(map(str, found))}; name the right one {path.name}")
        if not found:
            raise InputError(f"it has no mask: there is no {path}, with this or another extension")
        return found[0]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_image(path)


def _refuse_field(path: Path, name: str | None) -> None:
    if name is not None:
        raise InputError(f"{path}: --label-field names an attribute of polygons, and this is no file of polygons")


def _polygons_on(path: Path, name: str | None, label: int | None, is_mask: bool) -> _Lay:
    lay = lru_cache(maxsize=1)(partial(Polygons, read_polygons(path, name), label, is_mask))
    return lambda plane: plane and lay(plane.shape, plane.georeference)


def _in_step(path: Path, planes: Iterator[Plane | Volume], kind: type[Mask], label: int | None) -> _Lay:
    def lay(plane: Plane | Volume | None) -> Mask | None:
        own = next(planes, None)
        if plane and not own:
            raise InputError(f"its mask {path} has fewer frames than it has")
        if own and not plane and isinstance(planes, Generator):
            raise InputError(f"its mask {path} has more frames than it has")
        return kind(own, plane.shape, plane.georeference, label) if own and plane else None

    return lay
