"""What to compute: frozen, validated and hashable. Nothing here says how."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from texturegpu.errors import suggestion, wrong_argument
from texturegpu.features import (
    DEFAULT_FEATURES,
    DIRECTIONAL_ANGLES,
    DIRECTIONAL_FEATURES,
    HISTOGRAM,
    MAX_HISTOGRAM_LEVELS,
)
from texturegpu.spec.settings import MAX_OFFSETS, NORMAL_FORMS, Pair

MAX_BANDS = 2**17
_UNIT_OFFSETS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))  # at 0°, 45°, ... 315°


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
        for name, normalize in NORMAL_FORMS.items():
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
            if name not in NORMAL_FORMS:
                hint = suggestion(str(name), NORMAL_FORMS)
                raise wrong_argument(name, value, f"no such setting; {hint}The settings: {', '.join(NORMAL_FORMS)}")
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


def _offsets_at(distances: Iterable[int], angles: Iterable[int]) -> tuple[Pair, ...]:
    units = [_UNIT_OFFSETS[angle // 45 % 8] for angle in angles]
    return tuple((dy * distance, dx * distance) for distance in distances for dy, dx in units)
