"""What a region table computes: a Spec with no windows, and two settings of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from texturegpu.errors import WrongArgument, warn
from texturegpu.spec import Spec, for_volumes
from .settings import as_choice, as_distances, as_offsets

OWN_CHOICES = {"aggregate": ("3d", "2.5d", "2d"), "levels_per": ("region", "image")}
OF_WINDOWS = "window", "windows", "step", "border", "fill_value"
_DEFAULTS = Spec().to_dict()


@dataclass(frozen=True)
class RegionSpec:
    counting: Spec  # its window just holds the offsets, and is one slice deep where slices are counted apart
    aggregate: str
    levels_per: str

    @classmethod
    def of(
        cls, axes: int, settings: Mapping[str, Any], quietly: bool = False, is_one_slice: bool = False
    ) -> "RegionSpec":
        """For labels of so many axes. Unless `quietly`, it warns of the settings that have no effect.

        A volume of one slice is a plane, and not a region that is all rim.
        """
        aggregate, levels_per = (
            as_choice(name, settings.get(name, words[0]), words) for name, words in OWN_CHOICES.items()
        )
        for name in OF_WINDOWS:
            if name in settings and not quietly:
                warn(f"{name} has no effect beside labels: a region table has no windows")
        settings = {name: value for name, value in settings.items() if name not in (*OF_WINDOWS, *OWN_CHOICES)}
        settings = _DEFAULTS | settings if quietly else settings  # a complete Spec is not warned of
        is_deep = axes == 3 and aggregate == "3d"
        if settings.get("offsets") is not None:
            offsets = as_offsets("offsets", settings["offsets"])
            offsets = settings["offsets"] = tuple((0, *each)[-3:] for each in offsets) if axes == 3 else offsets
            if len(offsets[0]) != axes or (axes == 3 and not is_deep and any(dz for dz, _, _ in offsets)):
                allowed = "give (dy, dx); offsets across slices need labels of three axes and aggregate='3d'"
                raise WrongArgument("offsets", offsets, allowed)
        else:
            offsets = ((0,) * axes,)
        distance = as_distances("distances", settings.get("distances", 1))
        window = [max(*distance, *map(abs, parts)) + 1 for parts in zip(*offsets, strict=True)]
        if axes == 3 and (not is_deep or (is_one_slice and not any(dz for dz, _, _ in offsets))):
            return cls(for_volumes(Spec.from_dict(_of_planes(settings, window))), aggregate, levels_per)
        return cls(Spec.from_dict(settings | {"window": window}), aggregate, levels_per)

    @property
    def neighbour_axes(self) -> int:
        return 3 if self.counting.axes == 3 and self.counting.window[0] > 1 else 2

    @property
    def by_slice(self) -> bool:
        return self.counting.axes == 3 and self.aggregate == "2d"


def _of_planes(settings: dict[str, Any], window: list[int]) -> dict[str, Any]:
    in_plane = {"offsets": [each[1:] for each in settings["offsets"]]} if settings.get("offsets") else {}
    return settings | in_plane | {"window": window[1:]}
