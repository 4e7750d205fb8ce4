"""The one way from an image and its regions to rows. A large image goes in groups of regions that fit in memory."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from texturegpu.arrays import check_memory, moved_beside
from texturegpu.backends.base import Request, Rows
from texturegpu.errors import Warn, sides
from texturegpu.features import by_family
from texturegpu.image import Box, Image
from texturegpu.image.regions import BoundingBoxes, Regions
from texturegpu.quantize import Quantizer, Survey
from texturegpu.quantize.fitting import Quantizers, fit_levels, fixed_quantizer
from texturegpu.quantize.warnings import quantization_warning, scale_hint
from texturegpu.spec import Spec
from texturegpu.spec.bands import common_bands
from . import Engine, spacing_warning
from .tiles import TiledImage, table_pixels
from .values import BackendValues, TiledValues

Table = dict[str, np.ndarray]

COLUMNS = "label", "pixels", "levels", "lo", "hi"  # before the features
_LEAST_BYTES_IN_A_BOX, _LEAST_BYTES_LABELLED = 32, 64  # for each pixel
_REMEDY = "give each of its parts a label of its own"
_IN_ONE_SLICE = (
    "the labels lie in one slice, and their run lengths also count the directions across slices, which pyradiomics "
    "drops; for its values, give aggregate='2.5d' (--aggregate)"
)
_LONE_PIXELS = "ngtdm leaves out pixels that have no neighbour in their region, which pyradiomics counts"


def measure_regions(
    engine: Engine, tiled: TiledImage, regions: Regions, warn: Warn, given: Quantizers | None = None
) -> list[Rows]:
    """Return the rows of each channel, in rising order of label."""
    spec, image = engine.spec, tiled.image
    shared = given or _shared_levels(engine, tiled)
    channels = range(image.channel_count)
    requests = [request_for(spec, shared[channel % len(shared)]) for channel in channels]
    groups: list[tuple[Box, np.ndarray | None]] = [(tiled.area, None)]
    if tiled.budget:
        boxes = regions.bounding_boxes()
        groups = list(_groups(boxes, image, table_pixels(tiled.budget.memory)))

    parts: list[list[Rows]] = [[] for _ in channels]
    warnings = [spacing_warning(spec, image)]
    warns_of_one_slice = spec.spans_slices and _follows_pyradiomics(spec, "glrlm")
    with closing(tiled.read_each([(box, channels) for box, _ in groups], in_order=False)) as reads:
        for (box, chosen), planes in zip(groups, reads, strict=True):
            volumes = planes if len(box) == 3 else planes[:, None]  # the back ends take three axes
            for labels in regions.layers(box, chosen):
                if chosen is not None:
                    needed = int(np.count_nonzero(labels)) * _LEAST_BYTES_LABELLED
                    check_memory(needed, f"the pixels of region {chosen[0]}", _REMEDY)
                with engine.session(planes.pixels):
                    labels = moved_beside(planes.pixels, labels).reshape(-1, *labels.shape[-2:])
                    if warns_of_one_slice and int((labels > 0).any((1, 2)).sum()) == 1:
                        warnings.append(_IN_ONE_SLICE)
                    for channel, request in enumerate(requests):
                        parts[channel].append(engine.backend.rows(request, volumes[channel], labels))

    expected = regions.expected_labels()
    rows = [_joined(request, own, expected) for request, own in zip(requests, parts, strict=True)]
    warnings += _row_warnings(image, requests, rows)
    for warning in dict.fromkeys(filter(None, warnings)):
        warn(warning)
    return rows


def request_for(spec: Spec, quantizer: Quantizer | None) -> Request:
    return Request(spec, quantizer, 3 if spec.spans_slices else 2, by_slice=spec.axes == 3 and spec.aggregate == "2d")


def as_table(spec: Spec, planes: Sequence[Rows]) -> Table:
    """Return the columns of these planes' rows, one plane after another."""
    planes = planes or [Rows.empty(request_for(spec, None), np.empty(0, np.int64))]
    names = [band.name for band in common_bands(spec, [_most_levels(spec, rows) for rows in planes])]
    *leading, features = _concatenated(planes)
    table = dict(zip([*COLUMNS, *names], [*leading, *features], strict=True))
    if table["label"].dtype != np.uint64:
        table["label"] = table["label"].astype(np.int64)
    return table


