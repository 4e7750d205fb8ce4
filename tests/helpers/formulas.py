"""Random formulas of the language, each written once as text that runs both symbolically and on plain NumPy."""

import random
from dataclasses import replace
from fractions import Fraction

import numpy as np

from texturegpu import features
from texturegpu.compiler.jobs import jobs_for
from texturegpu.features import expressions
from texturegpu.features.family import Feature
from texturegpu.features.glcm import GLCM
from texturegpu.spec.bands import band_names, bands

SYMBOLIC = {name: getattr(expressions, name) for name in ("sqrt", "minimum", "maximum", "if_positive", "atan2")}
PLAIN = {
    "sqrt": lambda value: np.sqrt(float(value)),
    "minimum": min,
    "maximum": max,
    "if_positive": lambda test, then, otherwise: then if test > 0 else otherwise,
    "atan2": lambda y, x: np.arctan2(float(y), float(x)),
}


class PlainWindow:
    """The pairs of one offset, as arrays of Python's unbounded integers."""

    def __init__(self, i, j):
        self.i, self.j = i.astype(object), j.astype(object)
        self.k, self.n = abs(self.i - self.j), len(i)

    def sum(self, term):
        return sum(map(int, np.broadcast_to(term, self.n)))

    def mean(self, term):
        return Fraction(self.sum(term), self.n)

    def variance(self, term):
        return self.central_moment(term, 2)

    def central_moment(self, term, order):
        mean = self.mean(term)
        return sum((int(each) - mean) ** order for each in np.broadcast_to(term, self.n)) / self.n


def plain(text, window):
    return float(eval(text, {"w": window, "flag": lambda test: np.asarray(test).astype(int).astype(object), **PLAIN}))


def feature_of(text, name="made_up"):
    return Feature(name, text, lambda w: eval(text, {"w": w, "flag": expressions.whole, **SYMBOLIC}))


def register(texts):
    """Put these formulas in the catalogue, as a family, and give their names."""
    for cached in bands, band_names, jobs_for:  # they go by the names, which are used again
        cached.cache_clear()
    made_up = tuple(feature_of(text, f"made_up_{index}") for index, text in enumerate(texts))
    family = replace(GLCM, name="made up", features=made_up)
    for feature in family.features:
        features.FEATURES[feature.name], features.FAMILY_OF[feature.name] = feature, family
    return [feature.name for feature in family.features]


def _grown(chance, depth, leaves, forms):
    if depth == 0 or chance.random() < 0.15:
        return chance.choice(leaves)()
    return chance.choice(forms).format(*(_grown(chance, depth - 1, leaves, forms) for _ in range(3)))


def random_formula(seed):
    chance = random.Random(seed)

    def term():
        leaves = [lambda: chance.choice(["w.i", "w.j", "w.k"])] * 3 + [lambda: f"({chance.randint(-40, 300)})"]
        forms = ["({} + {})", "({} - {})", "({} * {})", "abs({})", "(-{})", "({} ** 2)", "({} ** 0)"]
        return _grown(chance, 3, leaves, forms + [f"flag({{}} {test} {{}})" for test in ("==", "!=", "<", ">=")])

    over_pairs = ["w.mean({})"] * 3 + ["w.sum({})", "w.variance({})", "w.central_moment({}, 4)"]
    leaves = [lambda: chance.choice(over_pairs).format(term())] * 4 + [lambda: chance.choice(["w.n", "2", "(-0.25)"])]
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} / (1 + abs({})))", "(-{})", "({} ** 2)", "sqrt(abs({}))"]
    forms += ["minimum({}, {})", "maximum({}, {})", "if_positive({}, {}, {})", "atan2({}, 1 + abs({}))"]
    return _grown(chance, 2, leaves, forms)
