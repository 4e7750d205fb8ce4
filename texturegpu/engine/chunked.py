"""Dask arrays: lazy maps, one tile for each chunk, with the same bits as the whole image."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np

from texturegpu.backends.base import Planes, to_host
from texturegpu.engine import Engine, Warn
from texturegpu.engine.inputs import as_planes
from texturegpu.errors import wrong_argument
from texturegpu.grid import Span, Tile, whole
from texturegpu.interop.convert import as_luma, as_mask, is_instance
from texturegpu.luma import Luma
from texturegpu.maps import Maps
from texturegpu.quantize import Quantizer, Survey, fit_quantizer, fixed_quantizer, poor_fit, ranks, survey
from texturegpu.spec import Spec
from texturegpu.spec.bands import band_names

_engine = lru_cache(8)(Engine)  # each process opens its own, and keeps it for the next chunk


def lazy_maps(spec: Spec, options: dict[str, Any], image: da.Array, mask: Any, warn: Warn) -> Maps:
    """Nothing is computed here but levels that depend on the data."""
    arrays = _chunked_alike(image, mask)
    if fixed := fixed_quantizer(spec, image.dtype):
        quantizers = [fixed]
    else:
        quantizers, surveys = _fit(spec, arrays)
        if reason := next(filter(None, map(poor_fit, quantizers, surveys)), None):
            warn(reason)
    names, *others = {band_names(spec, each.levels) for each in quantizers} or {band_names(spec, spec.levels)}
    if others:
        raise wrong_argument("bin_width", spec.bin_width, "the planes get different numbers of bands; give `levels`")
    options = {**options, "threads": options["threads"] or 1}  # Dask's own threads fill the cores
    return Maps(_graph(spec, options, arrays, quantizers, len(names)), list(names), spec, tuple(quantizers))


def _chunked_alike(image: da.Array, mask: Any) -> list[da.Array]:
    """The image and, if there is one, the mask, in the same chunks, none of them empty."""
    if is_instance(mask, "xarray", "DataArray"):
        mask = mask.data
    if not isinstance(mask, da.Array):
        mask = as_mask(mask)
    for name, array in ("image", image), ("mask", mask):
        if array is not None and math.isnan(array.size):
            raise ValueError(f"{name} of shape {array.shape} is not allowed: call its compute_chunk_sizes() first")
    stand_in = np.broadcast_to(np.zeros((), image.dtype), image.shape)  # for the Engine's checks, without the values
    as_planes(Luma(stand_in), None if mask is None else np.broadcast_to(True, mask.shape))
    image = image.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in image.chunks))
    if mask is None:
        return [image]
    if not isinstance(mask, da.Array):
        mask = da.from_array(mask, chunks=(-1,) * (mask.ndim - 2) + image.chunks[-2:])
    mask = mask.map_blocks(as_mask, meta=np.empty((0,) * mask.ndim, mask.dtype))  # broadcasting drops masked entries
    return [image, da.broadcast_to(mask, image.shape).rechunk(image.chunks)]


def _fit(spec: Spec, arrays: list[da.Array]) -> tuple[list[Quantizer], list[Survey]]:
    """The quantizer and survey of each whole plane."""
    surveys = _sum_over_chunks(partial(_survey, spec), arrays)
    quantizers = []
    for index, found in zip(np.ndindex(arrays[0].shape[:-2]), surveys, strict=True):
        histogram = partial(_histogram, [array[index] for array in arrays])
        quantizers.append(fit_quantizer(spec, found, partial(ranks.select, found=found, histogram_of_all=histogram)))
    return quantizers, surveys


def _survey(spec: Spec, pixels: np.ndarray, valid: np.ndarray | None) -> Survey:
    return survey(spec, [(pixels, valid)])


def _histogram(plane: list[da.Array], cuts: np.ndarray) -> ranks.Histogram:
    return _sum_over_chunks(partial(ranks.histogram, cuts), plane)[0]


def _sum_over_chunks(measure: Callable[..., Any], arrays: list[da.Array]) -> list[Any]:
    """For each plane, the sum of `measure(pixels, valid)` over its chunks. This computes."""
    image = arrays[0]
    chunks = (*image.chunks[:-2], *((1,) * count for count in image.numblocks[-2:]))
    meta = np.empty((0,) * image.ndim, object)
    measures = da.map_blocks(partial(_measure_planes, measure), *arrays, chunks=chunks, meta=meta)
    return measures.sum(axis=(-2, -1), keepdims=True).compute().ravel().tolist()


def _measure_planes(measure: Callable[..., Any], pixels: Any, mask: Any = None) -> np.ndarray:
    measures = [measure(plane.pixels, plane.valid) for plane in _planes(pixels, mask)]
    return np.array(measures, object).reshape(*pixels.shape[:-2], 1, 1)


def _graph(
    spec: Spec, options: dict[str, Any], arrays: list[da.Array], quantizers: Sequence[Quantizer], bands: int
) -> da.Array:
    image = arrays[0]
    everything = whole(spec, image.shape[-2:])
    if 0 in (shape := (*image.shape[:-2], bands, *everything.shape)):
        return da.empty(shape, dtype=np.float32, chunks=-1)
    rows, columns = _spans(everything.rows, image.chunks[-2]), _spans(everything.columns, image.chunks[-1])
    tiles = da.from_array(np.array([[Tile(row, column) for column in columns] for row in rows], object), chunks=1)
    of_planes = np.resize(np.array(quantizers, object), (*image.shape[:-2], 1, 1))
    batch = [f"batch{axis}" for axis in range(image.ndim - 2)]
    indexed = [(tiles, ("y", "x")), (da.from_array(of_planes, chunks=(*image.chunks[:-2], 1, 1)), (*batch, "y", "x"))]
    indexed += [(_with_halos(_with_halos(array, rows, -2), columns, -1), (*batch, "y", "x")) for array in arrays]
    return da.blockwise(
        partial(_maps_of_chunk, spec, options),
        (*batch, "band", "y", "x"),
        *(part for pair in indexed for part in pair),
        token="texture-maps",
        new_axes={"band": bands},
        adjust_chunks={"y": tuple(row.count for row in rows), "x": tuple(column.count for column in columns)},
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
    spec: Spec, options: dict[str, Any], tiles: np.ndarray, quantizers: np.ndarray, pixels: Any, mask: Any = None
) -> np.ndarray:
    engine = _engine(spec, **options)
    planes = zip(_planes(pixels, mask), quantizers.flat, strict=True)
    maps = [engine.tile(plane.pixels, plane.valid, tiles.item(), quantizer) for plane, quantizer in planes]
    return (maps[0] if len(maps) == 1 else np.stack(maps)).reshape(*pixels.shape[:-2], *maps[0].shape)


def _planes(pixels: Any, mask: Any) -> list[Planes]:
    """The planes of one chunk, in host memory."""
    stack = as_planes(as_luma(pixels[None, None]), mask)  # the new axes keep a narrow chunk from looking like colour
    stack = Planes(to_host(stack.pixels), to_host(stack.valid))
    return [stack[index] for index in range(len(stack.pixels))]
