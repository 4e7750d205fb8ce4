"""A short cut for images on a card that lie in memory as an earlier one did.

Working a call out anew would take longer than the kernels take for a small image.
"""

from typing import Any, NamedTuple

from texturegpu.arrays import is_on_device
from texturegpu.backends.base import Repeater
from texturegpu.image.luma import Luma
from texturegpu.quantize import explicit_range
from texturegpu.writers.header import Header
from .maps import Sweep

_KNOWN_LAYOUTS = 32


class KnownCall(NamedTuple):
    repeat: Repeater
    header: Header


class KnownCalls(dict[object, KnownCall]):
    """One Plan's calls, by the layout of their pixels."""

    def find(self, pixels: Any, about: object = None) -> KnownCall | None:
        """`about` is all else that the earlier call's result went by."""
        return self.get((pixels.shape, pixels.strides, pixels.dtype, about))

    def remember(self, sweep: Sweep, header: Header, maps: Any, about: object = None) -> None:
        """Keep a call on an unmasked array, if its levels needed no look at the values and nothing else touched it."""
        engine, image = sweep.engine, sweep.tiled.image
        if not (isinstance(image, Luma) and is_on_device(image.pixels) and sweep.has_two_levels and maps.size):
            return
        if explicit_range(engine.spec) or engine.spec.border == "fill" or not engine.backend.writes_to_card:
            return
        pixels: Any = image.pixels
        with engine.session(pixels):
            source = engine.backend.adopt(image.read())[:, *sweep.cells.source]
            # A repeat reads from the image's first pixel, which a step past the window skips.
            if source.pixels.data.ptr != pixels.data.ptr:
                return
            repeat = engine.backend.repeater(source, sweep.cells, sweep.quantizers[0], maps)
        if repeat:
            if len(self) >= _KNOWN_LAYOUTS:
                self.clear()
            self[pixels.shape, pixels.strides, pixels.dtype, about] = KnownCall(repeat, header)
