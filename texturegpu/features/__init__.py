"""The catalogue of features. Each family has a file here, and no back end knows a family or a feature by name.

`texturegpu --help` imports this package, so the textbook formulas import NumPy and SciPy only when they run.
"""

from collections.abc import Iterable

from .differences import DIFFERENCES
from .directional import DIRECTIONAL
from .family import Family, Feature
from .glcm import GLCM
from .gldzm import GLDZM
from .glrlm import GLRLM
from .glszm import GLSZM
from .histogram import HISTOGRAM
from .intensity import INTENSITY
from .ngldm import NGLDM
from .ngtdm import NGTDM

FAMILIES = (GLCM, DIFFERENCES, DIRECTIONAL, INTENSITY, HISTOGRAM, GLRLM, GLSZM, GLDZM, NGLDM, NGTDM)
FEATURES = {feature.name: feature for family in FAMILIES for feature in family.features}
FAMILY_OF = {feature.name: family for family in FAMILIES for feature in family.features}


def by_family(names: Iterable[str]) -> dict[Family, list[Feature]]:
    """Return these features, grouped under their families."""
    chosen: dict[Family, list[Feature]] = {}
    for name in names:
        chosen.setdefault(FAMILY_OF[name], []).append(FEATURES[name])
    return chosen


def can_be_mapped(name: str) -> bool:
    """Return whether a feature has a map. Every feature can be a column of a region table."""
    return FEATURES[name].formula is not None and FAMILY_OF[name].map_kernel is not None


def level_limit(names: Iterable[str]) -> tuple[int, str]:
    """Return the most levels that these features take, and a feature that sets that limit."""
    return min((FAMILY_OF[name].most_levels, name) for name in names)
