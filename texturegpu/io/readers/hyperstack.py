"""Which pages of a TIFF are its time points, channels and slices, as tifffile reads OME and ImageJ metadata."""

import math
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import tifffile

from texturegpu.errors import Remark
from texturegpu.io.faults import Unreadable
from texturegpu.io.placement import MILLIMETRES, Placement, unit_named
from texturegpu.io.stack import Stack

_Sizes = list[tuple[float | None, str | None]]  # of a voxel, with their units, as (z, y, x)


def stack_of(tiff: tifffile.TiffFile, offsets: list[int]) -> Stack | None:
    """`offsets` are those of each frame's tags. None where the file says nothing of its axes."""
    series = tiff.series[0]
    axes = [(name, size) for name, size in zip(series.axes, series.shape, strict=True) if name not in "YXS"]
    count, remarks = math.prod(size for _, size in axes), ()
    frames = np.arange(len(offsets))
    if series.kind == "ome":
        numbers = {offset: number for number, offset in enumerate(offsets)}
        frames = np.array([numbers.get(page.offset, -1) if page else -1 for page in series.pages])
        if (frames < 0).any():
            raise Unreadable(f"it lacks {(frames < 0).sum()} of the {count} planes that its OME metadata lists")
        if count < len(offsets):
            said = f"only its first image is read, which has {count} of its {len(offsets)} pages"
            remarks = (Remark(said, "warning"),)  # type: ignore[assignment]
    if (tiff.is_ome or tiff.is_imagej) and (series.kind == "generic" or count != len(frames)):
        raise Unreadable(f"its OME or ImageJ metadata does not fit its {len(offsets)} page(s), so its axes are unknown")
    if count != len(frames):
        return None
    stack = Stack(_by_time_channel_and_slice(frames, axes), remarks=remarks)
    if series.kind == "ome":
        return _described(stack, *_ome(str(tiff.ome_metadata)))
    return _described(stack, *_imagej(tiff, stack)) if series.kind == "imagej" else stack


def _by_time_channel_and_slice(frames: np.ndarray, axes: list[tuple[str, int]]) -> np.ndarray:
    """Without a Z, the last axis that has no meaning is the depth. All others count as time."""
    names = "".join(name for name, _ in axes)
    chosen = names.find("C"), names.find("Z") if "Z" in names else max(names.rfind("Q"), names.rfind("I"))
    moved = [axis for axis in chosen if axis >= 0]
    frames = np.moveaxis(frames.reshape([size for _, size in axes]), moved, range(-len(moved), 0))
    return frames.reshape(-1, *(axes[axis][1] if axis >= 0 else 1 for axis in chosen))


def _ome(text: str) -> tuple[list[str | None], _Sizes]:
    pixels = ElementTree.fromstring(text).findall("{*}Image/{*}Pixels")[0]
    sizes = [(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "ZYX"]
    names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
    return names, [(None if size is None else float(size), unit) for size, unit in sizes]


def _imagej(tiff: tifffile.TiffFile, stack: Stack) -> tuple[list[str | None], _Sizes]:
    about, tags = tiff.imagej_metadata or {}, tiff.pages.first.tags
    labels, unit = np.ravel(about.get("Labels", [])).tolist(), about.get("unit")
    names = [labels[page] for page in stack.pages[0, :, 0]] if len(labels) == stack.pages.size else labels
    fractions = (tags.valueof(name, (0, 0)) for name in ("YResolution", "XResolution"))
    y, x = (length / pixels if pixels else None for pixels, length in fractions)
    z = about.get("spacing", 1.0)  # ImageJ leaves out a spacing of 1
    return names, [(abs(float(z)), about.get("zunit", unit)), (y, about.get("yunit", unit)), (x, unit)]


def _described(stack: Stack, names: list[str | None], sizes: _Sizes) -> Stack:
    unit = unit_named(sizes[-1][1]) if sizes[-1][0] else None
    spacing = tuple(
        (size or 1.0) * (MILLIMETRES[unit_named(own) or unit] / MILLIMETRES[unit] if size and unit else 1)
        for size, own in sizes
    )
    if unit and not sizes[0][0] and stack.pages.shape[2] > 1:
        said = Remark(f"it gives no spacing of its slices, so that is taken to be 1 {unit}", "warning")
        stack = replace(stack, remarks=(*stack.remarks, said))
    names = names if len(names) == stack.pages.shape[1] else []
    return replace(stack, placement=Placement(spacing, unit=unit), names=tuple(names))
