"""What to take from a file."""

import re
from dataclasses import dataclass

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

    def __post_init__(self) -> None:
        luma_weights(self.luma)
        is_name = isinstance(self.band, str) and not re.fullmatch(r"[-+\d.\s]*", self.band)
        if not (self.band is None or is_name or (is_integer(self.band) and int(self.band) >= 1)):
            raise WrongArgument("band", self.band, "give a whole number, counted from 1, or a name")
        if self.frames is not None and not _is_forward_slice(self.frames):
            raise WrongArgument("frames", self.frames, "give a slice of whole numbers, with a step from 1 up")


def _is_forward_slice(frames: object) -> bool:
    return (
        isinstance(frames, slice)
        and all(each is None or is_integer(each) for each in (frames.start, frames.stop, frames.step))
        and (frames.step is None or frames.step > 0)
    )
