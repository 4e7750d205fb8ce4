"""xarray: what a DataArray says about its pixels, and maps with named bands and coordinates."""

import math
import operator
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from texturegpu.errors import import_extra, warn
from texturegpu.luma import Luma
from texturegpu.spec import Spec
from . import tensors
from .axes import channels_last, checked_axis, doubt_about
from .convert import as_mask, as_numpy, is_lazy
from .geospatial import PLANES, mapping_of

_BAND = "band"
_INPUT_BAND = f"input_{_BAND}"
_CHANNELS = _BAND, "channel", "c", "wavelength", "variable"
_NODATA = "_FillValue", "missing_value", "fill_value", "nodata", "nodatavals"  # the attributes that rioxarray reads


@dataclass(frozen=True)
class Labels:
    """The dimensions and coordinates of the maps' cells, without the band axis."""

    dims: tuple[Hashable, ...]
    coords: Any
    grid_mapping: Hashable | None = None


def with_plane_last(image: Any, channel_axis: Any, axes: int) -> tuple[Any, bool]:
    """The DataArray with its plane or volume last, and whether a name or `channel_axis` told which that is."""
    channel = () if channel_axis is None else (image.dims[checked_axis(channel_axis, image.ndim, axes)],)
    others = [dim for dim in image.dims if dim not in channel]
    by_name = {str(dim).lower(): dim for dim in others}
    named = next(([by_name[y], by_name[x]] for y, x in PLANES if y in by_name and x in by_name), None)
    if named and axes == 3:  # the depth is z, or else the last of the other dimensions that is not one of channels
        rest = sorted((dim for dim in others if dim not in named), key=lambda dim: not _is_of(dim, _CHANNELS))
        named = [*([by_name["z"]] if "z" in by_name else rest[-1:]), *named]
    is_by_bands = image.ndim > 2 and _is_of(image.dims[-1], (*_CHANNELS, "time"))
    if is_by_bands and not (named or channel or doubt_about(image.shape, axes)):  # a doubtful shape is warned of later
        warn(channels_last(image.shape))
    return image.transpose(..., *channel, *(named or others[-axes:])), bool(named or channel)


def _is_of(dim: Hashable, names: Sequence[str]) -> bool:
    return str(dim).lower().removesuffix("s") in names


def pixels_of(image: Any) -> Any:
    """The DataArray's data, invalid where it holds a nodata value that has not been decoded to NaN."""
    valid = _not_nodata(image)
    if is_lazy(valid):
        import dask.array

        return dask.array.ma.masked_where(~valid, image.data)
    return image.data if valid is None else Luma(image.data, valid)


def without_nodata(mask: Any) -> Any:
    """The DataArray, with 0 for its nodata."""
    return mask if (valid := _not_nodata(mask)) is None else mask.copy(data=mask.data * valid)


def _not_nodata(array: Any) -> Any:
    """None where the DataArray declares no nodata."""
    is_unpacked = {"scale_factor", "add_offset"} & array.encoding.keys()  # so that stored counts no longer apply
    values = []
    for name in _NODATA[: 1 if is_unpacked else None]:
        for value in np.ravel(array.attrs.get(name, ())).tolist()[: 1 if name == "nodatavals" else None]:
            with suppress(TypeError, ValueError), np.errstate(over="ignore"):  # None, or a word such as "none"
                number = value if isinstance(value, int) else float(value)
                values.append(array.dtype.type(number) if array.dtype.kind == "f" else number)
    return reduce(operator.and_, [array.data != value for value in set(values)]) if values else None


def mask_for(image: Any, mask: Any, given_dims: tuple[Hashable, ...], axes: int, name: str = "mask") -> Any:
    """The mask or labels, in the axis order of the DataArray `image`, whose dimensions came as `given_dims`."""
    import xarray

    if not (isinstance(mask, xarray.DataArray) and set(mask.dims) <= set(image.dims)):
        if mask is None or isinstance(mask, Luma) or given_dims == image.dims:
            return mask
        mask = as_mask(mask, may_stay_lazy=True)
        dims = [dim for dim in given_dims if mask.ndim != axes or dim in image.dims[-axes:]]
        if mask.shape != tuple(image.sizes[dim] for dim in dims):
            raise ValueError(
                f"the shape {mask.shape} is not allowed for {name}: give the image's shape, or its plane's"
            )
        return mask.transpose([dims.index(dim) for dim in image.dims if dim in dims])
    if not are_aligned(image, mask):
        raise ValueError(f"{name} must have the image's sizes and coordinates, {dict(image.sizes)}")
    return mask.variable.set_dims(dict(image.sizes)).data


