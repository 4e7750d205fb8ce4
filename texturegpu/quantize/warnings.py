"""Levels that probably do not suit their values: they flatten them, clip them, or leave most of themselves unused."""

import math

import numpy as np

from texturegpu.arrays import Planes
from texturegpu.image import Image
from . import Quantizer, Survey, valid_values

_SAMPLED_PIXELS = 2**15
_MANY_VALUES = 16  # fewer are classes or labels, which no range would spread


def quantization_warning(quantizer: Quantizer, found: Survey, hint: str = "", results: str = "maps") -> str | None:
    """Say why these levels probably do not suit the surveyed values, if so."""
    reasons = []
    if found.least < found.greatest and quantizer.share_a_level(found.least, found.greatest):
        reasons.append(
            f"values from {found.least:g} to {found.greatest:g} all fall into one level of the range "
            f"{quantizer.range_text}, so the {results} are flat; use value_range='minmax' or more levels"
        )
    if found.is_much_clipped:
        share = found.clipped / found.count
        reasons.append(f"value_range={quantizer.range_text} clips {share:.1%} of the valid pixels{hint}")
    return "; ".join(reasons) or None


def scale_hint(image: Image, channel: int) -> str:
    """Name the likely cause of a range that misses the values of a file with a scale and an offset."""
    scalings = image.metadata.scalings
    if not scalings or scalings[channel % len(scalings)] == (1, 0):
        return ""
    scale, offset = scalings[channel % len(scalings)]
    return f"; ranges are in stored counts, before the file's scale of {scale:g} and offset of {offset:g}"


def channel_title(image: Image, channel: int) -> str:
    """Return what starts a warning about one of an image's channels."""
    if image.channel_count == 1:
        return ""
    if image.channels:
        return f"band {image.channels[channel]}: "
    return f"plane {channel}: "


class ValueSample:
    """A regular sample of one channel's values, which is the same however its pixels are cut into strips."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._every = max(math.prod(shape) // _SAMPLED_PIXELS, 1)
        while math.gcd(self._every, 2 * shape[-1]) > 1:  # so that it does not keep to some columns
            self._every += 1
        self._first = 0
        self._values: list[np.ndarray] = []
        self.has_valid = False

    def add(self, strip: Planes) -> None:
        flat = Planes(strip.pixels.ravel(), None if strip.valid is None else strip.valid.ravel())
        self._values.append(valid_values(flat[self._first :: self._every]).copy())
        self.has_valid = self.has_valid or bool(self._values[-1].size or valid_values(strip).size)
        self._first = (self._first - strip.pixels.size) % self._every

    def crowding_warning(self, quantizer: Quantizer) -> str | None:
        """Warn if the middle 98 % of many distinct values fall into an eighth of the levels or fewer."""
        values = np.sort(np.concatenate(self._values), kind="stable")
        middle = values[len(values) // 100 : len(values) - len(values) // 100]
        distinct = np.append(middle[:1], middle[1:][middle[1:] != middle[:-1]])
        if len(distinct) < _MANY_VALUES:
            return None
        levels = quantizer(distinct)
        # Equal levels leave gaps beside a common value, which no setting would fill.
        used = levels[-1] - levels[0] + 1 if quantizer.edges else np.count_nonzero(np.diff(levels)) + 1
        keeps_most_apart = 2 * used > len(distinct)
        if 8 * used > quantizer.levels or keeps_most_apart:
            return None
        return (
            f"98 % of the values, {middle[0]:g} to {middle[-1]:g}, fall into {used} of the {quantizer.levels} levels "
            f"of the range {quantizer.range_text}, so most texture is lost; "
            "use --value-range p2:p98 or --quantize equal"
        )
