"""From an image of labels to a list of each region's pixels."""

import math
from typing import Any, NamedTuple

import numpy as np

from texturegpu.arrays import to_host
from texturegpu.errors import TooLarge
from texturegpu.features.items import MOST_IN_A_REGION
from texturegpu.spec.settings import Shape
from .segments import Arrays, Partition


class Box(NamedTuple):
    """The part of a volume that has labels, with margins so that no step from it leaves the box."""

    part: tuple[slice, ...]
    margins: Shape

    @classmethod
    def around(cls, labels: Any, reach: Shape) -> "Box | None":
        """Return the box around the labels, or None where there is no label."""
        is_labelled = labels > 0
        rows, columns = to_host(is_labelled.any(2)), to_host(is_labelled.any((0, 1)))
        if not columns.any():
            return None
        part = tuple(slice(at[0], at[-1] + 1) for at in map(np.flatnonzero, (rows.any(1), rows.any(0), columns)))
        box = cls(part, tuple(int(min(most, run.stop - run.start)) for most, run in zip(reach, part, strict=True)))
        if math.prod(box.shape) > MOST_IN_A_REGION:
            remedy = "give a part of them at a time, as `texturegpu regions` does"
            raise TooLarge(f"the labels span over 2³¹ pixels: {remedy}")
        return box

    @property
    def shape(self) -> Shape:
        sides = zip(self.part, self.margins, strict=True)
        return tuple(int(run.stop - run.start) + 2 * margin for run, margin in sides)

    def step(self, offset: Shape) -> int:
        """Return an offset as a distance in the flat box. One that is longer than the part stops in the margin."""
        dz, dy, dx = (max(-margin, min(part, margin)) for part, margin in zip(offset, self.margins, strict=True))
        return (dz * self.shape[1] + dy) * self.shape[2] + dx

    def flat(self, xp: Any, volume: Any) -> Any:
        """Return the box's pixels, with 0 in its margins."""
        padded = xp.zeros(self.shape, volume.dtype)
        inner = (slice(margin, side - margin) for margin, side in zip(self.margins, self.shape, strict=True))
        padded[tuple(inner)] = xp.asarray(volume[self.part])
        return padded.ravel()


def list_pixels(arrays: Arrays, labels: Any) -> tuple[Any, Partition, Any]:
    """Return a flat box's labels in rising order, their segments, and the place of each listed pixel.

    Only stretches of one label along a row are sorted, and they are far fewer than the pixels.
    """
    xp = arrays.xp
    stretches = Partition.of_equal(arrays, labels)
    found = labels[stretches.firsts]
    order = xp.flatnonzero(found > 0)
    order = order[xp.argsort(found[order], kind="stable")]
    listed = Partition.of_sizes(arrays, stretches.sizes[order])
    found = found[order]
    by_label = Partition.of_equal(arrays, found)
    regions = Partition(arrays, listed.starts[by_label.starts], listed.total)
    return found[by_label.firsts], regions, listed.count_from(stretches.firsts[order])
