"""An image's responses to several filters, as channels. So each gets levels of its own, as any channel does."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from texturegpu.arrays import Planes, array_module, cast
from texturegpu.image import Box, Image, box_around, box_shape, box_within, channel_index
from texturegpu.image.metadata import changed
from texturegpu.spec.filters import Filter
from .base import Transform
from .filters import Filtered


class Responses(Transform):
    """Has each response of the source's first channel, then each of its second, and so on.

    The filters see all of the source. `restrict` then says which of its pixels count, as a mask does.
    """

    def __init__(
        self, source: Image, responses: Sequence[Filter], restrict: Callable[[Image], Image] = lambda image: image
    ) -> None:
        super().__init__(source)
        self._shared = _LastRead(source)
        self._counted = restrict(self._shared)
        self._filtered = [Filtered(self._shared, response) for response in responses]
        self._planes = list(product(range(source.channel_count), self._filtered))
        self.channel_count = len(self._planes)
        self.dtype = np.result_type(*(each.dtype for each in self._filtered))
        self.full_scale = None
        names = tuple(response.name for response in responses)
        self.metadata = changed(
            self.metadata,
            responses=names,
            plane_channels=tuple(f"{channel} {name}" for channel, name in product(source.plane_channels, names)),
            full_scales=tuple(each.full_scales[channel % len(each.full_scales)] for channel, each in self._planes),
            scalings=(),
            channel_names=(),
            remarks=tuple(dict.fromkeys(remark for each in self._filtered for remark in each.metadata.remarks)),
        )

    def with_halo(self, box: Box) -> Box:
        return box_around(each.source_box(box) for each in self._filtered)

    def _read(self, box: Box, channels: Sequence[int]) -> Planes:
        planes = [self._planes[channel] for channel in channels]
        sources = sorted({channel for channel, _ in planes})
        xp = array_module(self._shared.keep(self.with_halo(box), sources).pixels)
        pixels = xp.empty((len(planes), *box_shape(box)), self.dtype)
        for filtered in dict.fromkeys(each for _, each in planes):
            places = [place for place, (_, each) in enumerate(planes) if each is filtered]
            response = filtered.read(box, [planes[place][0] for place in places]).pixels
            pixels[channel_index(places)] = cast(response, self.dtype, copy=False)
        valid = self._counted.read(box, sources).valid
        if valid is None:
            return Planes(pixels)
        return Planes(pixels, valid[[sources.index(channel) for channel, _ in planes]])


class _LastRead(Transform):
    """Serves reads from the box that it was last told to keep, so that all the filters share one resampling."""

    _kept: tuple[Box, list[int], Planes] | None = None

    def source_box(self, box: Box) -> Box:
        return box

    def keep(self, box: Box, channels: list[int]) -> Planes:
        planes = self._read(box, channels)
        self._kept = box, channels, planes
        return planes

    def _read(self, box: Box, channels: Sequence[int]) -> Planes:
        kept = self._kept  # which another thread may replace
        if kept:
            outer, own, planes = kept
            is_within = all(a.start >= b.start and a.stop <= b.stop for a, b in zip(box, outer, strict=True))
            if is_within and set(channels) <= set(own):
                return planes[channel_index([own.index(channel) for channel in channels]), *box_within(box, outer)]
        return self.source.read(box, channels)
