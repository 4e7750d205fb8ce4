"""What to take from a file."""

from dataclasses import dataclass

from texturegpu.errors import WrongArgument
from texturegpu.luma import luma_weights
from texturegpu.spec.settings import is_integer
from .layouts import Layout


@dataclass(frozen=True)
class ReadOptions:
    band: int | None = None  # counted from 1
    raw: Layout | None = None  # of files that have no header
    luma: str = "bt601"  # the weights of red, green and blue
    frames: slice | None = None

    def __post_init__(self) -> None:
        luma_weights(self.luma)
        if self.band is not None and not (is_integer(self.band) and self.band >= 1):
            raise WrongArgument("band", self.band, "give a whole number; bands are counted from 1")
        if self.frames is not None and not _is_forward_slice(self.frames):
            raise WrongArgument("frames", self.frames, "give a slice of whole numbers, with a step from 1 up")


def _is_forward_slice(frames: object) -> bool:
    return (
        isinstance(frames, slice)
        and all(each is None or is_integer(each) for each in (frames.start, frames.stop, frames.step))
        and (frames.step is None or frames.step > 0)
    )
