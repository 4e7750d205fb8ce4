"""One Spec on one back end: check the arrays, fit the quantizers, compute, fill the border."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from texturegpu.backends.base import Backend, OutputTooLarge, Planes, is_on_device
from texturegpu.backends.moments import Moments
from texturegpu.engine.inputs import as_planes, check_out, like
from texturegpu.errors import TextureWarning, wrong_argument
from texturegpu.features import HISTOGRAM
from texturegpu.grid import Tile, whole
from texturegpu.luma import Luma
from texturegpu.maps import Maps
from texturegpu.quantize import Quantizer, Survey, explicit_range, fit_quantizer, fixed_quantizer, poor_fit
from texturegpu.spec import Spec
from texturegpu.spec.bands import band_names, bands

BACKENDS = ("auto", "cuda", "cpu", "reference")
_POOLED_VALUES = 2**26  # of maps at a time, where only their moments are wanted
_SAMPLED_PIXELS, _SAMPLED_ROW_STEP = 2**21, 61

Warn = Callable[[str], None]


def _warn(message: str) -> None:
    warnings.warn(message, TextureWarning, stacklevel=2)


class Engine:
    """What `Plan`, the command and Dask run on. Any number of threads can call one Engine."""

    def __init__(
        self, spec: Spec, backend: str | Backend = "auto", device: int | None = None, threads: int | None = None
    ):
        if not isinstance(spec, Spec):
            raise wrong_argument("spec", spec, "give a texturegpu.Spec")
        self.spec = spec
        self.backend = backend if isinstance(backend, Backend) else _open_backend(spec, backend, device, threads)
        self.backend_name = self.backend.name

    def maps(
        self, image: Any, mask: Any = None, *, quantizer: Quantizer | None = None, out: Any = None, warn: Warn = _warn
    ) -> Maps:
        """The maps of a `Luma`, or of a NumPy or CuPy array with any leading axes."""
        luma = image if isinstance(image, Luma) else Luma(image)
        with self.backend.session(luma.pixels):
            planes, quantizers, surveys = self._fit(luma, mask, quantizer)
            tile = whole(self.spec, planes.pixels.shape[1:])
            names = band_names(self.spec, max((each.levels for each in quantizers), default=self.spec.levels))
            shape = (*luma.pixels.shape[:-2], len(names), *tile.shape)
            if out is not None:
                check_out(out, shape, luma.pixels, mask)
            stack = (len(planes.pixels), *shape[-3:])
            direct = out is not None and (self.backend_name == "cuda" or not is_on_device(out))
            result = out.reshape(stack) if direct else self.backend.empty(stack, is_on_device(luma.pixels))
            self._compute(_source_of(tile, planes), tile, quantizers, result, surveys)
            self._check_fit(planes, quantizers, surveys, warn)
            array = out if direct else like(luma.pixels, result.reshape(shape), out)
            return Maps(array, list(names), self.spec, quantizers, luma.georeference)

    def tile(self, pixels: np.ndarray, valid: np.ndarray | None, tile: Tile, quantizer: Quantizer) -> np.ndarray:
        """The (bands, rows, columns) maps of one tile, from the pixels `image[tile.source]`."""
        with self.backend.session(pixels):
            return self._tile(self.backend.adopt(as_planes(Luma(pixels, valid))), tile, quantizer, on_device=False)

    def moments(
        self, image: Any, mask: Any = None, *, quantizer: Quantizer | None = None, warn: Warn = _warn
    ) -> list[Moments]:
        """The moments of each band of one plane's maps, which are never all in memory, nor leave the card."""
        luma = image if isinstance(image, Luma) else Luma(image)
        with self.backend.session(luma.pixels):
            planes, quantizers, surveys = self._fit(luma, mask, quantizer)
            tile = whole(self.spec, planes.pixels.shape[1:])
            self._check_fit(planes, quantizers, surveys, warn)
            return self._moments(_source_of(tile, planes), tile, *quantizers)

    def tile_moments(
        self, pixels: np.ndarray, valid: np.ndarray | None, tile: Tile, quantizer: Quantizer
    ) -> list[Moments]:
        """The moments of each band of `self.tile(...)`."""
        with self.backend.session(pixels):
            return self._moments(self.backend.adopt(as_planes(Luma(pixels, valid))), tile, quantizer)

    def _fit(
        self, luma: Luma, mask: Any, given: Quantizer | None
    ) -> tuple[Planes, tuple[Quantizer, ...], list[Survey] | None]:
        """The planes, their quantizers, and their surveys unless those can wait until the kernels are on their way."""
        planes = as_planes(luma, mask)
        fixed = given or fixed_quantizer(self.spec, luma.pixels.dtype, luma.full_scale)
        if fixed and luma.pixels.dtype.kind != "f":
            return self.backend.adopt(planes, read_once=self._sampling_can_do(planes)), (fixed,), None
        planes = self.backend.adopt(planes)
        surveys = self.backend.survey(planes)
        if fixed:
            return planes, (fixed,), surveys
        selectors = (partial(self._select, planes, index) for index in range(len(surveys)))
        return planes, tuple(map(partial(fit_quantizer, self.spec), surveys, selectors)), surveys

    def _sampling_can_do(self, planes: Planes) -> bool:
        """With no range to clip, the one question is whether a plane has two levels; a few rows nearly always show."""
        return planes.pixels.size > _SAMPLED_PIXELS and not explicit_range(self.spec)

    def _check_fit(
        self, planes: Planes, quantizers: Sequence[Quantizer], surveys: list[Survey] | None, warn: Warn
    ) -> None:
        """Warn, once for a batch, about the first plane that its levels do not suit."""
        if surveys is None and self._sampling_can_do(planes):
            samples = self.backend.survey(planes[:, ::_SAMPLED_ROW_STEP])
            if all(each.count and not quantizers[0].share_a_level(each.least, each.greatest) for each in samples):
                return
        surveys = surveys or self.backend.survey(planes)
        for index, found in enumerate(surveys):
            if reason := poor_fit(quantizers[index % len(quantizers)], found):
                warn(f"plane {index}: {reason}" if len(surveys) > 1 else reason)
                return

    def _select(self, planes: Planes, index: int, ranks: np.ndarray) -> np.ndarray:
        return self.backend.select(planes[index], ranks)

    def _tile(self, planes: Planes, tile: Tile, quantizer: Quantizer, on_device: bool) -> Any:
        out = self.backend.empty((1, len(bands(self.spec, quantizer.levels)), *tile.shape), on_device)
        self._compute(planes, tile, [quantizer], out)
        return out[0]

    def _moments(self, planes: Planes, tile: Tile, quantizer: Quantizer) -> list[Moments]:
        pooled = [Moments()] * len(bands(self.spec, quantizer.levels))
        cells = _POOLED_VALUES // len(pooled)
        pending = list(tile.split(cells // max(tile.columns.count, 1), cells))
        while pending:
            part = pending.pop()
            try:
                maps = self._tile(planes[(slice(None), *part.source_in(tile))], part, quantizer, on_device=True)
            except OutputTooLarge:
                if part.shape == (1, 1):
                    raise
                pending += part.split(*(side // 2 for side in part.shape))
                continue
            pooled = [a + b for a, b in zip(pooled, self.backend.moments(maps), strict=True)]
            del maps  # before the next part's are allocated
        return pooled

    def _compute(
        self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], out: Any, surveys: list[Survey] | None = None
    ) -> None:
        if out.size == 0:
            return
        if surveys:
            all_valid = all(each.count == tile.rows.size * tile.columns.size for each in surveys)
        else:
            all_valid = planes.valid is None and planes.pixels.dtype.kind != "f"
        level_counts = {each.levels for each in quantizers}
        if len(level_counts) == 1:
            self.backend.compute(planes, tile, quantizers, out, all_valid=all_valid)
        elif HISTOGRAM in self.spec.features:
            allowed = f"the planes get {min(level_counts)} to {max(level_counts)} bands of {HISTOGRAM}; give `levels`"
            raise wrong_argument("bin_width", self.spec.bin_width, allowed)
        else:
            for index, quantizer in enumerate(quantizers):
                one = slice(index, index + 1)
                self.backend.compute(planes[one], tile, [quantizer], out[one], all_valid=all_valid)
        if self.spec.border == "fill":
            self._fill_border(out, tile, quantizers[0].levels)

    def _fill_border(self, out: Any, tile: Tile, levels: int) -> None:
        windows = [band.window for band in bands(self.spec, levels)]
        runs = [slice(None)] if len(set(windows)) == 1 else [slice(index, index + 1) for index in range(len(windows))]
        for run in runs:
            height, width = windows[run][0]
            rows, columns = tile.rows.inside(height), tile.columns.inside(width)
            for edge in (
                np.s_[: rows.start, :],
                np.s_[rows.stop :, :],
                np.s_[:, : columns.start],
                np.s_[:, columns.stop :],
            ):
                out[(slice(None), run, *edge)] = self.spec.fill_value


def _source_of(tile: Tile, image: Planes) -> Planes:
    return image if tile.shape == image.pixels.shape[1:] else image[(slice(None), *tile.source)]


def _open_backend(spec: Spec, name: str, device: int | None, threads: int | None) -> Backend:
    if not isinstance(name, str) or name.lower() not in BACKENDS:
        raise wrong_argument("backend", name, f"give one of {', '.join(BACKENDS)}")
    for argument, value, least in ("device", device, 0), ("threads", threads, 1):
        whole_number = isinstance(value, int | np.integer) and not isinstance(value, bool)
        if value is not None and not (whole_number and value >= least):
            raise wrong_argument(argument, value, f"give a whole number from {least} up")
    name = name.lower()
    if name == "reference":
        from texturegpu.backends.reference import ReferenceBackend

        return ReferenceBackend(spec)
    from texturegpu.backends.cuda import card

    if name == "cuda" or (name == "auto" and card.is_usable(device)):
        card.require(device)
        from texturegpu.backends.cuda.backend import CudaBackend

        return CudaBackend(spec, device)
    from texturegpu.backends.cpu.backend import CpuBackend

    return CpuBackend(spec, threads)
