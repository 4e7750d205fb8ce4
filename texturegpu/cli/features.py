"""`texturegpu features`."""

import sys
from functools import partial
from io import TextIOWrapper

from texturegpu.features import FAMILIES, FEATURES, can_be_mapped
from texturegpu.features.cooccurrence import DEFAULT_FEATURES
from .console import console

_INTRODUCTION = """\
Every feature can be a column of `texturegpu regions`. Those marked map or default can also be mapped by `run` and
`stats`, and those marked table cannot. A family's name stands for all its features, and all stands for glcm.
L is the number of levels. Logarithms are natural and levels count from 0; with --convention ibsi, base 2 and from 1."""
_NOTATION = {  # by what a family counts
    "pairs": """\
p(i, j) is the share of the pairs with level i at a pixel and level j at that pixel + offset.
k = |i − j|. p₊ and p₋ are the distributions of i + j and of k.
μx, σx and HX are the mean, deviation and entropy of i; μy, σy and HY are those of j.
c0, c45, c90 and c135 are the contrasts at those angles, at the first distance.""",
    "values": "x is a pixel's stored value. μ and σ are the mean and deviation of x, and P10 to P90 its percentiles.",
    "levels": "x is a pixel's level, and p the share of the pixels that have it.",
    "runs": """\
There are N items, each with a level g, counted from 1, and a size s. p is the share of them with one g and s.
An item is a run of one level along an offset, and s is its length.""",
    "zones": "An item is a connected zone of one level, and s is its number of pixels.",
    "distances": "An item is such a zone, and s is the fewest steps from it to outside the region.",
    "dependences": "An item is a pixel, and s is 1 + its neighbours of the same level.",
    "tones": """\
Of N pixels, the share p have the level g, counted from 1. G levels are occupied, and g′ is a second one.
d is the sum, over a level's pixels, of the distance from g to the mean level of their neighbours.""",
}


def features() -> None:
    """List the features by family, each with its formula, and say which can be mapped."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows would lack the symbols
    width, show = max(map(len, FEATURES)), partial(console(stderr=False).print, soft_wrap=True)
    show(_INTRODUCTION)
    explained = set()
    for family in FAMILIES:
        show(f"\n{family.name}", style="bold")
        if (notation := _NOTATION.get(family.counts)) and family.counts not in explained:
            explained.add(family.counts)
            show(notation)
        for name in (feature.name for feature in family.features):
            use = "default" if name in DEFAULT_FEATURES else "map" if can_be_mapped(name) else "table"
            show(f"  {name:{width}}  {use:7}  {FEATURES[name].definition}")
