"""Which frames of a TIFF are its time points, channels and slices, by tifffile's series."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from texturegpu.errors import Unreadable
from texturegpu.image.geometry import MILLIMETRES, Geometry, unit_named
from .limits import MAX_SLICES

_Lengths = Sequence[tuple[float, str | None]]  # of a voxel, with their units, as (z, y, x); 0 where none is given


@dataclass(frozen=True, eq=False)
class Hyperstack:
    frames: np.ndarray  # the number of the frame at each time point, channel and slice
    names: Sequence[str | None] = ()  # of the channels
    lengths: _Lengths = ((0, None),) * 3

    @property
    def unit(self) -> str | None:
        width, unit = self.lengths[2]
        return unit_named(unit) if width else None

    def geometry(self) -> Geometry:
        spacing = []
        for length, unit in self.lengths:
            if self.unit:
                length *= MILLIMETRES[unit_named(unit) or self.unit] / MILLIMETRES[self.unit]
            spacing.append(length or 1.0)
        return Geometry.of_volume(spacing, unit=self.unit)


def series_of(tiff: TiffFile) -> list[TiffPageSeries]:
    """Return the file's series. tifffile takes memory for each plane that OME metadata claims, so that is checked."""
    for pixels in re.findall(r"<(?:\w+:)?Pixels\s[^>]*", tiff.ome_metadata or ""):
        claimed = math.prod(map(int, re.findall(r"""\sSize[ZCT]=["'](\d+)""", pixels)))
        if claimed > min(MAX_SLICES, tiff.filehandle.size):
            raise Unreadable(f"its OME metadata claims {claimed:,} planes, which it cannot hold")
    return tiff.series


def hyperstack_of(tiff: TiffFile, offsets: list[int]) -> Hyperstack | None:
    """Return the first series, if the file names its axes. `offsets` are those of each frame's tags."""
    series = series_of(tiff)[0]
    axes = [(name, size) for name, size in zip(series.axes, series.shape, strict=True) if name not in "YXS"]
    count = math.prod(size for _, size in axes)
    frames = list(range(len(offsets)))
    if series.kind == "ome":
        numbers = dict(zip(offsets, frames, strict=True))
        frames = [numbers[page.offset] for page in series.pages if page and page.offset in numbers]
        if len(set(frames)) < count:
            raise Unreadable(f"it lacks {count - len(set(frames))} of the {count} planes that its OME metadata lists")
    if (tiff.is_ome or tiff.is_imagej) and (series.kind == "generic" or count != len(frames)):
        raise Unreadable(f"its OME or ImageJ metadata does not fit its {len(offsets)} page(s), so its axes are unknown")
    if count != len(frames):
        return None
    ordered = _by_time_channel_and_slice(frames, axes)
    if series.kind == "ome":
        return _ome_stack(ordered, str(tiff.ome_metadata))
    if series.kind == "imagej":
        return _imagej_stack(ordered, tiff)
    return Hyperstack(ordered)


def _by_time_channel_and_slice(frames: list[int], axes: list[tuple[str, int]]) -> np.ndarray:
    """Without a Z, the last axis that has no meaning is the depth. All others count as time."""
    names = "".join(name for name, _ in axes)
    if "Z" not in names:
        names = re.sub("[QI](?=[^QI]*$)", "Z", names)
    names += "CZ"  # of one element each, for a file that has none
    grid = np.reshape(frames, [*(size for _, size in axes), 1, 1])
    grid = np.moveaxis(grid, [names.index("C"), names.index("Z")], [-2, -1])
    return grid.reshape(-1, *grid.shape[-2:])


def _ome_stack(frames: np.ndarray, text: str) -> Hyperstack:
    pixels = ElementTree.fromstring(text).findall("{*}Image/{*}Pixels")[0]
    names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
    keys = [f"PhysicalSize{axis}" for axis in "ZYX"]
    return Hyperstack(frames, names, [(float(pixels.get(key, 0)), pixels.get(f"{key}Unit", "µm")) for key in keys])


def _imagej_stack(frames: np.ndarray, tiff: TiffFile) -> Hyperstack:
    about = tiff.imagej_metadata or {}
    names, unit = np.ravel(about.get("Labels", [])).tolist(), about.get("unit")
    if len(names) == frames.size:
        names = [names[frame] for frame in frames[0, :, 0]]
    lengths = [(abs(float(about.get("spacing", 1))), about.get("zunit", unit))]  # ImageJ leaves out a spacing of 1
    for tag, own_unit in ("YResolution", about.get("yunit", unit)), ("XResolution", unit):
        pixels, length = tiff.pages.first.tags.valueof(tag, (0, 0))
        lengths.append((length / (pixels or math.inf), own_unit))
    return Hyperstack(frames, names, lengths)
