"""NRRD and 3D Slicer's .seg.nrrd, whose headers pynrrd reads."""

from itertools import count, takewhile
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from nrrd.reader import _determine_datatype, read_header

from texturegpu.errors import Unreadable
from texturegpu.image.geometry import Geometry, unit_named
from texturegpu.image.metadata import usual_colours
from .voxels import BZIP2, GZIP_OR_ZLIB, VoxelReader, itk_geometry

_DECOMPRESSORS = {"raw": None, "gzip": GZIP_OR_ZLIB, "gz": GZIP_OR_ZLIB, "bzip2": BZIP2, "bz2": BZIP2}
_DOMAINS = ("domain", "space", "time", "???", "none")  # the kinds of axis that are not channels
_FLIPPED_AXES = {"right-anterior-superior": [0, 1], "ras": [0, 1], "left-anterior-superior": [1], "las": [1]}  # for LPS


class NrrdReader(VoxelReader):
    def read_header(self) -> None:
        header, length = _header_of(self.path)
        sizes, kinds = header["sizes"].tolist(), [kind.lower() for kind in header.get("kinds", [])]
        encoding = header["encoding"].lower()
        if encoding not in _DECOMPRESSORS or header.get("lineskip"):
            raise Unreadable("its samples are text, or follow lines of text; save it as raw or gzip")
        channel_axes = [axis for axis, kind in enumerate(kinds) if kind not in _DOMAINS]
        if len(channel_axes) > 1:
            raise Unreadable("its axes are not those of space and time, and one more")
        channel_axis = next(iter(channel_axes), None)
        self.set_axes(sizes, _determine_datatype(header), channel_axis)
        self.geometry = _geometry(header, [axis for axis in range(len(sizes)) if axis != channel_axis][:3])
        layer_count = prod(sizes[axis] for axis in channel_axes)
        segments = _segments(header)
        if layer_count > 1 and not all(0 <= layer < layer_count for layer, _ in segments):
            raise Unreadable(f"its header is wrong: a segment lies in none of its {layer_count} layers")
        self.metadata = usual_colours(1, segments=segments, maps_format="nrrd")
        if "rgb-color" in kinds or "rgba-color" in kinds:
            self.metadata = usual_colours(layer_count, maps_format="nrrd")
        data_file = header.get("datafile")
        self.open_samples(data_file, 0 if data_file else length, header.get("byteskip", 0), _DECOMPRESSORS[encoding])


def data_file_of(path: Path) -> Path | None:
    return _header_of(path)[0].get("datafile")


def _header_of(path: Path) -> tuple[dict[str, Any], int]:
    """Return the fields, whose names can be written with spaces or without, and the header's length."""
    with path.open("rb") as file:
        # Given bytes, pynrrd drops all that is not ASCII, and so reads "µm" as "m".
        fields = read_header(line.decode(errors="surrogateescape") for line in file)
        header = {name.replace(" ", ""): value for name, value in fields.items()}
        if not {"type", "encoding", "sizes"} <= header.keys() or len(header["sizes"]) != header.get("dimension"):
            raise Unreadable("its NRRD header is damaged: it needs a type, an encoding, and a size for each dimension")
        if "datafile" in header:
            header["datafile"] = path.parent / header["datafile"]
        return header, file.tell()


def _geometry(header: dict[str, Any], axes: list[int]) -> Geometry:
    unit = unit_named(next(filter(None, header.get("spaceunits", [])), None))
    if "spacedirections" not in header:
        spacings = np.nan_to_num(header.get("spacings", np.ones(header["dimension"])), nan=1)
        return itk_geometry(spacings[axes], [0], [[1]], unit, is_anchored=False)
    steps = np.array([header["spacedirections"][axis] for axis in axes], float).T
    origin = np.nan_to_num(header.get("spaceorigin", np.zeros(len(steps))))
    flipped = _FLIPPED_AXES.get(header.get("space", "").lower(), [])
    steps[flipped] *= -1
    origin[flipped] *= -1
    with np.errstate(all="ignore"):  # an axis of no length is refused later
        spacings = np.linalg.norm(steps, axis=0)
        return itk_geometry(spacings, origin, steps / spacings, unit, is_anchored=True)


def _segments(header: dict[str, Any]) -> tuple[tuple[int, int], ...]:
    """Return the layer and value of each segment. In the oldest files each has a layer of its own, and the value 1."""
    prefixes = {name.partition("_")[0] for name in header}
    return tuple(
        (int(header.get(f"Segment{n}_Layer", n)), int(header.get(f"Segment{n}_LabelValue", 1)))
        for n in takewhile(lambda n: f"Segment{n}" in prefixes, count())
    )
