"""The order and names of the bands that a Spec gives."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from texturegpu.features import DIRECTIONAL_FEATURES, HISTOGRAM
from texturegpu.spec import Spec
from texturegpu.spec.settings import Pair


@dataclass(frozen=True)
class Band:
    name: str
    feature: str
    bin: int | None  # k, in a difference histogram
    window: Pair
    offset: Pair | None  # under combine="none"


@lru_cache(maxsize=64)
def bands(spec: Spec, levels: int) -> tuple[Band, ...]:
    """The bands by feature (and histogram bin), then window, then offset. `levels` is the quantizer's count."""
    result = []
    taken: Counter[str] = Counter()
    for feature in spec.features:
        apart = spec.combine == "none" and feature not in DIRECTIONAL_FEATURES
        for index in range(levels) if feature == HISTOGRAM else [None]:
            for height, width in spec.all_windows:
                for offset in spec.all_offsets if apart else [None]:
                    name = feature if index is None else f"{feature}_{index}"
                    if spec.windows:
                        name += f"_w{height}" if height == width else f"_w{height}x{width}"
                    if offset:
                        name += f"_dy{offset[0]}_dx{offset[1]}"
                    taken[name] += 1
                    if taken[name] > 1:  # a window or offset was given twice
                        name += f"_{taken[name]}"
                    result.append(Band(name, feature, index, (height, width), offset))
    return tuple(result)


@lru_cache(maxsize=64)
def band_names(spec: Spec, levels: int) -> tuple[str, ...]:
    return tuple(band.name for band in bands(spec, levels))
