"""Other libraries' arrays, in and out of an Engine. No library is imported until one of its arrays arrives."""

from dataclasses import replace
from typing import Any

from texturegpu.engine import Engine, Warn
from texturegpu.interop import tensors
from texturegpu.interop.convert import as_luma, as_mask, as_out, is_instance, is_plain
from texturegpu.maps import Maps


def maps_of(engine: Engine, options: dict[str, Any], image: Any, mask: Any, out: Any, warn: Warn) -> Maps:
    """The maps of any kind of image. `options` opens the same Engine in another process."""
    if isinstance(out, Maps):
        out = out.array
    if is_plain(image) and (mask is None or is_plain(mask)) and (out is None or is_plain(out)):
        return engine.maps(image, mask, out=out, warn=warn)

    if is_instance(image, "xarray", "DataArray"):
        from texturegpu.interop import labelled

        maps = maps_of(engine, options, labelled.pixels_of(image), labelled.mask_for(image, mask), out, warn)
        return replace(maps, _labels=labelled.labels_of_cells(image, engine.spec))

    if is_instance(image, "dask.array", "Array"):
        from texturegpu.engine.chunked import lazy_maps

        if out is not None:
            raise ValueError("out is not allowed with a Dask image: the maps are lazy, so use dask.array.store")
        return lazy_maps(engine.spec, options, image, mask, warn)

    with tensors.on_stream_of(image):
        maps = engine.maps(as_luma(image), as_mask(mask), out=as_out(out), warn=warn)
        if tensors.is_tensor(out):
            return replace(maps, array=out)
        return replace(maps, array=tensors.like(image, maps.array)) if tensors.is_tensor(image) else maps
