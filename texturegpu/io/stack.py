"""How the planes of a file make volumes."""

from dataclasses import dataclass, field

import numpy as np

from texturegpu.errors import Remark
from .channels import Channels, value_channels
from .placement import Placement


@dataclass(frozen=True, eq=False)
class Stack:
    pages: np.ndarray  # the number of the plane at each (time point, channel, slice)
    placement: Placement = field(default_factory=Placement)
    format: str = "tif"  # that its maps keep. Only a stack of this format is also a run of frames
    names: tuple[str | None, ...] = ()  # of the channels
    holds_labels: bool = False  # which must not be interpolated
    remarks: tuple[Remark, ...] = ()

    def has_channel(self, band: int | str | None) -> bool:
        """Whether this band is among the channels, and not among the samples of each plane."""
        return band is not None and (self.pages.shape[1] > 1 or band in self.names)

    def channel(self, band: int | str | None) -> np.ndarray:
        """The planes of this band, by time point and slice."""
        channels = Channels(count=self.pages.shape[1], names=self.names)
        return self.pages[:, value_channels(channels, band if self.has_channel(band) else None)[0]]


def in_order(times: int, depth: int) -> np.ndarray:
    """The `pages` of one channel, stored volume by volume."""
    return np.arange(times * depth).reshape(times, 1, depth)