def are_aligned(image: Any, mask: Any) -> bool:
    """Whether two DataArrays have the same sizes and coordinates, and the mask no dimension of its own."""
    import xarray

    with suppress(ValueError):
        xarray.align(image, mask, join="exact", copy=False)
        return set(mask.dims) <= set(image.dims)
    return False


def labels_of_cells(image: Any, spec: Spec) -> Labels:
    """Each cell has the coordinates of the pixel whose window it is."""
    axes = zip(image.dims[::-1], image.shape[::-1], spec.step[::-1], strict=False)
    cells = image.isel({dim: slice(step // 2, size // step * step, step) for dim, size, step in axes})
    if _BAND in cells.dims or _BAND in cells.coords:
        cells = cells.rename({_BAND: _INPUT_BAND})
    return Labels(cells.dims, cells.coords.to_dataset().coords, mapping_of(image))  # with no reference to the pixels


def input_bands(labels: Labels, shape: tuple[int, ...]) -> tuple[int | str, ...] | None:
    """The number or name of each plane's band, where a batch of this shape is of nothing but bands."""
    sizes = dict(zip(labels.dims, shape, strict=False))
    if _INPUT_BAND not in sizes or sizes[_INPUT_BAND] != math.prod(shape):
        return None
    return _bands_along(labels, _INPUT_BAND, sizes[_INPUT_BAND])


def _bands_along(labels: Labels, dim: Hashable, size: int) -> tuple[int | str, ...]:
    """By its coordinate, if that holds whole numbers or names that tell them apart, and else counted from 1."""
    values = labels.coords[dim].values.tolist() if dim == _INPUT_BAND and dim in labels.coords else []
    are_labels = len(set(values)) == size and all(type(each) in (int, str) for each in values)
    return tuple(values if are_labels else range(1, size + 1))


def plain_labels(batch_axes: int, axes: int, bands: Sequence[int | str] | None) -> Labels:
    """For maps that come from no DataArray."""
    if bands and batch_axes == 1:
        coords = import_extra("xarray", "xarray", "to_xarray").Coordinates({_INPUT_BAND: list(bands)})
        return Labels((_INPUT_BAND, *"zyx"[-axes:]), coords)
    return Labels((*(f"dim_{axis}" for axis in range(batch_axes)), *"zyx"[-axes:]), {})


def planes_of(labels: Labels, shape: tuple[int, ...]) -> Sequence[int | str]:
    """What to call each plane of any batch: a number from 1, or along several axes a name such as time2_b3."""
    sizes = {dim: size for dim, size in zip(labels.dims, shape, strict=False) if size != 1}
    if len(sizes) < 2:
        return range(1, math.prod(shape) + 1)
    parts = (
        [
            f"{'b' if dim == _INPUT_BAND else dim}{n}" if isinstance(n, int) else n
            for n in _bands_along(labels, dim, size)
        ]
        for dim, size in sizes.items()
    )
    return ["_".join(each) for each in product(*parts)]


def without_batch(labels: Labels, axes: int) -> Labels:
    kept = {name: each.variable for name, each in labels.coords.items() if set(each.dims) <= set(labels.dims[-axes:])}
    return Labels(labels.dims[-axes:], kept, labels.grid_mapping)


def to_xarray(array: Any, names: list[str], labels: Labels, attrs: dict[str, Any], axes: int) -> Any:
    xarray = import_extra("xarray", "xarray", "to_xarray")
    dims = (*labels.dims[:-axes], _BAND, *labels.dims[-axes:])
    data = as_numpy(array) if tensors.is_tensor(array) else array
    return xarray.DataArray(data, labels.coords, dims, "texture", attrs).assign_coords({_BAND: names})
