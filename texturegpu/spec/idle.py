"""Settings that are given but have no effect, because of another."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from texturegpu.features import by_family
from texturegpu.features.directional import DIRECTIONAL


class Idle(NamedTuple):
    name: str
    because_of: str
    its_value: Any

    def __str__(self) -> str:
        return f"{self.name} has no effect beside {self.because_of}={self.its_value!r}; leave one of them out"


def idle_settings(spec: Any, given: Collection[str]) -> Iterator[Idle]:
    """Those of the `given` settings that this Spec does not use."""
    families = by_family(spec.features)
    only_directional = list(families) == [DIRECTIONAL]
    causes = {
        "window": spec.windows and "windows",
        "levels": spec.bin_width and "bin_width",
        "value_range": spec.quantize == "equal" and spec.value_range != "auto" and "quantize",
        "fill_value": spec.border != "fill" and not math.isnan(spec.fill_value) and "border",
        "angles": "offsets" if spec.offsets else only_directional and "features",
        "distances": spec.offsets and DIRECTIONAL not in families and "offsets",
        "offsets": spec.offsets and only_directional and "features",
    }
    return (Idle(name, cause, getattr(spec, cause)) for name in given if (cause := causes.get(name)))
