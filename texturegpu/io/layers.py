"""The regions of a raster of labels, which lie in several layers where they overlap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from texturegpu.errors import Remark
from .masks import LabelImage, strips_of


class Boxes(NamedTuple):
    """Where regions lie, in rising order of label. One that is not on the image stops before it starts."""

    labels: np.ndarray
    starts: np.ndarray  # (regions, axes)
    stops: np.ndarray


@dataclass(frozen=True)
class Layers:
    layers: Sequence[LabelImage]

    def boxes(self) -> Boxes:
        """Found in one pass."""
        shape = self.layers[0].shape
        parts = [
            _boxes_in(layer.read_patch(*area)[0], area[0].start) for layer in self.layers for area in strips_of(shape)
        ]
        for labels in (each for layer in self.layers for each in layer.expected()):
            starts = np.tile(shape, (len(labels), 1))
            parts.append(Boxes(labels.astype(np.uint64), starts, np.zeros_like(starts)))
        return _merged(*map(np.concatenate, zip(*parts, strict=True)))

    def read_labels(self, area: Sequence[slice], chosen: np.ndarray) -> Iterator[np.ndarray]:
        """Arrays of this area that together hold the chosen labels, and no others."""
        for layer in self.layers:
            labels = layer.read_patch(*area)[0].clip(0).astype(np.uint64)
            yield labels * np.isin(labels, chosen)

    def names(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def remarks(self) -> list[Remark]:
        """Those that all the layers make, since one of them may well be empty."""
        first, *others = (layer.remarks() for layer in self.layers)
        return [remark for remark in first if all(remark in each for each in others)]


def _boxes_in(strip: np.ndarray, top: int) -> Boxes:
    """By the stretches of one label along a row, which are far fewer than the pixels."""
    is_first = np.ones(strip.shape, bool)
    is_first[..., 1:] = strip[..., 1:] != strip[..., :-1]
    firsts = np.flatnonzero(is_first)
    lasts, labels = np.append(firsts[1:], strip.size) - 1, strip.ravel()[firsts]
    corner = (top, *[0] * (strip.ndim - 1))
    starts, ends = (np.stack(np.unravel_index(at[labels > 0], strip.shape), -1) + corner for at in (firsts, lasts))
    return _merged(labels[labels > 0].astype(np.uint64), starts, ends + 1)


def _merged(labels: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Boxes:
    order = np.argsort(labels)
    found, firsts = np.unique(labels[order], return_index=True)
    return Boxes(found, np.minimum.reduceat(starts[order], firsts), np.maximum.reduceat(stops[order], firsts))
