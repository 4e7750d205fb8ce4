"""The values of the flags that are not settings of a Spec."""

import math
import re
from contextlib import suppress

from texturegpu.errors import WrongArgument

_WHOLE = r"\s*(-?[0-9]{1,15})?\s*"


def parse_frames(text: str) -> slice:
    """START:STOP:STEP as in Python, though never backwards; or one frame."""
    if match := re.fullmatch(f"{_WHOLE}(?::{_WHOLE}(?::{_WHOLE})?)?", text):
        start, stop, step = (None if part is None else int(part) for part in match.groups())
        if ":" not in text and start is not None:
            return slice(start, start + 1 or None)
        first = start or 0
        is_empty = stop is not None and (stop == 0 or (stop <= first and (stop < 0) == (first < 0)))
        if ":" in text and (step is None or step > 0) and not is_empty:
            return slice(start, stop, step)
    allowed = "give N or START:STOP:STEP, counted from 0, with STOP after START and STEP above 0, as in 0:100 or ::10"
    raise WrongArgument("frames", text, allowed)


def parse_times(text: str) -> tuple[tuple[float | None, float | None], int | None]:
    """10s:20s, of which one can be left out; and any step, in frames."""
    seconds = r"\s*(?:([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*s|(0))?\s*"
    if match := re.fullmatch(f"{seconds}:{seconds}(?::{_WHOLE})?", text.lower()):
        start, stop = (None if part is None else float(part) for part in (match[1], match[3] or match[4]))
        step = None if match[5] is None else int(match[5])
        if (stop is None or stop > (start or 0)) and (step is None or step > 0):
            return (start, stop), step
    allowed = "give times that rise, both in seconds, and any step in frames, as in 10s:20s, 1.5s: or :60s:5"
    raise WrongArgument("frames", text, allowed)


def parse_bounds(text: str) -> tuple[float, ...]:
    with suppress(ValueError):
        left, bottom, right, top = map(float, re.split(r"\s*,\s*|\s+", text.strip("[]() ").replace("−", "-")))
        if left < right and bottom < top:
            return left, bottom, right, top
    raise WrongArgument("bounds", text, "give XMIN,YMIN,XMAX,YMAX in the scene's CRS, each MIN below its MAX")


def parse_spacing(text: str) -> list[float]:
    try:
        return [float(part) for part in re.split("[xX×,]", text)]
    except ValueError:
        raise WrongArgument("spacing", text, "give a length, or three as ZxYxX, such as 2 or 2x1x1") from None


def parse_bands(texts: list[str]) -> tuple[int | str, ...]:
    """Numbers and names, each once, in the order given; or just "all"."""
    words = [word.strip() for text in texts for word in text.split(",")]
    if "all" not in map(str.lower, words):
        return tuple(dict.fromkeys(int(word) if re.fullmatch(r"\+?[0-9]{1,9}", word) else word for word in words))
    if len(words) > 1:
        raise WrongArgument("band", ",".join(texts), "give all alone, or a list such as 2,3,4")
    return ("all",)


def parse_valid_range(text: str) -> tuple[float, float]:
    """LO:HI, of which one can be left out."""
    with suppress(ValueError):
        lo, hi = (part.strip().replace("−", "-") for part in text.split(":"))
        ends = float(lo or -math.inf), float(hi or math.inf)
        if (lo or hi) and ends[0] <= ends[1]:
            return ends
    raise WrongArgument("valid_range", text, "give LO:HI with LO at most HI, such as -1000:400, or 1: for no upper end")


def parse_bytes(name: str, text: str, least: int) -> int:
    """A size such as 512MB or 1.5GiB."""
    if match := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,15})?) *(?:([kmgt])(i)?)?b?", text.strip().lower()):
        power = " kmgt".index(match[2] or " ")
        if (size := int(float(match[1]) * (1024 if match[3] else 1000) ** power)) >= least:
            return size
    raise WrongArgument(name, text, f"give a size of at least {least // 10**6}MB, such as 512MB or 2GiB")


def parse_shard(text: str) -> slice:
    """Which inputs belong to shard I/N. Shard N is shard 0, so that a job array can count from either 0 or 1."""
    match = re.fullmatch(r"([0-9]{1,9}) */ *([0-9]{1,9})", text.strip())
    index, count = map(int, match.groups()) if match else (0, 0)
    if count == 0 or index > count:
        raise WrongArgument("shard", text, "give I/N, such as 3/8, with I counted from 0 to N − 1 or from 1 to N")
    return slice(index % count, None, count)
