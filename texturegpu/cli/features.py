"""`texturegpu features`."""

import sys
from functools import partial
from io import TextIOWrapper

from texturegpu.features import FAMILIES, FEATURES, can_be_mapped
from texturegpu.features.glcm import DEFAULT_FEATURES
from .console import console

_INTRODUCTION = """\
Every feature can be a column of `texturegpu regions`. Those marked map or default can also be mapped by `run` and
`stats`, and those marked table cannot. A family's name stands for all its features, and all stands for glcm.
L is the number of levels. Logarithms are natural and levels count from 0; with --convention ibsi, base 2 and from 1."""


def features() -> None:
    """List the features by family, each with its formula, and say which can be mapped."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows would lack the symbols
    show = partial(console(stderr=False).print, soft_wrap=True)
    width = max(map(len, FEATURES))
    show(_INTRODUCTION)
    for family in FAMILIES:
        show(f"\n{family.name}", style="bold")
        show(family.notation)
        for feature in family.features:
            show(f"  {feature.name:{width}}  {_use(feature.name):7}  {feature.definition}")


def _use(name: str) -> str:
    if name in DEFAULT_FEATURES:
        return "default"
    return "map" if can_be_mapped(name) else "table"
