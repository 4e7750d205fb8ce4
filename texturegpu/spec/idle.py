"""Settings that are given but have no effect, because of another."""

import math
import reprlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from texturegpu.features import by_family
from texturegpu.features.directional import DIRECTIONAL
from texturegpu.features.family import Undirected


class Idle(NamedTuple):
    name: str
    because_of: str
    its_value: Any

    def __str__(self) -> str:
        return (
            f"{self.name} has no effect beside {self.because_of}={reprlib.repr(self.its_value)}; leave one of them out"
        )


def idle_settings(spec: Any, given: Collection[str]) -> Iterator[Idle]:
    """Those of the `given` settings that this Spec does not use."""
    families = by_family(spec.features)
    by_offsets = any(family is not DIRECTIONAL and not isinstance(family, Undirected) for family in families)
    by_pairs = any(family.counts_pairs for family in families)
    causes = {
        "window": spec.windows and "windows",
        "levels": spec.bin_width and "bin_width",
        "value_range": spec.quantize == "equal" and spec.value_range != "auto" and "quantize",
        "fill_value": spec.border != "fill" and not math.isnan(spec.fill_value) and "border",
        "angles": "offsets" if spec.offsets else not by_offsets and "features",
        "distances": "offsets" if spec.offsets and DIRECTIONAL not in families else not by_pairs and "features",
        "offsets": spec.offsets and not by_offsets and "features",
        "symmetric": not spec.symmetric and not by_pairs and "features",
    }
    return (Idle(name, cause, getattr(spec, cause)) for name in given if (cause := causes.get(name)))
