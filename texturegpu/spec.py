"""What to compute: frozen, validated and hashable. Nothing here says how."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from texturegpu.errors import suggestion, wrong_argument
from texturegpu.features import (
    COOCCURRENCE_FEATURES,
    DEFAULT_FEATURES,
    DIRECTIONAL_ANGLES,
    DIRECTIONAL_FEATURES,
    FEATURES,
    HISTOGRAM,
    MAX_HISTOGRAM_LEVELS,
)

Pair = tuple[int, int]

MAX_WINDOW = 1024
MAX_WINDOWS = 64
MAX_LEVELS = 65536
MAX_OFFSETS = 256
MAX_BANDS = 2**17
MAX_STEP = 2**20
CHOICES = {
    "quantize": ("linear", "equal"),
    "combine": ("mean", "max", "min", "range", "merged", "none"),
    "border": ("clip", "reflect", "fill"),
    "convention": ("skimage", "ibsi"),
}
_UNIT_OFFSETS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))  # at 0°, 45°, ... 315°
_PERCENTILES = re.compile(r"p([0-9]{1,3}(?:\.[0-9]{1,12})?):p([0-9]{1,3}(?:\.[0-9]{1,12})?)")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Spec:
    """The features to compute, and the windows, levels and directions to compute them on.

    Values are stored in a normal form: names in lower case, sequences as tuples, sizes as (height, width).

    Parameters
    ----------
    features : str or sequence of str
        Feature names, in any letter case. ``"all"`` stands for the 28 co-occurrence features.
    window : int or (int, int)
        Side, or (height, width), from 2 to 1024.
    windows : sequence of windows, optional
        Several windows, in place of `window`.
    levels : int
        The number of gray levels, from 2 to 65536.
    value_range : (float, float) or str
        The values that the levels span: ``(lo, hi)``, ``"auto"``, ``"minmax"`` or percentiles as ``"p2:p98"``.
    quantize : {"linear", "equal"}
        Levels of equal width, or of equal probability. ``"equal"`` does not use `value_range`.
    bin_width : float, optional
        Levels of this width, in place of `levels`.
    distances, angles : sequence of int
        The offsets are every angle at each distance. Angles are multiples of 45°, counter-clockwise on screen.
    offsets : sequence of (int, int), optional
        Up to 256 (dy, dx) pairs, in place of `distances` and `angles`.
    symmetric : bool
        Count each pair both ways.
    combine : {"mean", "max", "min", "range", "merged", "none"}
        How the offsets become one band. ``"merged"`` pools their counts; ``"none"`` gives a band each.
    border : {"clip", "reflect", "fill"}
        Cut the window to the image, mirror the image, or write `fill_value` where the window leaves it.
    fill_value : float
        The value for ``border="fill"``.
    step : int or (int, int)
        The distance between cells. A step equal to the window gives blocks.
    convention : {"skimage", "ibsi"}
        Natural logarithms and levels from 0, or base 2 and levels from 1.

    Raises
    ------
    ValueError
        Names the argument, its value and what is allowed.

    Examples
    --------
    >>> Spec(features=["Contrast"], window=(5, 9))
    Spec(features=('contrast',), window=(5, 9))
    """

    features: Any = DEFAULT_FEATURES
    window: Any = (7, 7)
    windows: Any = None
    levels: int = 32
    value_range: Any = "auto"
    quantize: str = "linear"
    bin_width: float | None = None
    distances: Any = (1,)
    angles: Any = (0, 45, 90, 135)
    offsets: Any = None
    symmetric: bool = True
    combine: str = "mean"
    border: str = "clip"
    fill_value: float = math.nan
    step: Any = (1, 1)
    convention: str = "skimage"

    def __post_init__(self) -> None:
        for name, normalize in _NORMAL_FORMS.items():
            object.__setattr__(self, name, normalize(name, getattr(self, name)))
        if self.bin_width is not None and self.quantize == "equal":
            raise wrong_argument("bin_width", self.bin_width, "it cannot go with quantize='equal'")
        if HISTOGRAM in self.features and self.bin_width is None and self.levels > MAX_HISTOGRAM_LEVELS:
            raise wrong_argument("levels", self.levels, f"{HISTOGRAM} takes at most {MAX_HISTOGRAM_LEVELS} levels")
        if len(self.all_offsets) > MAX_OFFSETS:
            allowed = f"with {len(self.angles)} angles they give over {MAX_OFFSETS} offsets, which is the most"
            raise wrong_argument("distances", self.distances, allowed)
        bins = (self.levels if self.bin_width is None else MAX_HISTOGRAM_LEVELS) if HISTOGRAM in self.features else 0
        apart = len(self.all_offsets) if self.combine == "none" else 1
        if (len(self.features) + bins) * len(self.all_windows) * apart > MAX_BANDS:
            raise wrong_argument("windows", self.windows, f"they would give over {MAX_BANDS} bands, which is the most")
        self._check_fit("offsets" if self.offsets else "distances", self.all_offsets)
        if DIRECTIONAL_FEATURES.keys() & set(self.features):
            self._check_fit("distances", self.directional_offsets)

    def _check_fit(self, name: str, offsets: Iterable[Pair]) -> None:
        height, width = map(min, zip(*self.all_windows, strict=True))
        for dy, dx in offsets:
            if abs(dy) >= height or abs(dx) >= width:
                allowed = f"the offset {(dy, dx)} fits no pair in the window; keep |dy| < {height} and |dx| < {width}"
                raise wrong_argument(name, getattr(self, name), allowed)

    @property
    def all_windows(self) -> tuple[Pair, ...]:
        """The (height, width) of each window in use."""
        return self.windows or (self.window,)

    @cached_property
    def all_offsets(self) -> tuple[Pair, ...]:
        """The (dy, dx) of each offset in use, in band order."""
        return self.offsets or _offsets_at(self.distances, self.angles)

    @property
    def directional_offsets(self) -> tuple[Pair, ...]:
        """The offsets behind `orientation` and `anisotropy`."""
        return _offsets_at(self.distances[:1], DIRECTIONAL_ANGLES)

    def to_dict(self) -> dict[str, Any]:
        """Every setting, ready for strict JSON."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return settings if math.isfinite(self.fill_value) else {**settings, "fill_value": str(self.fill_value)}

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Spec":
        """The inverse of `to_dict`. An unknown name is refused with the nearest known one."""
        for name, value in settings.items():
            if name not in _NORMAL_FORMS:
                hint = suggestion(str(name), _NORMAL_FORMS)
                raise wrong_argument(name, value, f"no such setting; {hint}The settings: {', '.join(_NORMAL_FORMS)}")
        return cls(**settings)

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        return tuple(self.to_dict().values())  # NaN is text there, so equal Specs compare equal

    @cached_property
    def _hash(self) -> int:
        return hash(self._identity)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # a hash holds in one process only

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._identity == other._identity

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        defaults = Spec().to_dict()
        changed = (f"{name}={value!r}" for name, value in self.to_dict().items() if value != defaults[name])
        return f"Spec({', '.join(changed)})"


