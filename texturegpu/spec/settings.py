"""Each setting of a Spec by itself: its limits, and the normal form that its value is checked into."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Set
from numbers import Integral, Real
from typing import Any, Generic, TypeVar

from texturegpu.errors import WrongArgument, suggestion
from texturegpu.features import FAMILIES, FEATURES
from texturegpu.features.family import MAX_LEVELS
from texturegpu.features.glcm import ALL_FEATURES

Shape = tuple[int, ...]  # a number for each axis: of a window, a step or an offset
Given = TypeVar("Given")
Normal = TypeVar("Normal")

MAX_WINDOW = 1024
MAX_WINDOWS = 64
MAX_OFFSETS = 256
MAX_STEP = 2**20
CHOICES = {
    "quantize": ("linear", "equal"),
    "combine": ("mean", "max", "min", "range", "merged", "none"),
    "border": ("clip", "reflect", "fill"),
    "convention": ("skimage", "ibsi", "pyradiomics"),
}
_OF_PYRADIOMICS = {"firstorder": "intensity", "gldm": "ngldm"}
_PERCENTILES = re.compile(r"p([0-9]{1,3}(?:\.[0-9]{1,12})?):p([0-9]{1,3}(?:\.[0-9]{1,12})?)")


class Setting(Generic[Given, Normal]):
    """A field of a Spec, which takes any value of the first type and holds its normal form, of the second."""

    def __init__(self, default: Given, normalize: Callable[[str, Any], Normal]) -> None:
        self._default, self._normalize = default, normalize

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, spec: object, owner: type | None = None) -> Normal:
        return vars(spec)[self._name] if spec is not None else self._default  # type: ignore[return-value]

    def __set__(self, spec: object, value: Given) -> None:
        unset = value is None and self._default is None
        vars(spec)[self._name] = None if unset else self._normalize(self._name, value)


def percentiles(value_range: object) -> tuple[float, float] | None:
    """The two numbers of a range such as "p2:p98"; None for any other kind of range."""
    match = _PERCENTILES.fullmatch(value_range) if isinstance(value_range, str) else None
    return (float(match[1]), float(match[2])) if match else None


def _plain(value: Any) -> Any:
    """Arrays and their scalars as Python lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _items(value: Any, most: int) -> list[Any]:
    """The members of a sequence, or a lone value as one member; empty where there are over `most`."""
    value = _plain(value)
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return [value]
    members = [_plain(member) for member, _ in zip(value, range(most + 1), strict=False)]
    return members if len(members) <= most else []


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_whole(value: Any, low: int, high: int) -> bool:
    return _is_number(value) and low <= value <= high and value == int(value)


def _is_number(value: Any) -> bool:
    too_large = isinstance(value, Integral) and abs(int(value)) > 2**1023
    return isinstance(value, Real) and not isinstance(value, bool) and not too_large


def as_features(name: str, value: Any) -> tuple[str, ...]:
    words = value.split(",") if isinstance(value, str) else _items(value, 1000)
    if not words or not all(isinstance(word, str) for word in words):
        raise WrongArgument(name, value, "give one or more feature names")
    if isinstance(value, Set):  # its order changes from one process to the next
        words.sort()
    chosen: list[str] = []
    groups = {"all": [*ALL_FEATURES]} | {family.name: [each.name for each in family.features] for family in FAMILIES}
    for word in words:
        feature = word.strip().lower()
        if feature not in groups and feature not in FEATURES:
            known = f"The features: {', '.join(ALL_FEATURES)}, and others that `texturegpu features` lists"
            hint = suggestion(_OF_PYRADIOMICS.get(feature, word), [*FEATURES, *groups])
            raise WrongArgument(name, word, f"{hint}{known}; or {', '.join(groups)}")
        chosen += groups.get(feature, [feature])
    return tuple(dict.fromkeys(chosen))


def _sides(value: Any, high: int) -> Shape:
    """One number, or one for each axis; empty if they are not all whole, from 1 to `high`."""
    sides = _items(value, 3)
    is_lone = not isinstance(_plain(value), Iterable)
    return tuple(map(int, sides)) if (len(sides) == 1) == is_lone and all(_is_whole(n, 1, high) for n in sides) else ()


