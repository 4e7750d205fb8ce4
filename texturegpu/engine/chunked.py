"""Dask arrays: lazy maps, one tile for each chunk, with the same bits as the whole image."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise, product
from typing import Any

import dask.array as da
import numpy as np

from texturegpu.arrays import Planes
from texturegpu.engine import Computed, Engine, Given, Warn
from texturegpu.errors import warn
from texturegpu.grid import Tile, whole
from texturegpu.grid.span import Span
from texturegpu.luma import Luma
from texturegpu.quantize import Quantizer, Survey, fit_quantizer, fixed_quantizer, poor_fit, ranks, survey
from texturegpu.spec import Spec
from texturegpu.spec.bands import common_bands
from .inputs import as_planes

_engine = lru_cache(8)(Engine)  # each process opens its own, and keeps it for the next chunk


def lazy_maps(engine: Engine, image: da.Array, mask: Any, warn: Warn, given: Given = None) -> Computed:
    """Nothing is computed here but levels that depend on the data."""
    spec = engine.spec
    arrays = _chunked_alike(image, mask, spec.axes)
    if given:
        quantizers = list(given) if isinstance(given, tuple) else [given]
    elif fixed := fixed_quantizer(spec, image.dtype):
        quantizers = [fixed]
    else:
        quantizers, surveys = _fit(spec, arrays)
        if reason := next(filter(None, map(poor_fit, quantizers, surveys)), None):
            warn(reason)
    names = [band.name for band in common_bands(spec, [each.levels for each in quantizers])]
    options = {**engine.options, "threads": engine.options["threads"] or 1}  # Dask's own threads fill the cores
    compute = partial(_maps_of_chunk, spec, options, bool(given))
    return Computed(_graph(spec, compute, arrays, quantizers, len(names)), names, tuple(quantizers))


def _chunked_alike(image: da.Array, mask: Any, axes: int) -> list[da.Array]:
    """The image and, if there is one, the mask, in the same chunks, none of them empty."""
    for name, array in ("image", image), ("mask", mask):
        if array is not None and math.isnan(array.size):
            raise ValueError(f"{name} of shape {array.shape} is not allowed: call its compute_chunk_sizes() first")
    stand_in = np.broadcast_to(np.zeros((), image.dtype), image.shape)  # for the Engine's checks, without the values
    as_planes(Luma(stand_in), None if mask is None else np.broadcast_to(True, mask.shape), axes)
    image = image.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in image.chunks))
    if mask is None:
        return [image]
    if not isinstance(mask, da.Array):
        mask = da.from_array(mask, chunks=(-1,) * (mask.ndim - 2) + image.chunks[-2:])
    mask = mask.map_blocks(_filled, meta=np.empty((0,) * mask.ndim, mask.dtype))  # broadcasting drops masked entries
    return [image, da.broadcast_to(mask, image.shape).rechunk(image.chunks)]


def _filled(mask: Any) -> Any:
    return mask.filled(0) if isinstance(mask, np.ma.MaskedArray) else mask


def _fit(spec: Spec, arrays: list[da.Array]) -> tuple[list[Quantizer], list[Survey]]:
    """The quantizer and survey of each whole plane."""
    surveys = _sum_over_chunks(lambda *patch: survey(spec, [patch]), arrays, spec.axes)
    quantizers = []
    for index, found in zip(np.ndindex(arrays[0].shape[: -spec.axes]), surveys, strict=True):
        histogram = partial(_histogram, [array[index] for array in arrays])
        quantizers.append(fit_quantizer(spec, found, partial(ranks.select, found=found, histogram_of_all=histogram)))
    return quantizers, surveys


def _histogram(plane: list[da.Array], cuts: np.ndarray) -> ranks.BinCounts:
    return _sum_over_chunks(partial(ranks.histogram, cuts), plane, plane[0].ndim)[0]


def _sum_over_chunks(measure: Callable[..., Any], arrays: list[da.Array], axes: int) -> list[Any]:
    """For each plane, the sum of `measure(pixels, valid)` over its chunks. This computes."""
    image = arrays[0]
    chunks = (*image.chunks[:-axes], *((1,) * count for count in image.numblocks[-axes:]))
    meta = np.empty((0,) * image.ndim, object)
    measures = da.map_blocks(partial(_measure_planes, measure, axes), *arrays, chunks=chunks, meta=meta)
    return measures.sum(axis=tuple(range(-axes, 0)), keepdims=True).compute().ravel().tolist()


def _measure_planes(measure: Callable[..., Any], axes: int, pixels: Any, mask: Any = None) -> np.ndarray:
    measures = [measure(plane.pixels, plane.valid) for plane in _planes(pixels, mask, axes)]
    return np.array(measures, object).reshape(*pixels.shape[:-axes], *[1] * axes)


def _graph(
    spec: Spec, compute: Callable[..., Any], arrays: list[da.Array], quantizers: Sequence[Quantizer], bands: int
) -> da.Array:
    image = arrays[0]
    axes = spec.axes
    everything, batch = whole(spec, image.shape[-axes:]), image.shape[:-axes]
    if 0 in (shape := (*batch, bands, *everything.shape)):
        return da.empty(shape, dtype=np.float32, chunks=-1)
    spans = list(map(_spans, everything.spans, image.chunks[-axes:]))
    tiles = np.array(list(map(Tile, product(*spans))), object).reshape([len(each) for each in spans])
    for axis, along in enumerate(spans, -axes):
        arrays = [_with_halos(array, along, axis) for array in arrays]
    of_planes = np.resize(np.array(quantizers, object), (*batch, *[1] * axes))
    arrays = [da.from_array(of_planes, chunks=(*image.chunks[:-axes], *[1] * axes)), *arrays]
    index = tuple(range(image.ndim))
    return da.blockwise(
        compute,
        (*index[:-axes], image.ndim, *index[-axes:]),
        *(da.from_array(tiles, chunks=1), index[-axes:]),
        *(part for array in arrays for part in (array, index)),
        token="texture-maps",
        new_axes={image.ndim: bands},
        adjust_chunks={axis: tuple(span.count for span in along) for axis, along in enumerate(spans, len(batch))},
        align_arrays=False,
        meta=np.empty((0,) * len(shape), np.float32),
    )


def _spans(axis: Span, chunks: tuple[int, ...]) -> list[Span]:
    """The cells of each chunk that has any."""
    edges = np.unique(np.cumsum((0, *chunks)) // axis.step).tolist()
    return [axis.part(start, stop) for start, stop in pairwise(edges)]


def _with_halos(array: da.Array, spans: list[Span], axis: int) -> da.Array:
    """Along this axis, one chunk for each span, holding all the pixels that its windows need."""
    sources = (array[(..., span.source, *[slice(None)] * (-1 - axis))] for span in spans)
    return da.concatenate([source.rechunk({axis: -1}, method="tasks") for source in sources], axis)


def _maps_of_chunk(
    spec: Spec,
    options: dict[str, Any],
    are_given: bool,
    tiles: np.ndarray,
    quantizers: np.ndarray,
    pixels: Any,
    mask: Any = None,
) -> np.ndarray:
    engine = _engine(spec, **options)
    planes = list(zip(_planes(pixels, mask, spec.axes), quantizers.flat, strict=True))
    for plane, quantizer in planes if are_given else ():  # the call read nothing, so only now can this be seen
        if survey(spec, [(plane.pixels, plane.valid)], quantizer).is_much_clipped:  # one text, so it is shown once
            warn(f"value_range={quantizer.range_text} clips over 5% of the valid pixels of a chunk")
    maps = [engine.tile(plane.pixels, plane.valid, tiles.item(), quantizer) for plane, quantizer in planes]
    return (maps[0] if len(maps) == 1 else np.stack(maps)).reshape(*pixels.shape[: -spec.axes], *maps[0].shape)


def _planes(pixels: Any, mask: Any, axes: int) -> list[Planes]:
    """The planes of one chunk, in host memory."""
    stack = as_planes(Luma(pixels), mask, axes).on_host()
    return [stack[index] for index in range(len(stack.pixels))]
