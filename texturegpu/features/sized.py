"""The four families whose items each have a level and a size: runs, zones, zones' distances, and dependences."""

import math
from collections.abc import Callable, Sequence

from .expressions import Int, Real
from .family import Family, Feature, Offsets, Undirected
from .items import Items


def _level(w: Items) -> Int:
    return w.i + 1


def _size(w: Items) -> Int:
    return w.j + 1


def _size_variance(w: Items) -> Real:
    # Large sizes are few: runs and zones share out the pixels, and the others are small.
    total, squares = w.sum(w.j).within(0, 2**47), w.sum(w.j**2).within(0, 2**62)
    return (w.n * squares - total**2) / w.n**2


# A name has blanks for the family's words. In a definition, g is the level and s the size.
_FORMULAS: dict[str, tuple[str, Callable[[Items], Real]]] = {
    "{small}_emphasis": ("Σ p / s²", lambda w: w.mean_ratio(1, _size(w) ** 2)),
    "{large}_emphasis": ("Σ p·s²", lambda w: w.mean(_size(w) ** 2)),
    "low_gray_level_emphasis": ("Σ p / g²", lambda w: w.mean_ratio(1, _level(w) ** 2)),
    "high_gray_level_emphasis": ("Σ p·g²", lambda w: w.mean(_level(w) ** 2)),
    "{small}_low_gray_level_emphasis": ("Σ p / (g²·s²)", lambda w: w.mean_ratio(1, (_level(w) * _size(w)) ** 2)),
    "{small}_high_gray_level_emphasis": ("Σ p·g² / s²", lambda w: w.mean_ratio(_level(w) ** 2, _size(w) ** 2)),
    "{large}_low_gray_level_emphasis": ("Σ p·s² / g²", lambda w: w.mean_ratio(_size(w) ** 2, _level(w) ** 2)),
    "{large}_high_gray_level_emphasis": ("Σ p·g²·s²", lambda w: w.mean_product(_level(w) ** 2, _size(w) ** 2)),
    "gray_level_nonuniformity": ("N·Σ p(g)²", lambda w: w.squares("x") / w.n),
    "gray_level_nonuniformity_normalized": ("Σ p(g)²", lambda w: w.squares("x") / w.n**2),
    "{size}_nonuniformity": ("N·Σ p(s)²", lambda w: w.squares("y") / w.n),
    "{size}_nonuniformity_normalized": ("Σ p(s)²", lambda w: w.squares("y") / w.n**2),
    "percentage": ("N / pixels", lambda w: w.n / w.pixels),
    "gray_level_variance": ("variance of g", lambda w: w.variance(w.i)),
    "{size}_variance": ("variance of s", _size_variance),
    "entropy": ("−Σ p·log p", lambda w: w.entropy("joint")),
}


def _features(prefix: str, small: str, large: str, size: str, **own: tuple[str, Callable]) -> tuple[Feature, ...]:
    return tuple(
        Feature(f"{prefix}_{name.format(small=small, large=large, size=size)}", *entry, float32_pairs=math.inf)
        for name, entry in (_FORMULAS | own).items()
    )


class _Runs(Family):
    def offsets(self, asked: Offsets, distances: Sequence[int]) -> Offsets:
        """Each direction once, in its shortest step."""
        steps: dict[tuple[int, ...], tuple[int, ...]] = {}
        for offset in asked:
            step = tuple(part // math.gcd(*offset) for part in offset)
            steps.setdefault(max(step, tuple(-part for part in step)), step)
        return tuple(steps.values())


_COVERED = "N / pixels", lambda w: w.n / w.sum(_size(w))  # merged directions each cover the pixels
_ENERGY = "Σ p²", lambda w: w.squares("joint") / w.n**2

RUNS = _Runs("glrlm", _features("glrlm", "short_run", "long_run", "run_length", percentage=_COVERED), counts="runs")
ZONES = Undirected("glszm", _features("glszm", "small_zone", "large_zone", "zone_size"), counts="zones")
DISTANCES = Undirected(
    "gldzm", _features("gldzm", "small_distance", "large_distance", "zone_distance"), counts="distances"
)
DEPENDENCES = Undirected(
    "ngldm", _features("ngldm", "low_dependence", "high_dependence", "dependence", energy=_ENERGY), counts="dependences"
)
