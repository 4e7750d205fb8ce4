"""The segments of 3D Slicer's .seg.nrrd, which lie in several layers where they overlap."""

import itertools
from dataclasses import dataclass

import numpy as np

from texturegpu.errors import Remark
from texturegpu.io.options import ReadOptions
from texturegpu.io.raster import MappedRaster, Raster


@dataclass(frozen=True)
class Segments:
    stored: list[tuple[int, int]]  # the layer of each, and its value there

    @classmethod
    def of(cls, fields: dict[str, str]) -> "Segments | None":
        """From a header. In the oldest files each segment has a layer of its own, and the value 1."""
        named = {name.partition("_")[0] for name in fields}
        stored = [
            (int(fields.get(f"segment{n}_layer:", n)), int(fields.get(f"segment{n}_labelvalue:", 1)))
            for n in itertools.takewhile(lambda n: f"segment{n}" in named, itertools.count())
        ]
        return cls(stored) if stored else None

    @property
    def are_renumbered(self) -> bool:
        return len({value for _, value in self.stored}) < len(self.stored)

    @property
    def remarks(self) -> tuple[Remark, ...]:
        said = "its layers repeat label values, so its segments are labelled from 1 in the file's order"
        return (Remark(said),) if self.are_renumbered else ()

    def merged(self, layers: Raster, count: int, options: ReadOptions) -> Raster:
        """One plane of labels. Where segments overlap, it has the label that is asked for, or else the last one's."""
        labels = range(1, len(self.stored) + 1) if self.are_renumbered else [value for _, value in self.stored]
        segments = sorted(zip(labels, self.stored, strict=True), key=lambda each: each[0] == options.label)
        segments = [each for each in segments if options.layer in (None, each[1][0])]
        dtype = np.promote_types(layers.dtype, np.min_scalar_type(max(labels)))

        def merge(values: np.ndarray) -> np.ndarray:
            plane = np.zeros((*values.shape[:2], 1), dtype)
            for label, (layer, value) in segments:
                plane[values[..., layer] == value] = label
            return plane

        return MappedRaster(layers, dtype, merge, list(range(count)))
