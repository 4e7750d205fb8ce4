"""The way in for a caller's image and what lies on it, whatever kind of array each is."""

from dataclasses import replace
from typing import Any, NamedTuple

from texturegpu.engine import Warn
from texturegpu.interop import geospatial, labelled
from texturegpu.interop.axes import channels_before_plane
from texturegpu.interop.convert import as_luma, as_mask, as_numpy, is_data_array, is_lazy
from texturegpu.luma import Luma


class Intake(NamedTuple):
    luma: Luma  # with its plane or volume last
    mask: Any  # an array that lies on it, or None
    named: Any  # the image in the same order, if it came as a DataArray
    knows_plane: bool  # from names or arguments, so that its shape need not be doubted


def take_in(image: Any, mask: Any, channel_axis: int | None, axes: int, warn: Warn, may_stay_lazy: bool) -> Intake:
    named, knows_plane = None, channel_axis is not None
    if is_data_array(image):
        named, knows_plane = labelled.with_plane_last(image, channel_axis, axes)
        luma, channel_axis = as_luma(labelled.pixels_of(named), may_stay_lazy), None
        luma = replace(luma, georeference=_place_of(named) if axes == 2 else None)
    else:
        luma = as_luma(image, may_stay_lazy)
    if is_data_array(mask):
        mask = as_from_file(labelled.without_nodata(mask), luma, named)
    if named is not None:
        mask = labelled.mask_for(named, mask, image.dims, axes)
    from_file, mask = (mask, None) if isinstance(mask, Luma) else (None, as_mask(mask, is_lazy(luma.pixels)))
    if channel_axis is not None:
        luma, mask = channels_before_plane(luma, mask, channel_axis, axes)
    mask = mask if from_file is None else laid_on(luma, from_file, axes, warn)
    return Intake(luma, mask, named, knows_plane or bool(luma.bands) or luma.spacing is not None)


def as_from_file(overlay: Any, image: Luma, named: Any) -> Any:
    """A DataArray as a Luma, where both it and the image have a place, and not just the same coordinates."""
    if not image.georeference or image.spacing or (named is not None and labelled.are_aligned(named, overlay)):
        return overlay
    plane = labelled.with_plane_last(overlay, None, 2)[0]
    if plane.ndim < 2 or any(size != 1 for size in plane.shape[:-2]) or not (place := _place_of(plane)):
        return overlay
    return Luma(as_numpy(plane).reshape(plane.shape[-2:]), georeference=place)


def laid_on(image: Luma, overlay: Luma, axes: int, warn: Warn, as_labels: bool = False) -> Any:
    """The mask or labels of a file, on the image's grid."""
    from texturegpu.io.masks import LabelImage, Mask, mask_from_luma

    shape, place = image.pixels.shape[-axes:], image.georeference or image._placement
    laid, remarks = mask_from_luma(as_luma(overlay), shape, place, LabelImage if as_labels else Mask)
    for remark in remarks:
        warn(remark.text)
    return laid


def _place_of(array: Any) -> Any:
    if (ground := geospatial.ground_of(array)) is None:
        return None
    from texturegpu.io.ground import tags_of

    return tags_of(ground)
