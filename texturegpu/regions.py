"""The public way to a table with a row for each region."""

from typing import Any

import numpy as np

from texturegpu.engine.inputs import uneven_spacing
from texturegpu.engine.tables import Table, TableEngine
from texturegpu.errors import warn
from texturegpu.intake import as_from_file, laid_on, take_in
from texturegpu.interop import labelled, tensors
from texturegpu.interop.axes import doubt_about
from texturegpu.interop.convert import as_luma, as_mask, is_data_array
from texturegpu.luma import Luma
from texturegpu.spec.regions import RegionSpec


def region_table(
    image: Any,
    labels: Any,
    *,
    mask: Any = None,
    aggregate: str = "3d",
    levels_per: str = "region",
    backend: str = "auto",
    device: int | None = None,
    channel_axis: int | None = None,
    **settings: Any,
) -> Table:
    """Texture features of each labelled region, as the Image Biomarker Standardisation Initiative defines them [1]_.

    Parameters
    ----------
    image : array_like or Luma
        A plane or a volume, of any kind that `texture_maps` takes. Axes before those of `labels` are a batch.
    labels : array_like or Luma
        (H, W) or (D, H, W) integers or booleans. Each value above 0 is a region, which need not be connected. What
        `read_luma` or `read_volume` gave is read by its stored values, and laid on the image by its place.
    mask : array_like or Luma, optional
        False or 0 where a pixel takes no part, as for `texture_maps`.
    aggregate : {"3d", "2.5d", "2d"}
        In a volume: count across slices; count in each slice and pool the counts; or take the features of each slice.
    levels_per : {"region", "image"}
        What levels that depend on the data are fitted to.
    backend, device
        As for `Plan`.
    channel_axis : int, optional
        The axis of colours or bands, which becomes the last of the batch.
    **settings
        Any argument of `Spec` but those of windows. Any feature or family can be asked for.

    Returns
    -------
    dict of numpy.ndarray
        The columns `label`, `pixels`, `levels`, `lo` and `hi`, then a float64 one for each band; in a batch, `plane`
        comes first. Rows are in rising order of label. A feature is NaN where its region has nothing to count.

    References
    ----------
    .. [1] A. Zwanenburg, S. Leger, M. Vallières and S. Löck, "Image biomarker standardisation initiative",
       arXiv:1612.07003.

    Examples
    --------
    >>> image = np.uint8([[0, 8, 0, 0], [0, 8, 0, 0]])
    >>> region_table(image, [[1, 1, 2, 2], [1, 1, 2, 2]], features="contrast")["contrast"].tolist()
    [0.75, 0.0]
    """
    with tensors.on_stream_of(image):
        if is_data_array(labels):
            labels = _with_named_axes_last(labels)
        elif not isinstance(labels, Luma):
            labels = as_luma(labels, name="labels").pixels
        shape = tuple(np.shape(labels.pixels if isinstance(labels, Luma) else labels))
        if (axes := len(shape)) not in (2, 3):
            raise ValueError(f"labels of shape {shape} are not allowed: give (H, W) or (D, H, W)")
        luma, mask, named, knows_plane = take_in(image, mask, channel_axis, axes, warn, may_stay_lazy=False)
        settings |= {"aggregate": aggregate, "levels_per": levels_per}
        spec = RegionSpec.of(axes, settings, is_one_slice=luma.pixels.shape[-3:-2] == (1,))
        labels = as_from_file(labels, luma, named) if is_data_array(labels) else labels
        if named is not None:
            labels = _in_order_of(named, labels, image.dims, axes)
        labels = laid_on(luma, labels, axes, warn, as_labels=True) if isinstance(labels, Luma) else as_mask(labels)
        knows_plane |= axes == 2 and luma.pixels.shape[-2:] == shape
        doubt = None if knows_plane else doubt_about(luma.pixels.shape, axes)
        for reason in filter(None, (doubt, uneven_spacing(spec.counting, luma.spacing))):
            warn(reason)
        return TableEngine(spec, backend, device).table(luma, labels, mask, warn)


def _with_named_axes_last(labels: Any) -> Any:
    """Of a DataArray, with no region where it has nodata. The lone band of a raster does not make it a volume."""
    if labels.ndim == 3 and labels.sizes.get("band") == 1:
        labels = labels.squeeze("band", drop=True)
    labels = labelled.without_nodata(labels).fillna(0)
    return labelled.with_plane_last(labels, None, labels.ndim)[0]


def _in_order_of(image: Any, labels: Any, given_dims: tuple[Any, ...], axes: int) -> Any:
    """As a mask is, for the plane or volume of the DataArray `image`."""
    plane = image.isel(dict.fromkeys(image.dims[:-axes], 0), drop=True)
    return labelled.mask_for(plane, labels, tuple(dim for dim in given_dims if dim in plane.dims), axes, "labels")
