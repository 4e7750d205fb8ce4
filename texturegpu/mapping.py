"""The maps of any kind of image. Its arrays are converted once on the way in, and once on the way out."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, is_of_cupy, is_on_device
from texturegpu.engine import Engine, spacing_warning
from texturegpu.engine.maps import Sweep, header_of
from texturegpu.engine.repeats import KnownCalls, layout_of
from texturegpu.engine.tiles import TiledImage
from texturegpu.errors import Warn, WrongArgument, warn
from texturegpu.grid import whole
from texturegpu.image import Image
from texturegpu.image.luma import Luma
from texturegpu.image.stacking import stack_channels
from texturegpu.inputs.calls import CallInput, take_input
from texturegpu.interop import data_arrays, tensors
from texturegpu.interop.checks import as_booleans, check_out
from texturegpu.interop.convert import as_out, is_lazy
from texturegpu.maps import Maps
from texturegpu.quantize import Quantizers
from texturegpu.quantize.fitting import fit_levels, fixed_levels
from texturegpu.quantize.given import GivenLevels
from texturegpu.quantize.warnings import level_warnings
from texturegpu.spec import Spec
from texturegpu.spec.filters import Filter
from texturegpu.spec.responses import responses
from texturegpu.transforms import preprocess, transformed
from texturegpu.transforms.alignment import resampled_to
from texturegpu.transforms.values import WithoutOutliers
from texturegpu.writers.header import Header


def maps_of(
    engine: Engine,
    image: Any,
    mask: Any = None,
    *,
    out: Any = None,
    levels: GivenLevels | None = None,
    known: KnownCalls | None = None,
    warn: Warn = warn,
    **keywords: Any,
) -> Maps:
    """`known` are earlier calls that this one may repeat. The keywords are those of `take_input`."""
    if isinstance(out, Maps):
        out = out.array
    is_bare = mask is None and levels is None and not keywords and is_of_cupy(image)
    key = layout_of(Planes(image)) if is_bare and image.ndim == 2 else None
    if known and key in known:
        repeated = _repeated(known, key, Planes(image), as_out(out))
        if repeated:
            return repeated if out is None else replace(repeated, array=tensors.as_given(repeated.array, image, out))
    with ExitStack() as files, tensors.on_stream_of(image):
        taken = take_input(image, engine.spec, mask, None, files, uses_card=engine.uses_card, **keywords)
        first = taken.subjects[0]
        engine = engine.for_image(first.image)
        if taken.lazy is None:
            maps = _computed(engine, taken, as_out(out), levels, known, key, warn)
        elif out is None:
            maps = _lazy(engine, taken, levels, warn)
        else:
            raise ValueError("out is not allowed with a Dask image: the maps are lazy, so use dask.array.store")
        taken.give_remarks(warn)
        coordinates = None
        if taken.named is not None and not engine.spec.spacing:  # which leaves the input's coordinates behind
            cells = first.cells or whole(engine.spec, first.image.shape)
            coordinates = data_arrays.coordinates_of_cells(taken.named, cells)
        return Maps(tensors.as_given(maps.array, image, out), maps.header, coordinates)


def _computed(
    engine: Engine,
    taken: CallInput,
    out: Any,
    levels: GivenLevels | None,
    known: KnownCalls | None,
    key: object,
    warn: Warn,
) -> Maps:
    """`key` is that of a bare array, under which a later call finds this one without even checking its arguments."""
    first = taken.subjects[0]
    image = frames_as_planes(taken)
    tiled = TiledImage(image, first.area)
    given = given_levels(levels, engine.spec, image, warn)
    callers = taken.luma.pixels if taken.luma else np.empty(0)
    if known is None or given or first.cells or engine.spec.filters or not is_on_device(callers):
        key = None
    elif key is None or image is not taken.luma:
        key = layout_of(tiled.planes), taken.batch_shape, image.declared_scales, image.geometry, image.channels
        key = key, image.metadata.plane_channels
        repeated = key in known and _repeated(known, key, tiled.planes, out)
        if repeated:
            return repeated

    sweep = Sweep(engine, tiled, warn, given, first.cells)
    header = _with_levels(sweep.header(taken.batch_shape), levels)
    if out is not None:
        check_out(out, header.shape, callers, taken.mask)
    array = sweep.maps(header, out, beside=callers)
    if key and known is not None:
        known.remember(key, sweep, header, array)
    return Maps(array, header)


def _repeated(known: KnownCalls, key: object, planes: Planes, out: Any) -> Maps | None:
    call = known.get(key)
    if call:
        if out is not None:
            check_out(out, call.header.shape, planes.pixels, planes.valid)
        done = call.repeat(planes, out)
        if done and done[1]:
            return Maps(done[0], call.header)
    known.pop(key, None)  # the long way warns of flat planes, and more of them may follow
    return None


def frames_as_planes(taken: CallInput) -> Image:
    """Return one image with the planes of all the frames."""
    images = [subject.image for subject in taken.subjects]
    if len(images) == 1:
        return images[0]
    if len({image.shape for image in images}) > 1:
        raise WrongArgument("image", images[0].metadata.name, "its frames differ in size; choose some with frames")
    of_a_frame = images[0].plane_channels if images[0].channels or images[0].metadata.responses else ()
    return stack_channels(images).described(plane_channels=of_a_frame * len(images))


def given_levels(levels: GivenLevels | None, spec: Spec, image: Image, warn: Warn) -> Quantizers | None:
    if levels is None:
        return None
    levels.in_spec(spec)  # which refuses too many
    return levels.for_image(image, warn)


def _with_levels(header: Header, levels: GivenLevels | None) -> Header:
    """Return a header whose Spec has the levels that were given, or the one range that a batch was pooled to."""
    spec, quantizers = header.spec, header.quantizers
    if levels:
        return replace(header, spec=levels.in_spec(spec), levels_given=True)
    if len(quantizers) == 1 and spec.shares_levels_per == "run" and not spec.fits_auto_range:
        return replace(header, spec=replace(spec, value_range=(quantizers[0].lo, quantizers[0].hi)))
    return header


def _lazy(engine: Engine, taken: CallInput, levels: GivenLevels | None, warn: Warn) -> Maps:
    """Return Dask maps. Nothing is computed here but levels that depend on the data."""
    from texturegpu.interop import dask

    spec, (subject,), image = engine.spec, taken.subjects, taken.subjects[0].image
    assert taken.luma
    if subject.cells:
        raise ValueError("bounds or crop is not allowed with a Dask image: the maps are lazy, so take a part of them")
    of_luma = replace(spec, stain=None)  # which has been taken
    pixels = dask.transformed(taken.luma, taken.lazy, partial(preprocess, spec=of_luma))
    if is_lazy(taken.mask):
        mask = taken.mask.map_blocks(as_booleans, taken.keep, meta=np.empty((0,) * taken.mask.ndim, bool))
        if spec.spacing:
            mask = dask.chunked_like(taken.lazy, mask)
            stand_in = Luma(np.broadcast_to(True, mask.shape), spacing=taken.luma.spacing)
            spacing = image.geometry.spacing if image.geometry and len(image.shape) == 3 else None
            grid = Luma(np.broadcast_to(True, image.shape), georeference=image.geometry, spacing=spacing)
            mask = dask.transformed(stand_in, mask, partial(resampled_to, image=grid))
        pixels = dask.under_mask(pixels, mask)
    if subject.mask:
        counted = subject.mask.as_mask().read().pixels
        shape = pixels.shape if len(counted) > 1 else counted.shape[1:]
        pixels = dask.under_mask(pixels, counted.reshape(shape))
    if spec.outliers:
        stand_in = Luma(np.broadcast_to(np.zeros((), pixels.dtype), pixels.shape), spacing=taken.luma.spacing)
        pixels = dask.transformed(stand_in, pixels, partial(WithoutOutliers, spec=spec))
    if spec.filters:
        filters = (partial(_response, of_luma, each) for each in responses(spec, spec.axes))
        pixels = dask.stacked_under(
            [dask.transformed(taken.luma, taken.lazy, each) for each in filters], pixels, spec.axes
        )

    values = dask.ChunkedValues(pixels, spec)
    known = given_levels(levels, spec, image, warn) or fixed_levels(spec, image)
    quantizers = known or fit_levels(spec, values, image)
    reasons = [spacing_warning(spec, image)]
    if not known:
        reasons += level_warnings(spec, image, quantizers, values.surveys, values.sample)
    for reason in filter(None, reasons):
        warn(reason)
    header = header_of(spec, image, quantizers, whole(spec, image.shape), taken.batch_shape)
    maps = dask.lazy_maps(engine, pixels, replace(header, levels_given=levels is not None))
    return Maps(maps, _with_levels(header, levels))


def _response(spec: Spec, response: Filter, image: Image) -> Image:
    from texturegpu.transforms.filters import Filtered

    return Filtered(transformed(image, spec), response)
