"""The order and names of the bands that a Spec gives."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from texturegpu.errors import WrongArgument
from texturegpu.features import FAMILY_OF, FEATURES
from texturegpu.features.family import Feature
from texturegpu.spec import Spec


@dataclass(frozen=True)
class Band:
    name: str
    feature: Feature
    bin: int | None
    window_number: int  # in `Spec.all_windows`


@lru_cache(maxsize=64)
def bands(spec: Spec, levels: int) -> tuple[Band, ...]:
    """The bands by feature (and bin), then window, then offset. `levels` is the quantizer's count."""
    result = []
    taken: Counter[str] = Counter()
    for feature in spec.features:
        family = FAMILY_OF[feature]
        apart = family.offsets(spec.all_offsets, spec.distances) if family.combine(spec.combine) == "none" else [()]
        for index, (number, window), offset in product(family.bins(levels), enumerate(spec.all_windows), apart):
            name = feature if index is None else f"{feature}_{index}"
            if spec.windows:
                name += "_w" + "x".join(map(str, window[:1] if window == window[:1] * 2 else window))
            name += "".join(f"_d{axis}{part}" for axis, part in zip("zyx"[-len(offset) :], offset, strict=False))
            taken[name] += 1
            if taken[name] > 1:  # a window or offset was given twice
                name += f"_{taken[name]}"
            result.append(Band(name, FEATURES[feature], index, number))
    return tuple(result)


@lru_cache(maxsize=64)
def band_names(spec: Spec, levels: int) -> tuple[str, ...]:
    return tuple(band.name for band in bands(spec, levels))


def common_bands(spec: Spec, level_counts: Iterable[int]) -> tuple[Band, ...]:
    """The bands of a batch whose planes have these level counts, which a bin width can make differ."""
    counts = sorted(set(level_counts)) or [spec.levels]
    fewest, most = bands(spec, counts[0]), bands(spec, counts[-1])
    if len(fewest) != len(most):
        allowed = f"the planes get from {len(fewest)} to {len(most)} bands; give `levels`"
        raise WrongArgument("bin_width", spec.bin_width, allowed)
    return most
