"""One Spec on one back end: check the arrays, fit the quantizers, compute, fill the border."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, product
from typing import Any, NamedTuple

import numpy as np

from texturegpu.arrays import Planes, TooLarge, is_on_device, moved_beside, to_host
from texturegpu.backends import open_backend
from texturegpu.backends.base import Backend, Repeater
from texturegpu.backends.moments import Moments
from texturegpu.errors import WrongArgument
from texturegpu.features import FAMILY_OF, can_be_mapped
from texturegpu.grid import Tile, whole
from texturegpu.luma import Luma, Scaling
from texturegpu.quantize import Quantizer, Survey, explicit_range, fit_quantizer, fixed_quantizer, poor_fit, survey
from texturegpu.spec import Spec, for_volumes
from texturegpu.spec.bands import band_names, bands, common_bands
from .inputs import as_planes, check_out

_POOLED_VALUES = 2**26  # of maps at a time, where only their moments are wanted
_KNOWN_LAYOUTS = 32
_SAMPLED_PIXELS, _SAMPLED_ROW_STEP = 2**21, 61

Warn = Callable[[str], None]
Given = Quantizer | tuple[Quantizer, ...] | None  # levels not to be fitted: one for all the planes, or one for each


class Computed(NamedTuple):
    array: Any  # (..., bands, H, W), where the image is
    names: list[str]
    quantizers: tuple[Quantizer, ...]  # one for all the planes, or one for each


class Pooled(NamedTuple):
    moments: dict[str, Moments]  # by band
    quantizer: Quantizer


class _Known(NamedTuple):
    """What a call worked out that holds for any image of the same layout."""

    repeat: Repeater
    shape: tuple[int, ...]  # of the maps
    names: tuple[str, ...]
    quantizers: tuple[Quantizer, ...]


class Engine:
    """What `Plan`, the command and Dask run on. Any number of threads can call one Engine."""

    def __init__(
        self, spec: Spec, backend: str | Backend = "auto", device: int | None = None, threads: int | None = None
    ):
        if not isinstance(spec, Spec):
            raise WrongArgument("spec", spec, "give a texturegpu.Spec")
        if others := [name for name in spec.features if not can_be_mapped(name)]:
            allowed = (
                "it has no map; ask texturegpu.region_table, or `texturegpu regions`, for its value in each region"
            )
            if mapped := [each.name for each in FAMILY_OF[others[0]].features if can_be_mapped(each.name)]:
                allowed += f". Of its family, these have maps: {', '.join(mapped)}"
            raise WrongArgument("features", others[0], allowed)
        self.spec = spec
        self.options: dict[str, Any] = {"backend": backend, "device": device, "threads": threads}
        self.backend = backend if isinstance(backend, Backend) else open_backend(spec, backend, device, threads)
        self._known: dict[object, _Known] = {}

    @cached_property
    def for_volumes(self) -> "Engine":
        """The engine for what is known to be a volume, under a window of two sides too."""
        return self if self.spec.axes == 3 else Engine(for_volumes(self.spec), **self.options)

    def maps(self, luma: Luma, mask: Any, warn: Warn, quantizer: Given = None, out: Any = None) -> Computed:
        """The maps of NumPy or CuPy pixels with any leading axes."""
        pixels = luma.pixels
        is_plain = mask is None and luma.valid is None and quantizer is None and is_on_device(pixels)
        if is_plain and (computed := self.again(pixels, warn, out, luma.full_scale)):
            return computed
        with self.backend.session(luma.pixels):
            planes, quantizers, surveys = self._fit(luma, mask, quantizer)
            tile = whole(self.spec, planes.pixels.shape[1:])
            names = [band.name for band in common_bands(self.spec, [each.levels for each in quantizers])]
            stack = (len(planes.pixels), len(names), *tile.shape)
            shape = (*luma.pixels.shape[: -len(tile.shape)], *stack[1:])
            if out is not None:
                check_out(out, shape, luma.pixels, mask)
            direct = out is not None and (self.backend.writes_to_card or not is_on_device(out))
            result = out.reshape(stack) if direct else self.backend.empty(stack, is_on_device(luma.pixels))
            self._compute(source := _source_of(tile, planes), tile, quantizers, result, surveys)
            is_varied = self._check_fit(planes, quantizers, surveys, warn, luma._scaling)
            maps = out if direct else moved_beside(pixels, result.reshape(shape), out)
            needs_no_survey = (
                is_varied and surveys is None and not explicit_range(self.spec) and self.spec.border != "fill"
            )
            # A repeat reads from the image's first pixel, which a step past the window skips.
            is_as_given = is_plain and is_on_device(source.pixels) and _address(source.pixels) == _address(pixels)
            if (
                is_as_given
                and needs_no_survey
                and maps.size
                and (repeat := self.backend.repeater(source, tile, quantizers[0], maps))
            ):
                if len(self._known) >= _KNOWN_LAYOUTS:
                    self._known.clear()
                self._known[_layout(pixels, luma.full_scale)] = _Known(repeat, shape, tuple(names), quantizers)
            return Computed(maps, names, quantizers)

    def again(self, pixels: Any, warn: Warn, out: Any, full_scale: int | None = None) -> Computed | None:
        """`maps` of unmasked pixels on a card, if an earlier image was laid out like them.

        Working a call out anew would take longer than the kernels take for a small image.
        """
        if not (known := self._known.get(_layout(pixels, full_scale))):
            return None
        if out is not None:
            check_out(out, known.shape, pixels, None)
        if (done := known.repeat(pixels, out)) is None:
            return None
        maps, is_varied = done
        if not is_varied:
            self._known.clear()  # the long way surveys while it computes, and more flat planes may follow
            with self.backend.session(pixels):
                self._check_fit(*self._fit(Luma(pixels, None, full_scale), None, None), warn)
        return Computed(maps, list(known.names), known.quantizers)

    def tile(self, pixels: np.ndarray, valid: np.ndarray | None, tile: Tile, quantizer: Quantizer) -> np.ndarray:
        """The (bands, rows, columns) maps of one tile, from the pixels `image[tile.source]`."""
        with self.backend.session(pixels):
            return self._tile(
                self.backend.adopt(as_planes(Luma(pixels, valid), axes=self.spec.axes)),
                tile,
                quantizer,
                on_device=False,
            )

    def moments(self, luma: Luma, mask: Any, warn: Warn, quantizer: Quantizer | None = None) -> Pooled:
        """Of one plane's maps, which are never all in memory, nor leave the card."""
        with self.backend.session(luma.pixels):
            planes, quantizers, surveys = self._fit(luma, mask, quantizer)
            tile = whole(self.spec, planes.pixels.shape[1:])
            self._check_fit(planes, quantizers, surveys, warn, luma._scaling)
            return Pooled(self._moments(_source_of(tile, planes), tile, *quantizers), *quantizers)

    def tile_moments(
        self, pixels: np.ndarray, valid: np.ndarray | None, tile: Tile, quantizer: Quantizer
    ) -> dict[str, Moments]:
        """The moments of each band of `self.tile(...)`."""
        with self.backend.session(pixels):
            return self._moments(
                self.backend.adopt(as_planes(Luma(pixels, valid), axes=self.spec.axes)), tile, quantizer
            )

    def _fit(self, luma: Luma, mask: Any, given: Given) -> tuple[Planes, tuple[Quantizer, ...], list[Survey] | None]:
        """The planes, their quantizers, and their surveys unless those can wait until the kernels are on their way."""
        planes = as_planes(luma, mask, self.spec.axes)
        if given:
            planes, quantizers = self.backend.adopt(planes), given if isinstance(given, tuple) else (given,)
            return planes, quantizers, self._survey_under(planes, quantizers)
        fixed = fixed_quantizer(self.spec, luma.pixels.dtype, luma.full_scale)
        if fixed and luma.pixels.dtype.kind != "f":
            return self.backend.adopt(planes, read_once=self._sampling_can_do(planes)), (fixed,), None
        planes = self.backend.adopt(planes)
        surveys = self._survey(planes)
        if fixed:
            return planes, (fixed,), surveys
        selectors = (lambda ranks, at=at: self.backend.select(planes[at], ranks) for at in range(len(surveys)))
        return planes, tuple(map(partial(fit_quantizer, self.spec), surveys, selectors)), surveys

    def _survey(self, planes: Planes) -> list[Survey]:
        if self.spec.axes == 2:
            return self.backend.survey(planes)
        return [sum(self.backend.survey(planes[index]), Survey()) for index in range(len(planes.pixels))]

    def _survey_under(self, planes: Planes, given: Sequence[Quantizer]) -> list[Survey]:
        """The back end counts what the Spec's range clips, and that is not the range in use."""
        surveys = []
        for index, (found, quantizer) in enumerate(zip(self._survey(planes), cycle(given))):
            (lo, hi), plane = quantizer.span, planes[index]
            is_within = lo <= found.least and found.greatest <= hi
            surveys.append(
                replace(found, clipped=0) if is_within else survey(self.spec, [(plane.pixels, plane.valid)], quantizer)
            )
        return surveys

    def _sampling_can_do(self, planes: Planes) -> bool:
        """With no range to clip, the one question is whether a plane has two levels; a few rows nearly always show."""
        return planes.pixels.size > _SAMPLED_PIXELS and not explicit_range(self.spec)

    def _check_fit(
        self,
        planes: Planes,
        quantizers: Sequence[Quantizer],
        surveys: list[Survey] | None,
        warn: Warn,
        scaling: Scaling | None = None,
    ) -> bool:
        """Warn, once for a batch, about the first plane that its levels do not suit. True if each has two levels."""

        def is_varied(found: Survey) -> bool:
            return bool(found.count) and not quantizers[0].share_a_level(found.least, found.greatest)

        if surveys is None and self._sampling_can_do(planes):
            samples = self._survey(planes[..., ::_SAMPLED_ROW_STEP, :])
            if all(map(is_varied, samples)):
                return True
        surveys = surveys or self._survey(planes)
        for index, found in enumerate(surveys):
            if reason := poor_fit(quantizers[index % len(quantizers)], found, scaling):
                warn(f"plane {index}: {reason}" if len(surveys) > 1 else reason)
                return False
        return all(map(is_varied, surveys))

    def _tile(self, planes: Planes, tile: Tile, quantizer: Quantizer, on_device: bool) -> Any:
        out = self.backend.empty((1, len(bands(self.spec, quantizer.levels)), *tile.shape), on_device)
        self._compute(planes, tile, [quantizer], out)
        return out[0]

    def _moments(self, planes: Planes, tile: Tile, quantizer: Quantizer) -> dict[str, Moments]:
        names = band_names(self.spec, quantizer.levels)
        pooled = [Moments()] * len(names)
        pending = list(tile.split_by_size(_POOLED_VALUES // len(pooled)))
        while pending:
            part = pending.pop()
            try:
                maps = self._tile(planes[:, *part.source_in(tile)], part, quantizer, on_device=True)
            except TooLarge:
                if max(part.shape) == 1:
                    raise
                pending += part.split(*(side // 2 for side in part.shape))
                continue
            pooled = [a + b for a, b in zip(pooled, self.backend.moments(maps), strict=True)]
            del maps  # before the next part's are allocated
        return dict(zip(names, pooled, strict=True))

    def _compute(
        self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], out: Any, surveys: list[Survey] | None = None
    ) -> None:
        if out.size == 0:
            return
        if surveys:
            all_valid = all(each.count == math.prod(span.size for span in tile.spans) for each in surveys)
        else:
            all_valid = planes.valid is None and planes.pixels.dtype.kind != "f"
        if (part := _around_the_valid(planes, tile)) is not tile:
            maps = self.backend.empty((*out.shape[:2], *part.shape), is_on_device(out))
            self._compute(planes[:, *part.source_in(tile)], part, quantizers, maps)
            out.fill(math.nan)
            out[:, :, *part.cells_in(tile)] = maps
        elif len({each.levels for each in quantizers}) == 1:
            self.backend.compute(planes, tile, quantizers, out, all_valid=all_valid)
        else:
            for index, quantizer in enumerate(quantizers):
                one = slice(index, index + 1)
                self.backend.compute(planes[one], tile, [quantizer], out[one], all_valid=all_valid)
        if self.spec.border == "fill":
            self._fill_border(out, tile, quantizers[0].levels)

    def _fill_border(self, out: Any, tile: Tile, levels: int) -> None:
        for number, window in enumerate(self.spec.all_windows):
            own = [index for index, band in enumerate(bands(self.spec, levels)) if band.window_number == number]
            for run, rim in product(own if self.spec.windows else [slice(None)], tile.rims(window)):
                out[:, run, *rim] = self.spec.fill_value


def _around_the_valid(planes: Planes, tile: Tile) -> Tile:
    """The part of a volume's tile that can have values, if that is small. Most masks of a scan are."""
    if planes.valid is None or len(tile.spans) < 3:
        return tile
    along_rows = planes.valid.any(axis=(0, 3))
    spans, is_dense = [], all(span.step == 1 for span in tile.spans)
    for span, kept in zip(tile.spans, (along_rows.any(1), along_rows.any(0), planes.valid.any((0, 1, 2))), strict=True):
        found = np.flatnonzero(to_host(kept)) + span.source.start
        start, stop = (int(found[0]), int(found[-1]) + 1) if found.size else (0, 0)
        spans.append(span.around(start, stop, 0 if is_dense else span.window))
    return part if 2 * math.prod((part := Tile(tuple(spans))).shape) < math.prod(tile.shape) else tile


def _layout(pixels: Any, full_scale: int | None) -> object:
    return pixels.shape, pixels.strides, pixels.dtype, full_scale


def _address(on_card: Any) -> int:
    return on_card.data.ptr


def _source_of(tile: Tile, image: Planes) -> Planes:
    return image if tile.shape == image.pixels.shape[1:] else image[:, *tile.source]