def _shared_levels(engine: Engine, tiled: TiledImage) -> Sequence[Quantizer | None]:
    """Return the levels that all of a channel's regions share, or None where each region gets its own."""
    spec, full_scales = engine.spec, tiled.image.full_scales
    fixed = [fixed_quantizer(spec, full_scale) for full_scale in full_scales]
    if all(fixed) or spec.levels_per != "image":
        return fixed
    if tiled.budget:
        return fit_levels(spec, TiledValues(tiled, spec), full_scales)
    with engine.session(tiled.planes.pixels):
        return fit_levels(spec, BackendValues(engine.backend, engine.backend.adopt(tiled.planes)), full_scales)


def _groups(boxes: BoundingBoxes, image: Image, most_pixels: int) -> Iterator[tuple[Box, np.ndarray]]:
    """Yield boxes, each with the labels that it holds whole. They are halved until they fit, or hold one region."""
    block_shape = image.block_shape or (*[1] * (len(image.shape) - 1), image.shape[-1])
    on_image = np.flatnonzero((boxes.starts < boxes.stops).all(1))
    waiting = [on_image] if len(on_image) else []
    while waiting:
        members = waiting.pop()
        starts, stops = boxes.starts[members], boxes.stops[members]
        lengths = (stops.max(0) - starts.min(0)).tolist()
        if math.prod(lengths) <= most_pixels or len(members) == 1:
            what = f"the {sides(lengths)} pixels around region {boxes.labels[members[0]]}"
            check_memory(math.prod(lengths) * _LEAST_BYTES_IN_A_BOX, what, _REMEDY)
            yield tuple(map(slice, starts.min(0).tolist(), stops.max(0).tolist())), boxes.labels[members]
            continue
        # Along this axis, the least is read twice: the regions that a cut meets, and the file's blocks.
        usual_size = np.median(stops - starts, 0)
        axis = np.argmax(np.ptp(starts + stops, 0) / (usual_size + np.minimum(block_shape, 8 * usual_size)))
        waiting += np.array_split(members[np.argsort((starts + stops)[:, axis], kind="stable")], 2)[::-1]


def _joined(request: Request, parts: list[Rows], expected: np.ndarray) -> Rows:
    """Return the rows of all the groups and layers as one, with empty ones for the expected labels that they lack."""
    if len(parts) == 1 and not len(expected):
        return parts[0]
    filled = [rows for rows in parts if rows.pixels.any()]
    band_count = len(common_bands(request.spec, [_most_levels(request.spec, rows) for rows in filled]))
    measured = np.concatenate([np.empty(0, np.uint64), *(rows.label.astype(np.uint64) for rows in filled)])
    all_labels = [expected.astype(np.uint64), *(rows.label.astype(np.uint64) for rows in parts)]
    empty = np.setdiff1d(np.concatenate(all_labels), measured)
    labels = np.append(measured, empty)
    if not any(each.dtype == np.uint64 for each in (expected, *(rows.label for rows in parts))):
        labels = labels.astype(np.int64)
    _, *columns = _concatenated([*filled, Rows.empty(request, empty, band_count if filled else None)])
    order = np.argsort(labels)
    survey = sum((rows.survey for rows in parts if rows.survey), Survey())
    has_lone_pixels = any(rows.has_lone_pixels for rows in parts)
    return Rows._make([*(column[..., order] for column in (labels, *columns)), survey, has_lone_pixels])


def _concatenated(parts: Sequence[Rows]) -> Sequence[np.ndarray]:
    if len(parts) == 1:
        return parts[0].columns
    return [np.concatenate(column, axis=-1) for column in zip(*(rows.columns for rows in parts), strict=True)]


def _most_levels(spec: Spec, rows: Rows) -> int:
    return int(rows.levels.max(initial=0)) or (1 if spec.bin_width else spec.levels)


def _follows_pyradiomics(spec: Spec, family_name: str) -> bool:
    return spec.convention == "pyradiomics" and any(family.name == family_name for family in by_family(spec.features))


def _row_warnings(image: Image, requests: Sequence[Request], planes: Sequence[Rows]) -> Iterator[str]:
    """Yield each kind of warning for the first channel that it holds for."""
    for channel, (request, rows) in enumerate(zip(requests, planes, strict=True)):
        if request.quantizer and rows.survey:
            reason = quantization_warning(request.quantizer, rows.survey, scale_hint(image, channel), "regions")
            if reason:
                yield reason
                break
    if any(rows.has_lone_pixels for rows in planes) and _follows_pyradiomics(requests[0].spec, "ngtdm"):
        yield _LONE_PIXELS
    for rows in planes:
        empty = np.count_nonzero(rows.pixels == 0)
        if empty:
            yield f"{empty} of its {len(rows.label)} regions have no valid pixel, and get NaN"
            break
