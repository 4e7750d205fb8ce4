"""A region table on one back end: check the arrays, fit the levels that regions share, gather the rows."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, moved_beside
from texturegpu.backends import open_backend
from texturegpu.backends.base import Backend
from texturegpu.backends.rows import Request, Rows
from texturegpu.errors import WrongArgument
from texturegpu.features import by_family
from texturegpu.luma import Luma
from texturegpu.quantize import Quantizer, Survey, fit_quantizer, fixed_quantizer, poor_fit
from texturegpu.spec.bands import common_bands
from texturegpu.spec.regions import RegionSpec
from .inputs import as_planes

Table = dict[str, np.ndarray]
COLUMNS = "label", "pixels", "levels", "lo", "hi"  # before the features
_IN_ONE_SLICE = (
    "the labels lie in one slice, and their run lengths also count the directions across slices, which pyradiomics "
    "drops; for its values, give aggregate='2.5d' (--aggregate)"
)
_LONE_PIXELS = "ngtdm leaves out pixels that have no neighbour in their region, which pyradiomics counts"
_recent_backend = lru_cache(maxsize=8)(open_backend)


class TableEngine:
    """What `region_table` and the command run on."""

    def __init__(self, spec: RegionSpec, backend: str | Backend = "auto", device: int | None = None) -> None:
        self.spec = spec
        opening: Any = _recent_backend if isinstance(backend, str) and isinstance(device, int | None) else open_backend
        self.backend = backend if isinstance(backend, Backend) else opening(spec.counting, backend, device, 1)

    def table(
        self, luma: Luma, labels: Any, mask: Any, warn: Callable[[str], None], quantizer: Quantizer | None = None
    ) -> Table:
        """Of NumPy or CuPy arrays. `quantizer` is for a part of an image whose levels have been fitted."""
        spec, pixels = self.spec.counting, luma.pixels
        labels = _checked(labels, pixels.shape, spec.axes)
        given = quantizer or fixed_quantizer(spec, pixels.dtype, luma.full_scale)
        with self.backend.session(pixels):
            planes, parts, misfits = as_planes(luma, mask, spec.axes), [], []
            labels = moved_beside(pixels, labels).reshape(-1, *labels.shape[-2:])
            if self._follows_pyradiomics("glrlm") and self.spec.neighbour_axes == 3 and _lie_in_one_slice(labels):
                warn(_IN_ONE_SLICE)
            for index in range(len(planes.pixels)):
                volume = planes[index] if spec.axes == 3 else planes[index : index + 1]
                shared = given or (self._fit(volume) if self.spec.levels_per == "image" else None)
                request = Request(spec, shared, self.spec.neighbour_axes, self.spec.by_slice)
                parts.append(rows := self.backend.rows(request, volume, labels))
                if shared and rows.survey and (reason := poor_fit(shared, rows.survey, luma._scaling, "regions")):
                    misfits.append(reason)
        if misfits:
            warn(misfits[0])
        if self._follows_pyradiomics("ngtdm") and any(rows.has_lone_pixels for rows in parts):
            warn(_LONE_PIXELS)
        if not parts:
            parts = [Rows.empty(Request(spec, given, 2, by_slice=False), np.empty(0, labels.dtype))]
        return self._columns(parts, is_batch=pixels.ndim > spec.axes)

    def _follows_pyradiomics(self, family: str) -> bool:
        spec = self.spec.counting
        return spec.convention == "pyradiomics" and any(each.name == family for each in by_family(spec.features))

    def _fit(self, volume: Planes) -> Quantizer:
        """To all the valid pixels, so that the labels do not matter."""
        volume = self.backend.adopt(volume)
        found = sum(self.backend.survey(volume), Survey())
        return fit_quantizer(self.spec.counting, found, lambda ranks: self.backend.select(volume, ranks))

    def _columns(self, parts: list[Rows], is_batch: bool) -> Table:
        fallback = 1 if self.spec.counting.bin_width else self.spec.counting.levels
        counts = [int(rows.levels.max(initial=0)) or fallback for rows in parts]
        names = [band.name for band in common_bands(self.spec.counting, counts)]
        *leading, features = (
            np.concatenate(column, axis=-1) if len(parts) > 1 else column[0]
            for column in zip(*(rows.columns for rows in parts), strict=True)
        )
        table = dict(zip([*COLUMNS, *names], [*leading, *features], strict=True))
        table["label"] = table["label"].astype(np.uint64 if table["label"].dtype == np.uint64 else np.int64)
        planes: Mapping[str, np.ndarray] = {"plane": np.repeat(np.arange(len(parts)), [len(r.label) for r in parts])}
        return {**(planes if is_batch else {}), **table}


def _lie_in_one_slice(labels: Any) -> bool:
    return int((labels > 0).any((1, 2)).sum()) == 1


def _checked(labels: Any, image_shape: tuple[int, ...], axes: int) -> Any:
    if labels.shape != image_shape[-axes:]:
        allowed = f"give the shape of the last axes of the image, {image_shape}"
        raise ValueError(f"labels of shape {labels.shape} are not allowed: {allowed}")
    if isinstance(labels, np.ma.MaskedArray):
        labels = np.asarray(labels.filled(0))
    kind, allowed = labels.dtype.kind, "give whole numbers or booleans, with 0 for no region"
    if kind not in "biuf":
        raise WrongArgument("labels", labels.dtype, allowed)
    if kind == "f" and (is_wrong := ~((labels == np.floor(labels)) & (abs(labels) <= np.float64(2**53)))).any():
        raise WrongArgument("labels", float(labels[is_wrong][0]), allowed)
    if kind == "b":
        return labels.view(np.uint8) != 0  # Pillow stores True as 255
    return labels.astype(np.int64 if kind == "f" else labels.dtype.newbyteorder("="), copy=False)
