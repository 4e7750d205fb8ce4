"""The public way to a table with a row for each region."""

from typing import Any

from texturegpu.engine.inputs import uneven_spacing
from texturegpu.engine.tables import Table, TableEngine
from texturegpu.errors import warn
from texturegpu.interop import tensors
from texturegpu.interop.convert import as_luma, as_mask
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
    **settings: Any,
) -> Table:
    """Texture features of each labelled region, as the Image Biomarker Standardisation Initiative defines them [1]_.

    Parameters
    ----------
    image : array_like or Luma
        A plane or a volume, of any kind that `texture_maps` takes. Axes before those of `labels` are a batch.
    labels : array_like or Luma
        (H, W) or (D, H, W) integers or booleans. Each value above 0 is a region, which need not be connected.
    mask : array_like or Luma, optional
        False or 0 where a pixel takes no part.
    aggregate : {"3d", "2.5d", "2d"}
        In a volume: count across slices; count in each slice and pool the counts; or take the features of each slice.
    levels_per : {"region", "image"}
        What levels that depend on the data are fitted to.
    backend, device
        As for `Plan`.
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
    >>> import numpy as np
    >>> image = np.uint8([[0, 8, 0, 0], [0, 8, 0, 0]])
    >>> region_table(image, [[1, 1, 2, 2], [1, 1, 2, 2]], features="contrast")["contrast"].tolist()
    [0.75, 0.0]
    """
    with tensors.on_stream_of(image):
        luma, labels = as_luma(image), as_luma(labels).pixels
        if labels.ndim not in (2, 3):
            raise ValueError(f"labels of shape {labels.shape} are not allowed: give (H, W) or (D, H, W)")
        spec = RegionSpec.of(labels.ndim, settings | {"aggregate": aggregate, "levels_per": levels_per})
        if reason := uneven_spacing(spec.counting, luma.spacing):
            warn(reason)
        return TableEngine(spec, backend, device).table(luma, labels, as_mask(mask), warn)
