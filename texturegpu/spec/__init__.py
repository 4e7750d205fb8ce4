"""What to compute: frozen, validated and hashable. Nothing here says how."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

from texturegpu.errors import WrongArgument, suggestion, warn
from texturegpu.features import by_family, level_limit
from texturegpu.features.directional import DIRECTIONAL
from texturegpu.features.family import ANGLES, Offsets, offsets_at
from texturegpu.features.glcm import DEFAULT_FEATURES
from . import settings as normal
from .idle import idle_settings
from .settings import MAX_OFFSETS, Setting, Shape

MAX_BANDS = 2**17
MAX_PAIRS = 2**28  # in one matrix
Size = int | Sequence[int]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Spec:
    """The features to compute, and the windows, levels and directions to compute them on.

    Values are stored in a normal form: names in lower case, sequences as tuples, sizes with a number for each axis.

    Parameters
    ----------
    features : str or sequence of str
        Feature names, in any letter case. ``"all"`` stands for the 28 co-occurrence features, and a family's name,
        such as ``"glrlm"``, for all of its own.
    window : int or sequence of int
        Side, or (height, width), from 2 to 1024. (depth, height, width) makes the last three axes one volume.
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
        A volume has 13 directions at each distance, and takes no other angles.
    offsets : sequence of sequences of int, optional
        Up to 256 of (dy, dx), or in a volume (dz, dy, dx), in place of `distances` and `angles`.
    symmetric : bool
        Count each pair both ways.
    combine : {"mean", "max", "min", "range", "merged", "none"}
        How the offsets become one band. ``"merged"`` pools their counts; ``"none"`` gives a band each.
    border : {"clip", "reflect", "fill"}
        Cut the window to the image, mirror the image, or write `fill_value` where the window leaves it.
    fill_value : float
        The value for ``border="fill"``.
    step : int or sequence of int
        The distance between cells. A step equal to the window gives blocks.
    convention : {"skimage", "ibsi", "pyradiomics"}
        Natural logarithms and levels from 0; or base 2 and levels from 1; or that, with bins of a width that start at
        a multiple of it, and kurtosis that is not the excess.

    Raises
    ------
    ValueError
        Names the argument, its value and what is allowed.

    Warns
    -----
    TextureWarning
        A setting has no effect, as `window` has none beside `windows`.

    Examples
    --------
    >>> Spec(features=["Contrast"], window=(5, 9))
    Spec(features=('contrast',), window=(5, 9))
    """

    features: Setting[str | Iterable[str], tuple[str, ...]] = Setting(DEFAULT_FEATURES, normal.as_features)
    window: Setting[Size, Shape] = Setting((7, 7), normal.as_window)
    windows: Setting[Iterable[Size] | None, tuple[Shape, ...] | None] = Setting(None, normal.as_windows)
    levels: Setting[int, int] = Setting(32, normal.as_levels)
    value_range: Setting[str | Sequence[float], str | tuple[float, float]] = Setting("auto", normal.as_value_range)
    quantize: Setting[str, str] = Setting("linear", normal.as_choice)
    bin_width: Setting[float | None, float | None] = Setting(None, normal.as_bin_width)
    distances: Setting[int | Iterable[int], tuple[int, ...]] = Setting((1,), normal.as_distances)
    angles: Setting[int | Iterable[int], tuple[int, ...]] = Setting(ANGLES, normal.as_angles)
    offsets: Setting[Iterable[Size] | None, Offsets | None] = Setting(None, normal.as_offsets)
    symmetric: Setting[bool, bool] = Setting(True, normal.as_flag)
    combine: Setting[str, str] = Setting("mean", normal.as_choice)
    border: Setting[str, str] = Setting("clip", normal.as_choice)
    fill_value: Setting[float | str, float] = Setting(math.nan, normal.as_fill_value)
    step: Setting[Size, Shape] = Setting((1, 1), normal.as_step)
    convention: Setting[str, str] = Setting("skimage", normal.as_choice)

    def __new__(cls, **settings: Any) -> Self:
        spec = super().__new__(cls)
        # All the settings at once come from a stored Spec or from `dataclasses.replace`, and not from a person.
        vars(spec)["_given"] = tuple(settings) if len(settings) < len(SETTING_NAMES) else ()
        return spec

    def __post_init__(self) -> None:
        self._settle_axes()
        if self.bin_width is not None and self.quantize == "equal":
            raise WrongArgument("bin_width", self.bin_width, "it cannot go with quantize='equal'")
        most_levels, feature = level_limit(self.features)
        if self.bin_width is None and self.levels > most_levels:
            raise WrongArgument("levels", self.levels, f"{feature} takes at most {most_levels} levels")
        if len(self.all_offsets) > MAX_OFFSETS:
            allowed = f"they give {len(self.all_offsets)} offsets, and {MAX_OFFSETS} is the most"
            raise WrongArgument("distances", self.distances, allowed)
        band_count = 0
        for family, features in by_family(self.features).items():
            offsets = family.offsets(self.all_offsets, self.distances)
            self._check_fit("offsets" if offsets is self.offsets else "distances", offsets)
            bins = family.bins(self.levels if self.bin_width is None else most_levels)
            band_count += len(features) * len(bins) * (len(offsets) if family.combine(self.combine) == "none" else 1)
        if band_count * len(self.all_windows) > MAX_BANDS:
            raise WrongArgument("windows", self.windows, f"they would give over {MAX_BANDS} bands, which is the most")
        for idle in idle_settings(self, vars(self).pop("_given")):
            warn(str(idle))

    def _settle_axes(self) -> None:
        if len(self.step) == 1 or max(self.step) == 1:
            vars(self)["step"] = self.step[:1] * self.axes
        for name, parts in ("step", self.step), ("offsets", self.all_offsets[0]):
            if len(parts) != self.axes:
                allowed = f"give a number for each side of the window {self.all_windows[0]}"
                raise WrongArgument(name, getattr(self, name), allowed)
        if self.axes == 3 and self.angles != ANGLES and not self.offsets:
            raise WrongArgument("angles", self.angles, "in a volume, give other directions as offsets (dz, dy, dx)")
        pooled = max(len(self.all_offsets) * (self.combine == "merged"), len(ANGLES))
        if (most := MAX_PAIRS // pooled) < max(map(math.prod, self.all_windows)):
            name = "windows" if self.windows else "window"
            raise WrongArgument(name, getattr(self, name), f"a window holds at most {most:,} voxels here")

    def _check_fit(self, name: str, offsets: Offsets) -> None:
        smallest = tuple(map(min, zip(*self.all_windows, strict=True)))
        for offset in offsets:
            if any(abs(part) >= side for part, side in zip(offset, smallest, strict=True)):
                allowed = f"the offset {offset} fits no pair in the window; keep its parts under {smallest}"
                if name == "distances" and self.windows and smallest[0] == 1 < max(self.windows)[0]:
                    name, allowed = "windows", "give windows that are all one slice deep or all deeper, or give offsets"
                raise WrongArgument(name, getattr(self, name), allowed)

    @property
    def all_windows(self) -> tuple[Shape, ...]:
        """The sides of each window in use."""
        return self.windows or (self.window,)

    @property
    def axes(self) -> int:
        """2 for planes, and 3 for volumes."""
        return len(self.all_windows[0])

    @cached_property
    def all_offsets(self) -> Offsets:
        """The ([dz,] dy, dx) of each offset in use, in band order."""
        is_deep = self.axes == 3 and max(self.all_windows)[0] > 1
        return self.offsets or offsets_at(self.distances, self.angles, self.axes, is_deep)

    @property
    def directional_offsets(self) -> Offsets:
        """The offsets behind `orientation` and `anisotropy`."""
        return DIRECTIONAL.offsets(self.all_offsets, self.distances)

    def to_dict(self) -> dict[str, Any]:
        """Every setting, ready for strict JSON."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return settings if math.isfinite(self.fill_value) else {**settings, "fill_value": str(self.fill_value)}

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Spec":
        """The inverse of `to_dict`. An unknown name is refused with the nearest known one."""
        for name, value in settings.items():
            if name not in SETTING_NAMES:
                hint = "read_volume takes it. " if name == "spacing" else suggestion(str(name), SETTING_NAMES)
                raise WrongArgument(name, value, f"no such setting; {hint}The settings: {', '.join(SETTING_NAMES)}")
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
        defaults = Spec().to_dict() | {"step": (1,) * self.axes}
        changed = (f"{name}={value!r}" for name, value in self.to_dict().items() if value != defaults[name])
        return f"Spec({', '.join(changed)})"


SETTING_NAMES = tuple(field.name for field in fields(Spec))


def for_volumes(spec: Spec) -> Spec:
    """A Spec of planes as one of volumes, whose windows are one slice deep."""
    if spec.axes == 3:
        return spec
    windows = [(1, *window) for window in spec.all_windows]
    offsets = [(0, *offset) for offset in spec.all_offsets] if spec.offsets or spec.angles != ANGLES else None
    sized: dict[str, Any] = {"windows": windows} if spec.windows else {"window": windows[0]}
    return replace(spec, **sized, step=(1, *spec.step), offsets=offsets)