def as_window(name: str, value: Any) -> Shape:
    sides = _sides(value, MAX_WINDOW)
    if min(sides[-2:], default=0) < 2:
        allowed = f"give a whole number, or (height, width), from 2 to {MAX_WINDOW}; or (depth, height, width)"
        raise WrongArgument(name, value, allowed)
    return sides * 2 if len(sides) == 1 else sides


def as_step(name: str, value: Any) -> Shape:
    """A lone number stays alone, until the Spec knows its axes."""
    if not (sides := _sides(value, MAX_STEP)):
        raise WrongArgument(name, value, f"give a whole number, or one for each axis, from 1 to {MAX_STEP}")
    return sides


def as_windows(name: str, value: Any) -> tuple[Shape, ...]:
    if not (members := _items(value, MAX_WINDOWS)):
        raise WrongArgument(name, value, f"give 1 to {MAX_WINDOWS} windows")
    windows = tuple(as_window(name, member) for member in members)
    if len(set(map(len, windows))) > 1:
        raise WrongArgument(name, value, "give windows that all have two sides, or all three")
    return windows


def as_levels(name: str, value: Any) -> int:
    if not _is_whole(_plain(value), 2, MAX_LEVELS):
        raise WrongArgument(name, value, f"give a whole number from 2 to {MAX_LEVELS}")
    return int(value)


def as_value_range(name: str, value: Any) -> str | tuple[float, float]:
    if isinstance(value, str):
        word = value.strip().lower()
        ranks = percentiles(word)
        if word in ("auto", "minmax") or (ranks and ranks[0] < ranks[1] <= 100):
            return word
    else:
        ends = _items(value, 2)
        if len(ends) == 2 and all(_is_number(end) and math.isfinite(end) for end in ends) and ends[0] <= ends[1]:
            return float(ends[0]), float(ends[1])
    allowed = "give finite (lo, hi) with lo ≤ hi, 'auto', 'minmax', or rising percentiles such as 'p2:p98'"
    raise WrongArgument(name, value, allowed)


def as_bin_width(name: str, value: Any) -> float:
    if not (_is_number(_plain(value)) and 0 < value < math.inf):
        raise WrongArgument(name, value, "give a finite number above 0")
    return float(value)


def as_distances(name: str, value: Any) -> tuple[int, ...]:
    members = _items(value, MAX_OFFSETS)
    if not members or not all(_is_whole(member, 1, MAX_WINDOW - 1) for member in members):
        raise WrongArgument(name, value, f"give up to {MAX_OFFSETS} whole numbers from 1 to {MAX_WINDOW - 1}")
    return tuple(map(int, members))


def as_angles(name: str, value: Any) -> tuple[int, ...]:
    members = _items(value, MAX_OFFSETS)
    if not members or not all(_is_whole(member, -360, 360) and member % 45 == 0 for member in members):
        raise WrongArgument(name, value, "give multiples of 45 degrees, from -360 to 360")
    return tuple(map(int, members))


def as_offsets(name: str, value: Any) -> tuple[Shape, ...]:
    members = _items(value, MAX_OFFSETS)
    offsets = [members] if all(map(_is_number, members)) else [_items(member, 3) for member in members]
    for parts in offsets:
        fits = all(_is_whole(part, 1 - MAX_WINDOW, MAX_WINDOW - 1) for part in parts)
        if not (fits and any(parts) and len(parts) == len(offsets[0]) > 1):
            allowed = f"give 1 to {MAX_OFFSETS} pairs (dy, dx), or (dz, dy, dx), of whole numbers that fit the window"
            raise WrongArgument(name, value, f"{allowed}, none (0, 0)")
    return tuple(tuple(map(int, parts)) for parts in offsets)


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(_plain(value), bool):
        raise WrongArgument(name, value, "give true or false")
    return bool(value)


def as_choice(name: str, value: Any, words: tuple[str, ...] = ()) -> str:
    """One of `words`; by default, of the setting's own choices."""
    words, word = words or CHOICES[name], value.strip().lower() if isinstance(value, str) else ""
    if word not in words:
        raise WrongArgument(name, value, f"{suggestion(word, words)}The choices: {', '.join(words)}")
    return word


def as_fill_value(name: str, value: Any) -> float:
    number = float(value) if isinstance(value, str) and value.lower() in ("nan", "inf", "-inf") else _plain(value)
    if not _is_number(number) or 2.0**128 - 2.0**103 <= abs(number) < math.inf:
        raise WrongArgument(name, value, "give a number that float32 can hold, or NaN")
    return float(number)
