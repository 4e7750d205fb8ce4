"""xarray: what a DataArray says about its pixels, and maps with named bands and coordinates."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from texturegpu.errors import import_extra
from texturegpu.luma import Luma
from texturegpu.spec import Spec
from . import tensors
from .convert import as_numpy, is_lazy

_BAND = "band"


@dataclass(frozen=True)
class Labels:
    """The dimensions and coordinates of the maps' cells, without the band axis."""

    dims: tuple[Hashable, ...]
    coords: Any


def pixels_of(image: Any) -> Any:
    """The DataArray's data, invalid where it equals a `_FillValue` that has not been decoded to NaN."""
    fill = image.attrs.get("_FillValue")
    if fill is None:
        return image.data
    valid = image.data != (image.dtype.type(fill) if image.dtype.kind == "f" else fill)
    if is_lazy(valid):
        import dask.array

        return dask.array.ma.masked_where(~valid, image.data)
    return Luma(image.data, valid)


def mask_for(image: Any, mask: Any) -> Any:
    """A mask that names the dimensions of the DataArray `image`, in the image's axis order; any other as it is."""
    import xarray

    if not (isinstance(mask, xarray.DataArray) and set(mask.dims) <= set(image.dims)):
        return mask
    try:
        xarray.align(image, mask, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(f"mask is not allowed: give one with the image's sizes and coordinates ({error})") from error
    return mask.variable.set_dims(dict(image.sizes)).data


def labels_of_cells(image: Any, spec: Spec) -> Labels:
    """Each cell has the coordinates of the pixel whose window it is."""
    axes = zip(image.dims[-2:], image.shape[-2:], spec.step, strict=True)
    cells = image.isel({dim: slice(step // 2, size // step * step, step) for dim, size, step in axes})
    if _BAND in cells.dims or _BAND in cells.coords:
        cells = cells.rename({_BAND: f"input_{_BAND}"})
    return Labels(cells.dims, cells.coords.to_dataset().coords)  # without a reference to the pixels


def to_xarray(array: Any, names: list[str], labels: Labels | None, attrs: dict[str, Any]) -> Any:
    xarray = import_extra("xarray", "xarray", "to_xarray")
    labels = labels or Labels((*(f"dim_{axis}" for axis in range(array.ndim - 3)), "y", "x"), {})
    dims = (*labels.dims[:-2], _BAND, *labels.dims[-2:])
    data = as_numpy(array) if tensors.is_tensor(array) else array
    return xarray.DataArray(data, labels.coords, dims, "texture", attrs).assign_coords({_BAND: names})
