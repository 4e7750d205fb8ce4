"""The task of `texturegpu regions`: each frame's table, from groups of regions that fit in memory."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from texturegpu.arrays import check_memory
from texturegpu.backends.rows import Request, Rows
from texturegpu.engine.tables import COLUMNS, Table
from texturegpu.errors import WrongArgument
from texturegpu.grid import Slices
from texturegpu.io.layers import Boxes
from texturegpu.io.volume import sides
from texturegpu.luma import Luma
from texturegpu.quantize import Quantizer, fixed_quantizer
from texturegpu.quantize.ranks import fit_streaming
from texturegpu.spec.bands import band_names
from texturegpu.spec.regions import RegionSpec
from .budget import working_bytes
from .frames import Frame
from .pipeline import Outcome, Task
from .streaming import Stream, trim_heap

_BYTES_A_PIXEL = 400  # of a group's box, where all are labelled and every family is counted
_LEAST_BYTES = 32, 64  # for each pixel of a box, and for each labelled one
_MOST_PIXELS = 2**22  # larger groups are no faster, and would delay progress and Ctrl-C
_REMEDY = "give each of its parts a label of its own"


class Measured(NamedTuple):
    band: int | str
    table: Table
    is_page: bool  # a plane that is one of several in its file


@dataclass(frozen=True)
class MeasureRegions(Task):
    """Leaves a `Measured` as the outcome's value."""

    own: Mapping[str, str]  # the settings that a Spec does not hold

    def __post_init__(self) -> None:
        if self.spec.bin_width and band_names(self.spec, 1) != band_names(self.spec, 2):
            allowed = "a feature has a column for each level, and all rows need the same columns; give --levels"
            raise WrongArgument("bin_width", self.spec.bin_width, allowed)

    def spec_for(self, axes: int, is_one_slice: bool = False) -> RegionSpec:
        return RegionSpec.of(axes, self.spec.to_dict() | dict(self.own), quietly=True, is_one_slice=is_one_slice)

    def fitted_to(self, frame: Frame) -> Self:
        spec = self.spec_for(len(frame.plane.shape), frame.plane.shape[0] == 1)
        return replace(self, engine=replace(self.engine, spec=spec.counting))

    @property
    def columns(self) -> list[str]:
        return [*COLUMNS, *band_names(self.spec, self.spec.levels)]

    @property
    def _most_pixels(self) -> int:
        return min(working_bytes(self.memory) // _BYTES_A_PIXEL, _MOST_PIXELS)

    def is_large(self, frame: Frame) -> bool:
        return math.prod(frame.plane.shape) > self._most_pixels

    def bytes_needed(self, frame: Frame) -> int:
        return min(math.prod(frame.plane.shape) * _BYTES_A_PIXEL, self.memory)

    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        assert frame.regions
        plane, boxes = frame.plane, frame.regions.boxes()
        spec = self.spec_for(self.spec.axes, plane.shape[0] == 1)
        given = self.engine.quantizers_for(frame, outcome.warnings.append)
        quantizer = given[0] if given else fixed_quantizer(self.spec, plane.dtype, plane.full_scale)
        outcome.own_levels &= spec.levels_per == "image"
        if quantizer is None and spec.levels_per == "image":
            quantizer, _ = fit_streaming(self.spec, stream.chunks, plane.dtype, plane.full_scale)
        table = self._empty(boxes.labels, quantizer)
        groups = list(_groups(boxes, plane.block_shape, self._most_pixels))
        with self.engine.turn_at_tables(spec) as engine, closing(stream.patches([a for a, _ in groups])) as patches:
            outcome.backend = engine.backend.name
            for (area, chosen), (pixels, valid) in zip(groups, patches, strict=True):
                for labels in frame.regions.read_labels(area, chosen):
                    needed = np.count_nonzero(labels) * _LEAST_BYTES[1]
                    check_memory(int(needed), f"the pixels of region {chosen[0]}", _REMEDY)
                    luma = Luma(pixels, valid, _scaling=plane.conversion.scaling)
                    part = engine.table(luma, labels, None, stream.with_prefix(outcome.warnings.append), quantizer)
                    rows = np.searchsorted(boxes.labels, part.pop("label").astype(np.uint64))
                    for name, column in part.items():
                        table[name][rows] = column
                if len(groups) > 1:
                    trim_heap()
        if not len(boxes.labels):
            outcome.warnings.append("it has no region, and so no row")
        if empty := np.count_nonzero(table["pixels"] == 0):
            outcome.warnings.append(f"{empty} of its {len(boxes.labels)} regions have no valid pixel, and get NaN")
        table["label"] = frame.regions.names(boxes.labels)
        band = frame.band or (1 if len(plane.conversion.values) == 1 else "luma")
        outcome.value = Measured(band, table, frame.numbered and self.spec.axes == 2)

    def _empty(self, labels: np.ndarray, quantizer: Quantizer | None) -> Table:
        rows = Rows.empty(Request(self.spec, quantizer, 2, by_slice=False), labels)
        ends = rows.lo.astype(np.float64), rows.hi.astype(np.float64)
        return dict(zip(self.columns, [labels, rows.pixels, rows.levels, *ends, *rows.features], strict=True))


def _groups(boxes: Boxes, block_shape: tuple[int, ...], most_pixels: int) -> Iterator[tuple[Slices, np.ndarray]]:
    """Areas, each with the labels that it holds whole. They are halved until they fit, or hold one region."""
    waiting = [np.flatnonzero((boxes.starts < boxes.stops).all(1))]
    while waiting and len(members := waiting.pop()):
        starts, stops = boxes.starts[members], boxes.stops[members]
        lengths = stops.max(0) - starts.min(0)
        if (pixels := math.prod(lengths.tolist())) <= most_pixels or len(members) == 1:
            what = f"the {sides(tuple(lengths))} pixels around region {boxes.labels[members[0]]}"
            check_memory(pixels * _LEAST_BYTES[0], what, _REMEDY)
            yield tuple(map(slice, starts.min(0).tolist(), stops.max(0).tolist())), boxes.labels[members]
            continue
        # Along this axis, the least is read twice: the regions that a cut meets, and the file's blocks.
        blocks = np.minimum(block_shape, 8 * np.median(stops - starts, 0))
        axis = np.argmax(np.ptp(starts + stops, 0) / (np.median(stops - starts, 0) + blocks))
        waiting += np.array_split(members[np.argsort((starts + stops)[:, axis], kind="stable")], 2)[::-1]
