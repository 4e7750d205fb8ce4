"""Compiling every case takes half an hour on two cores, so the usual run takes some, and --exhaustive all."""

import re

import pytest


def tiered(argument, values, usually):
    """Parametrise a test. `usually` is a pattern for the names of the values that every run takes."""
    names = [str(getattr(value, "name", value)) for value in values]
    assert any(re.fullmatch(usually, name) for name in names)
    marks = [() if re.fullmatch(usually, name) else pytest.mark.exhaustive for name in names]
    given = zip(values if "," in argument else zip(values), names, marks, strict=True)
    return pytest.mark.parametrize(argument, [pytest.param(*value, id=name, marks=mark) for value, name, mark in given])