def percentiles(value_range: object) -> tuple[float, float] | None:
    """The two numbers of a range such as "p2:p98"; None for any other kind of range."""
    match = _PERCENTILES.fullmatch(value_range) if isinstance(value_range, str) else None
    return (float(match[1]), float(match[2])) if match else None


def _offsets_at(distances: Iterable[int], angles: Iterable[int]) -> tuple[Pair, ...]:
    units = [_UNIT_OFFSETS[angle // 45 % 8] for angle in angles]
    return tuple((dy * distance, dx * distance) for distance in distances for dy, dx in units)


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


def _is_whole(value: Any, low: int, high: int) -> bool:
    return _is_number(value) and low <= value <= high and value == int(value)


def _is_number(value: Any) -> bool:
    too_large = isinstance(value, Integral) and abs(int(value)) > 2**1023
    return isinstance(value, Real) and not isinstance(value, bool) and not too_large


def _features(name: str, value: Any) -> tuple[str, ...]:
    words = value.split(",") if isinstance(value, str) else _items(value, 1000)
    if not words or not all(isinstance(word, str) for word in words):
        raise wrong_argument(name, value, "give one or more feature names")
    if isinstance(value, Set):  # its order changes from one process to the next
        words.sort()
    chosen: list[str] = []
    for word in words:
        feature = word.strip().lower()
        if feature != "all" and feature not in FEATURES:
            raise wrong_argument(name, word, f"{suggestion(word, FEATURES)}The features: all, {', '.join(FEATURES)}")
        chosen += COOCCURRENCE_FEATURES if feature == "all" else [feature]
    return tuple(dict.fromkeys(chosen))


def _size(name: str, value: Any, low: int, high: int) -> Pair:
    sides = _items(value, 2) if isinstance(_plain(value), Iterable) else [_plain(value)] * 2
    if len(sides) != 2 or not all(_is_whole(side, low, high) for side in sides):
        raise wrong_argument(name, value, f"give a whole number, or (height, width), from {low} to {high}")
    return int(sides[0]), int(sides[1])


def _windows(name: str, value: Any) -> tuple[Pair, ...]:
    if not (members := _items(value, MAX_WINDOWS)):
        raise wrong_argument(name, value, f"give 1 to {MAX_WINDOWS} windows")
    return tuple(_size(name, member, 2, MAX_WINDOW) for member in members)


def _levels(name: str, value: Any) -> int:
    if not _is_whole(_plain(value), 2, MAX_LEVELS):
        raise wrong_argument(name, value, f"give a whole number from 2 to {MAX_LEVELS}")
    return int(value)


def _value_range(name: str, value: Any) -> str | tuple[float, float]:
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
    raise wrong_argument(name, value, allowed)


def _bin_width(name: str, value: Any) -> float:
    if not (_is_number(_plain(value)) and 0 < value < math.inf):
        raise wrong_argument(name, value, "give a finite number above 0")
    return float(value)


def _distances(name: str, value: Any) -> tuple[int, ...]:
    members = _items(value, MAX_OFFSETS)
    if not members or not all(_is_whole(member, 1, MAX_WINDOW - 1) for member in members):
        raise wrong_argument(name, value, f"give up to {MAX_OFFSETS} whole numbers from 1 to {MAX_WINDOW - 1}")
    return tuple(map(int, members))


def _angles(name: str, value: Any) -> tuple[int, ...]:
    members = _items(value, MAX_OFFSETS)
    if not members or not all(_is_whole(member, -360, 360) and member % 45 == 0 for member in members):
        raise wrong_argument(name, value, "give multiples of 45 degrees, from -360 to 360")
    return tuple(map(int, members))


def _offsets(name: str, value: Any) -> tuple[Pair, ...]:
    members = _items(value, MAX_OFFSETS)
    pairs = [members] if all(map(_is_number, members)) else [_items(member, 2) for member in members]
    for pair in pairs:
        if len(pair) != 2 or not all(_is_whole(part, 1 - MAX_WINDOW, MAX_WINDOW - 1) for part in pair) or not any(pair):
            allowed = f"give 1 to {MAX_OFFSETS} pairs (dy, dx) of whole numbers that fit the window, none (0, 0)"
            raise wrong_argument(name, value, allowed)
    return tuple((int(dy), int(dx)) for dy, dx in pairs)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(_plain(value), bool):
        raise wrong_argument(name, value, "give true or false")
    return bool(value)


def _choice(name: str, value: Any) -> str:
    if not (isinstance(value, str) and value.strip().lower() in CHOICES[name]):
        raise wrong_argument(name, value, f"give one of {', '.join(CHOICES[name])}")
    return value.strip().lower()


def _fill_value(name: str, value: Any) -> float:
    number = float(value) if isinstance(value, str) and value.lower() in ("nan", "inf", "-inf") else _plain(value)
    if not _is_number(number) or 2.0**128 - 2.0**103 <= abs(number) < math.inf:
        raise wrong_argument(name, value, "give a number that float32 can hold, or NaN")
    return float(number)


def _optional(normalize: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    return lambda name, value: None if value is None else normalize(name, value)


_NORMAL_FORMS: dict[str, Callable[[str, Any], Any]] = {
    "features": _features,
    "window": lambda name, value: _size(name, value, 2, MAX_WINDOW),
    "windows": _optional(_windows),
    "levels": _levels,
    "value_range": _value_range,
    "quantize": _choice,
    "bin_width": _optional(_bin_width),
    "distances": _distances,
    "angles": _angles,
    "offsets": _optional(_offsets),
    "symmetric": _flag,
    "combine": _choice,
    "border": _choice,
    "fill_value": _fill_value,
    "step": lambda name, value: _size(name, value, 1, MAX_STEP),
    "convention": _choice,
}
