"""What to take from a file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from texturegpu.errors import WrongArgument
from texturegpu.image import Channel
from texturegpu.spec.settings import as_choice, is_integer
from texturegpu.transforms.gray import LUMA_WEIGHTS
from .layouts import Layout

EVERY_CHANNEL = ("all",)


@dataclass(frozen=True)
class ReadOptions:
    channels: tuple[Channel, ...] = ()  # or EVERY_CHANNEL; none stands for the luma
    raw: Layout | None = None  # of files that have no header
    luma: str = "bt601"  # the weights of red, green and blue
    frames: slice | None = None
    times: tuple[float | None, float | None] | None = None  # in seconds, in place of the start and stop of `frames`
    volumes: bool = False  # take a stack's planes for slices, and not for frames
    as_labels: bool = False  # the file is a mask, or holds labels
    series: tuple[Path, ...] = ()  # the DICOM files that the path stands for

    def __post_init__(self) -> None:
        as_choice("luma", self.luma, tuple(LUMA_WEIGHTS))
        for channel in self.channels:
            _check_channel(channel)
        if self.frames is not None and not _is_forward_slice(self.frames):
            raise WrongArgument("frames", self.frames, "give a slice of whole numbers, with a step from 1 up")


def as_channels(band: Any) -> tuple[Channel, ...]:
    """Check the `band` of a call, which is None, a number, a name, or a list of numbers and names."""
    if band is None:
        return ()
    if not isinstance(band, list | tuple | range):
        _check_channel(band)
        return (band,)
    for each in band:
        _check_channel(each)
    if not band or len(set(band)) < len(band):
        raise WrongArgument("band", band, "give one or more different bands, each a number from 1 or a name")
    return tuple(band)


def _check_channel(channel: Any) -> None:
    is_name = isinstance(channel, str) and not re.fullmatch(r"[-+\d.\s]*", channel)
    if not (is_name or (is_integer(channel) and channel >= 1)):
        raise WrongArgument("band", channel, "give a whole number, counted from 1, or a name")


def _is_forward_slice(frames: object) -> bool:
    return (
        isinstance(frames, slice)
        and all(each is None or is_integer(each) for each in (frames.start, frames.stop, frames.step))
        and (frames.step is None or frames.step > 0)
    )
