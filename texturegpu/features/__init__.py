"""The catalogue of features. Each family has a file here, and nothing outside it knows a feature by name."""

from collections.abc import Iterable

from .cooccurrence import COOCCURRENCE
from .differences import DIFFERENCES
from .directional import DIRECTIONAL
from .family import Family, Feature
from .sized import DEPENDENCES, DISTANCES, RUNS, ZONES
from .statistics import HISTOGRAM, INTENSITY
from .tones import TONES

FAMILIES = (COOCCURRENCE, DIFFERENCES, DIRECTIONAL, INTENSITY, HISTOGRAM, RUNS, ZONES, DISTANCES, DEPENDENCES, TONES)
FEATURES = {feature.name: feature for family in FAMILIES for feature in family.features}
FAMILY_OF = {feature.name: family for family in FAMILIES for feature in family.features}


def by_family(names: Iterable[str]) -> dict[Family, list[Feature]]:
    """These features, under their families."""
    chosen: dict[Family, list[Feature]] = {}
    for name in names:
        chosen.setdefault(FAMILY_OF[name], []).append(FEATURES[name])
    return chosen


def can_be_mapped(name: str) -> bool:
    """Every feature can be a column of a region table."""
    return FEATURES[name].formula is not None and FAMILY_OF[name].counts in ("pairs", "levels", "runs")


def level_limit(names: Iterable[str]) -> tuple[int, str]:
    """The most levels that these features take, and one that takes no more."""
    return min((FAMILY_OF[name].most_levels, name) for name in names)
