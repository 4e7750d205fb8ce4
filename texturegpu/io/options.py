"""What to take from a file."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from texturegpu.errors import WrongArgument
from texturegpu.luma import luma_weights
from texturegpu.spec.settings import is_integer
from .layouts import Layout


@dataclass(frozen=True)
class ReadOptions:
    band: int | str | None = None  # counted from 1, or a name
    raw: Layout | None = None  # of files that have no header
    luma: str = "bt601"  # the weights of red, green and blue
    frames: slice | None = None
    as_mask: bool = False  # take the stored values, and not their luma
    label: int | None = None  # the one that a mask is wanted for
    volumes: bool = False  # take a stack's planes for slices, and not for frames
    spacing: tuple[float, ...] | None = None  # to resample volumes to, as (z, y, x)
    series: tuple[Path, ...] = ()  # the DICOM files that the path stands for
    layer: int | None = None  # the one to take alone, of segments that overlap
    nodata: float | None = None  # besides the file's own
    valid_range: tuple[float, float] | None = None  # both ends are valid
    times: tuple[float | None, float | None] | None = None  # in seconds, in place of the start and stop of `frames`

    def __post_init__(self) -> None:
        luma_weights(self.luma)
        check_band(self.band)
        if self.frames is not None and not _is_forward_slice(self.frames):
            raise WrongArgument("frames", self.frames, "give a slice of whole numbers, with a step from 1 up")


def check_band(band: Any) -> None:
    is_name = isinstance(band, str) and not re.fullmatch(r"[-+\d.\s]*", band)
    if not (band is None or is_name or (is_integer(band) and int(band) >= 1)):
        raise WrongArgument("band", band, "give a whole number, counted from 1, or a name")


def within(pixels: np.ndarray, ends: tuple[float, float] | None) -> list[np.ndarray]:
    """The checks for a valid range. Its ends are rounded as float32 pixels were, so that 0.3 holds a stored 0.3."""
    with np.errstate(over="ignore"):
        return [pixels >= ends[0], pixels <= ends[1]] if ends else []


def as_spacing(spacing: Any) -> tuple[float, ...]:
    """One length or three, as (z, y, x)."""
    lengths = list(spacing) if isinstance(spacing, list | tuple) else np.ravel(spacing).tolist()
    are_lengths = all(isinstance(each, Real) and each is not True and 0 < float(each) < math.inf for each in lengths)
    if len(lengths) not in (1, 3) or not are_lengths:
        raise WrongArgument("spacing", spacing, "give a length above 0, or three as (z, y, x), such as 2 or 2x1x1")
    return tuple(map(float, lengths)) * (3 // len(lengths))


def _is_forward_slice(frames: object) -> bool:
    return (
        isinstance(frames, slice)
        and all(each is None or is_integer(each) for each in (frames.start, frames.stop, frames.step))
        and (frames.step is None or frames.step > 0)
    )
