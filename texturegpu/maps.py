"""The result of a call, and its way to a file and back."""

import io
import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from texturegpu.arrays import to_host
from texturegpu.errors import WrongArgument, suggestion, warn
from texturegpu.interop import geospatial, labelled
from texturegpu.interop.convert import as_luma, as_numpy, is_lazy
from texturegpu.io.georeference import Georeference
from texturegpu.io.store.geotags import georeference_of_cells
from texturegpu.io.store.header import Header, folded_names
from texturegpu.io.store.reading import read_header, read_values
from texturegpu.io.store.writing import COG_MEMORY, tile_writer
from texturegpu.preview import contact_sheet, middle_slice, thinned_image
from texturegpu.quantize import Quantizer
from texturegpu.quantize.given import GivenLevels
from texturegpu.spec import Spec
from texturegpu.spec.bands import common_bands

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMES_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class Maps:
    """Texture maps, with the settings that made them.

    Attributes
    ----------
    array : array
        float32, shaped (..., bands, H, W) or (..., bands, D, H, W), of the same kind as the input.
    names : list of str
        One name for each band.
    spec : Spec
        What was computed.

    Examples
    --------
    >>> import numpy as np, texturegpu as tg
    >>> maps = tg.texture_maps(np.zeros((48, 64), np.uint8))
    >>> maps["entropy"].shape, maps.names[:2], maps.value_range
    ((48, 64), ['contrast', 'dissimilarity'], (0.0, 256.0))
    """

    array: Any
    names: list[str]
    spec: Spec
    _quantizers: tuple[Quantizer, ...]  # one for all the planes, or one for each
    _georeference: Any = None  # of the input plane, or the volume's placement
    _labels: Any = None  # of the cells, where the input was a DataArray
    _input_bands: tuple[int | str, ...] | None = None  # of each plane
    _levels_given: bool = False

    @property
    def value_range(self) -> tuple[Any, Any]:
        """The (lo, hi) that was used: two floats, or two arrays where each plane of a batch has its own range."""
        if len(self._quantizers) == 1:
            return self._quantizers[0].lo, self._quantizers[0].hi
        ends = np.array([(each.lo, each.hi) for each in self._quantizers]).reshape(
            *self.array.shape[: -self.spec.axes - 1], 2
        )
        return ends[..., 0], ends[..., 1]

    def __getitem__(self, name: str) -> Any:
        """One band by its name, (..., H, W); or all the bands of a feature that has several, (..., n, H, W).

        Of several input bands, a name such as "b2_contrast" gives that one plane.
        """
        key = name.lower() if isinstance(name, str) else repr(name)
        cells = [slice(None)] * self.spec.axes
        if key in self.names:
            return self.array[..., self.names.index(key), *cells]
        flat = [each.lower() for each in folded_names(self._input_bands or (), self.names)]
        if key in flat:
            return self.array.reshape(len(flat), *self.array.shape[-len(cells) :])[flat.index(key)]
        bands = common_bands(self.spec, [each.levels for each in self._quantizers])
        found = [index for index, band in enumerate(bands) if band.feature.name == key]
        if not found:
            raise KeyError(f"no band {name!r}; {suggestion(key, self.names)}The features: {self.spec.features}")
        return self.array[..., found[0] if len(found) == 1 else slice(found[0], found[-1] + 1), *cells]

    def __iter__(self) -> Iterator[str]:
        """The band names."""
        return iter(self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """So that NumPy takes the maps for their `array`, and not for one opaque object."""
        return np.array(self.array, dtype, copy=copy)

    def __repr__(self) -> str:
        names = (
            self.names if len(self.names) <= _NAMES_SHOWN else [*self.names[: _NAMES_SHOWN - 1], "...", self.names[-1]]
        )
        library = type(self.array).__module__.partition(".")[0]
        span = "({:g}, {:g})".format(*self.value_range) if len(self._quantizers) == 1 else "one for each plane"
        return (
            f"<Maps: {library} float32 {tuple(self.array.shape)}\n"
            f"  bands: {', '.join(names)}\n"
            f"  value_range: {span}\n"
            f"  spec: {self.spec!r}>"
        )

    def to_xarray(self, *, flat: bool = False) -> Any:
        """The maps as an `xarray.DataArray`, with the names along a dimension "band". Needs the xarray extra.

        Parameters
        ----------
        flat : bool
            Fold a batch into "band", with names such as "b2_contrast", and list the names in the attribute
            "long_name". That is what rioxarray's `to_raster` needs.

        Returns
        -------
        xarray.DataArray
            It keeps the dimensions and coordinates of a DataArray input; under `step`, a cell has those of the pixel
            whose window it is. Maps that lie on the ground have the CRS, transform and cell centres that `save` gives
            them. Its attributes hold the Spec, as JSON, the value range and nodata. Dask maps stay lazy.
        """
        attrs: dict[str, Any] = {
            "spec": json.dumps(self.spec.to_dict()),
            "value_range": np.stack(self.value_range, -1).ravel().tolist(),
            "_FillValue": np.float32(np.nan),
        }
        array, names, axes = self.array, self.names, self.spec.axes
        batch = tuple(array.shape[: -axes - 1])
        labels = self._labels or labelled.plain_labels(len(batch), axes, self._input_bands)
        if flat:
            attrs["long_name"] = folded_names(self._input_bands or labelled.planes_of(labels, batch), names)
            names, labels = list(attrs["long_name"]), labelled.without_batch(labels, axes)
            array = array.reshape(len(names), *array.shape[-axes:])
        maps = labelled.to_xarray(array, names, labels, attrs, axes)
        if not (isinstance(self._georeference, Georeference) and axes == 2):
            return maps
        from texturegpu.io.ground import ground_of_tags

        if self._georeference.rpcs:
            warn("a DataArray carries no RPCs, so these maps lose them; `save` keeps them")
        cells = ground_of_tags(georeference_of_cells(self._georeference, self.spec))
        return geospatial.placed(maps, cells, self.spec.step, labels.grid_mapping)

    def save(self, path: str | os.PathLike[str], *, compress: str | None = None, format: str | None = None) -> Path:
        """Store the maps with their names, Spec, range and place, for `read_maps`.

        Parameters
        ----------
        path : path
            Ends in .tif, .tiff, .npy, .nii or .nrrd. A volume's TIFF is OME-TIFF, and a .npy gets a .json beside it.
            It is replaced, whole or not at all.
        compress : {"zstd", "deflate"}, optional
            For a TIFF.
        format : {"cog"}, optional
            Make the TIFF a cloud-optimised GeoTIFF: tiled, with overviews and statistics, and by default deflated.

        Returns
        -------
        Path
        """
        if format not in (None, "cog"):
            raise WrongArgument("format", format, "give 'cog' or None; the path's ending chooses the other formats")
        saved = save_maps(self, path, compress=compress, cog=format == "cog")
        is_paged = math.prod(self.array.shape[:-3]) > 1 and not self._input_bands and ".tif" in saved.suffix.lower()
        if is_paged and isinstance(self._georeference, Georeference) and self.spec.axes == 2:
            warn(f"GDAL opens only the first plane of {saved}; for one raster, use to_xarray(flat=True).rio.to_raster")
        return saved

    def plot(self, image: Any = None) -> "Figure":
        """Draw each band of one plane, with its colour scale. Of a volume, the middle slice of those with values.

        Parameters
        ----------
        image : array_like or Luma, optional
            Shown before the bands.

        Returns
        -------
        matplotlib.figure.Figure
            A notebook shows it; elsewhere, call its `savefig`.
        """
        array, title = as_numpy(self.array), ""
        shown: Any = ...
        if array.ndim - 1 == self.spec.axes == 3:
            cell, z = middle_slice(~np.isnan(array[0]).all(axis=(1, 2)).repeat(self.spec.step[0]), self.spec)
            array, title, shown = array[:, cell], f"Texture maps, slice {z}", z
        if image is not None:
            luma = as_luma(image)
            shown = 0 if self._input_bands and luma.pixels.ndim == 3 > self.spec.axes else shown
            pixels, valid = to_host(luma.pixels[shown]), None if luma.valid is None else to_host(luma.valid[shown])
            image = thinned_image([(pixels, valid)], pixels.shape)
        figure = contact_sheet(array, header_of(self), image, title)
        # Without this, a notebook draws a figure only after pyplot has been used.
        figure._repr_png_ = partial(_png, figure)  # type: ignore[attr-defined]
        return figure


def header_of(maps: Maps, provenance: Mapping[str, Any] | None = None) -> Header:
    shape = tuple(map(int, maps.array.shape))
    return Header(
        maps.spec,
        maps._quantizers,
        tuple(maps.names),
        shape,
        maps._georeference,
        provenance or {},
        input_bands=maps._input_bands,
        levels_given=maps._levels_given,
    )


def levels_of(earlier: Any) -> GivenLevels:
    """What `levels_from` stands for. Of stored maps, only the header is read."""
    if not isinstance(earlier, Maps | str | os.PathLike):
        raise WrongArgument("levels_from", earlier, "give a Maps, or the path of stored maps")
    header = header_of(earlier) if isinstance(earlier, Maps) else read_header(earlier)
    return GivenLevels(header.spec, header.quantizers, header.input_bands)


def save_maps(
    maps: Maps,
    path: str | os.PathLike[str],
    *,
    compress: str | None = None,
    provenance: Mapping[str, Any] | None = None,
    overwrite: bool = True,
    cog: bool = False,
    memory: int = COG_MEMORY,
) -> Path:
    """`Maps.save`, with what the command adds. A Dask array is computed a row or slab of chunks at a time."""
    array, first, axes = maps.array, 0, maps.spec.axes
    others = [slice(None)] * (axes - 1)
    header = header_of(maps, provenance)
    with tile_writer(Path(path), header, compress=compress, overwrite=overwrite, cog=cog, memory=memory) as write:
        for count in array.chunks[-axes] if is_lazy(array) else [array.shape[-axes]]:
            write(as_numpy(array[..., first : first + count, *others]), first, *[0] * len(others))
            first += count
    return Path(path)


def read_maps(path: str | os.PathLike[str]) -> Maps:
    """Read the maps that `texturegpu run` or `Maps.save` wrote.

    Parameters
    ----------
    path : str or path
        A TIFF, .nii or .nrrd, or either file of a .npy and .json pair.

    Returns
    -------
    Maps
        With a NumPy array, and the band names, Spec and value range that were stored. The maps of several input
        bands come as they were saved, shaped (input bands, bands, H, W).

    Raises
    ------
    InputError
        The file is missing, damaged, cut short, not stored maps, or of a newer format version.

    Examples
    --------
    >>> read_maps("out/brick.texture.tif")["contrast"].shape  # doctest: +SKIP
    (512, 512)
    """
    array, header = read_values(Path(path))
    return Maps(
        array,
        list(header.names),
        header.spec,
        header.quantizers,
        header.georeference,
        None,
        header.input_bands,
        header.levels_given,
    )


def _png(figure: "Figure") -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()
