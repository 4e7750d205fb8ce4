"""The frames of an input, each with its mask and its regions."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from texturegpu.errors import InputError, Remark
from texturegpu.grid import Tile
from texturegpu.io.bands import Band, frames_of_bands
from texturegpu.io.formats import is_image, open_source
from texturegpu.io.layers import Layers
from texturegpu.io.masks import Mask
from texturegpu.io.options import ReadOptions
from texturegpu.io.plane import Plane
from texturegpu.io.polygons import Polygons
from texturegpu.io.signatures import stem_of
from texturegpu.io.source import Source
from texturegpu.io.vectors import is_polygons, read_polygons
from texturegpu.io.volume import Volume
from .bounds import Bounds
from .discovery import Input, comparable, is_folder
from .identity import stamp_of
from .overlays import mask_overlay, refuse_field, region_overlay

EVERY_BAND = "all"


@dataclass(frozen=True)
class Frame:
    input: Input
    planes: tuple[Plane | Volume, ...]  # one, or one for each of `bands`
    mask: Mask | Polygons | None
    numbered: bool  # one of a video or a stack
    share: float  # of its input; 0 where the number of frames is not known
    stamp: str | None  # see `identity.stamp_of`
    regions: Layers | Polygons | None = None
    bands: tuple[int | str, ...] = ()  # all that were asked for
    band: Band = None  # the one of them that it holds, if it holds just one
    part: Tile | None = None  # the cells that are wanted, if not all

    @property
    def plane(self) -> Plane | Volume:
        return self.planes[0]

    @property
    def title(self) -> str:
        return (
            self.input.title
            + f", frame {self.plane.index}" * self.numbered
            + f", band {self.band}" * (len(self.bands) > len(self.planes))
        )

    def remarks(self) -> list[Remark]:
        """What its user should know, from all that has been read."""
        return [*self.plane.remarks, *(each for laid in (self.mask, self.regions) if laid for each in laid.remarks())]


@dataclass(frozen=True)
class Reader:
    """How inputs are read."""

    options: ReadOptions
    mask: Path | None = None  # one file for all the inputs, or a folder with one for each
    bands: tuple[int | str, ...] = ()  # that a frame holds together, unless the options pick one
    labels: Path | None = None  # as `mask`
    label: int | None = None  # the one to keep of the labels; that of the mask is among the options
    label_field: str | None = None
    pages_are_slices: bool = False  # under labels, where a file does not say what they are
    bounds: Bounds | None = None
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
                elif path and not is_folder(path):
                    refuse_field(path, name)
                    open_source(path).close()
            except InputError as error:
                raise ValueError(f"{flag} {error}") from error

    def by_band(self, item: Input) -> list["Reader"]:
        """A reader for each band that is asked for. It leaves any fault to their `frames`."""
        if item.fault or item.is_stream or not self.bands:
            return [self]
        bands = self._bands_of(item)
        return [replace(self, options=replace(self.options, band=band), bands=bands) for band in bands]

    def _bands_of(self, item: Input) -> tuple[int | str, ...]:
        if self.bands != (EVERY_BAND,):
            return self.bands or tuple(filter(None, [self.options.band]))
        with suppress(InputError), self.open(item) as source:
            return tuple(range(1, source.count_bands() + 1))
        return (1,)

    def open(self, item: Input, **changes: Any) -> Source:
        """The input, for its first band."""
        first = next((1 if band == EVERY_BAND else band for band in self.bands), None)
        return item.open(replace(self.options, **{"band": self.options.band or first, "label": None, **changes}))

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
        masks = mask_overlay(mask, self.options.label, source, files) if mask else None
        regions = region_overlay(labels, self.label_field, self.label, item.case, source, files) if labels else None
        bands, own_files = self._bands_of(item), [source.files, masks.files if masks else []]
        others = () if self.options.band else bands[1:]
        known = not item.is_stream and None not in own_files
        paths = [path for each in own_files for path in each or ()]
        stamp = stamp_of(paths, self.options, bands, self.bounds) if known else None
        share = (1 + len(others)) / max(len(bands), 1) / source.selected_count if source.selected_count else 0.0
        band = self.options.band or (bands[0] if len(bands) == 1 else None)
        for planes in frames_of_bands(source, others, lambda other: files.enter_context(self.open(item, band=other))):
            plane = planes[0]
            if self.options.volumes and plane.shape[0] == 1 and not source.has_depth:
                raise InputError("it has no slices, and a window of three sides, or --spacing, needs a volume")
            laid, own_stamp = masks.on(plane) if masks else None, stamp and f"{stamp} {plane.index}"
            cells = self.bounds.cells_of(plane) if self.bounds else None
            taken = regions.on(plane) if regions else None, bands, band, cells
            yield Frame(item, planes, laid, source.many_frames, share, own_stamp, *taken)
        for overlay in filter(None, (masks, regions)):
            overlay.finish()

    def _open(self, item: Input, files: ExitStack, for_regions: bool) -> Source:
        """Regions have no window of three sides to ask for a volume with."""
        source = files.enter_context(self.open(item))
        is_deep = source.has_depth if source.stack else self.pages_are_slices and source.many_frames
        if for_regions and is_deep and not (source.gives_volumes or item.is_stream):
            return files.enter_context(self.open(item, volumes=True))
        return source

    def _path_for(self, item: Input, given: Path | None) -> Path | None:
        """In a folder, the file of the input's name, or else the one that differs only in extension or letter case."""
        if not (given and is_folder(given)):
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
