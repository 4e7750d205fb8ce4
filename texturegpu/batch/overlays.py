"""What lies on an input's frames: its mask and its regions, from a file of rasters or of polygons."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import cast

from texturegpu.errors import InputError
from texturegpu.io.formats import open_source
from texturegpu.io.layers import Layers
from texturegpu.io.masks import LabelImage, Mask
from texturegpu.io.options import ReadOptions
from texturegpu.io.plane import Plane
from texturegpu.io.polygons import Polygons
from texturegpu.io.source import Source
from texturegpu.io.vectors import files_of, is_polygons, read_polygons
from texturegpu.io.volume import Volume
from .discovery import Case


class PolygonOverlay:
    def __init__(self, path: Path, field: str | None, label: int | None, is_mask: bool) -> None:
        self.files = files_of(path)
        self._laid = lru_cache(maxsize=1)(partial(Polygons, read_polygons(path, field), label, is_mask))

    def on(self, plane: Plane | Volume) -> Polygons:
        return self._laid(plane.shape, plane.georeference)

    def finish(self) -> None:
        """They serve any number of frames."""


class RasterOverlay:
    """A still one serves every frame, and one of slices every channel; any other is matched frame by frame."""

    def __init__(self, path: Path, options: ReadOptions, image: Source, files: ExitStack, kind: type[Mask]) -> None:
        self._path, self._kind, self._label = path, kind, options.label
        source = files.enter_context(open_source(path, options))
        count = source.frame_count or sum(1 for _ in source)
        self.files, self.layer_count, self._is_still = source.files, source.layer_count, count == 1
        self.renumbers_labels = source.renumbers_labels
        self._planes: Iterator[Plane | Volume]
        if count not in (1, image.frame_count) and (slices := image.slices_of_frames(count)):
            self._planes = map(list(source).__getitem__, slices)
            return
        if image.frame_count is not None and count not in (1, image.frame_count) and not image.is_cut_short:
            which = "fewer" if count < image.frame_count else "more"
            raise InputError(f"its mask {path} has {which} frames than it has: {count}, and not {image.frame_count}")
        frames = (0, 1) if self._is_still else (image.options.frames or slice(None)).indices(image.frame_count or count)
        wanted = iter(files.enter_context(open_source(path, replace(options, frames=slice(*frames)))))
        self._planes = itertools.cycle(wanted) if self._is_still else wanted

    def on(self, plane: Plane | Volume) -> Mask:
        """Takes each frame in turn."""
        if not (own := next(self._planes, None)):
            raise InputError(f"its mask {self._path} has fewer frames than it has")
        laid = self._kind(own, plane.shape, plane.georeference or plane.placement, self._label)
        laid.is_among_frames = not self._is_still
        return laid

    def finish(self) -> None:
        if not self._is_still and next(self._planes, None):
            raise InputError(f"its mask {self._path} has more frames than it has")


@dataclass
class LayeredOverlay:
    layers: Sequence[RasterOverlay]

    def on(self, plane: Plane | Volume) -> Layers:
        return Layers([cast(LabelImage, layer.on(plane)) for layer in self.layers])

    def finish(self) -> None:
        for layer in self.layers:
            layer.finish()


def mask_overlay(path: Path, label: int | None, image: Source, files: ExitStack) -> PolygonOverlay | RasterOverlay:
    if is_polygons(path):
        return PolygonOverlay(path, None, label, is_mask=True)
    return RasterOverlay(path, ReadOptions(as_mask=True, label=label, volumes=image.gives_volumes), image, files, Mask)


def region_overlay(
    path: Path, field: str | None, label: int | None, case: Case | None, image: Source, files: ExitStack
) -> PolygonOverlay | LayeredOverlay:
    label, channel = (case.label or label, case.layer) if case else (label, None)
    if is_polygons(path):
        return PolygonOverlay(path, field, label, is_mask=False)
    refuse_field(path, field)
    band = None if channel is None else channel + 1
    options = ReadOptions(band, as_mask=True, label=label, volumes=image.gives_volumes)
    if band:
        _check_channel(path, options)
    merged = RasterOverlay(path, options, image, files, LabelImage)
    if case and case.label and merged.renumbers_labels:  # pyradiomics takes the first layer
        return region_overlay(path, field, label, replace(case, layer=0), image, files)
    if merged.layer_count == 1 or label:
        return LayeredOverlay([merged])
    of_layers = (replace(options, layer=layer) for layer in range(merged.layer_count))
    return LayeredOverlay([RasterOverlay(path, each, image, files, LabelImage) for each in of_layers])


def refuse_field(path: Path, field: str | None) -> None:
    if field is not None:
        raise InputError(f"{path}: --label-field names an attribute of polygons, and this is no file of polygons")


def _check_channel(path: Path, options: ReadOptions) -> None:
    """A file's own message counts its bands from 1."""
    try:
        with open_source(path, options) as source:
            next(iter(source))
    except InputError as error:
        raise InputError(f"{error} (Label_channel counts from 0)") from error
