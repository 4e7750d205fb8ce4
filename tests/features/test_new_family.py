"""The recipe for a new family, followed in a copy of the package; and a family that leaves a part out."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import texturegpu as tg
from texturegpu import features
from texturegpu.features.family import Family, Feature

RISES = '''"""How often the level rises along an offset."""

import math

from .family import Feature, PairFamily


def _reference(window):
    pairs = [window.pairs(offset) for offset in window.offsets]
    return {"rises_share": [(j > i).mean() if len(i) else math.nan for i, j in pairs]}


_SHARE = Feature("rises_share", "Σ p over j > i", lambda w: w.mean(w.j > w.i))
RISES = PairFamily("rises", (_SHARE,), notation="p is the share of the pairs.", reference=_reference)
'''
SPECKS = '''"""The share of the zones that are one pixel."""

from .family import Feature, Undirected

SPECKS = Undirected(
    "specks",
    (Feature("specks_share", "Σ p over s = 1", lambda w: w.mean(w.j == 0)),),
    notation="s is a zone's number of pixels.",
    count=lambda counter: counter.matrix_features(counter.zone_sizes),
    map_kernel=None,
    reference=lambda window: {"specks_share": _share_of_ones([size for _, size in window.zones(len, window.levels)])},
)


def _share_of_ones(sizes):
    return sizes.count(1) / len(sizes)
'''
TABLES = """
import numpy as np, texturegpu as tg
image = np.uint8([[0, 8, 16, 16, 0], [0, 8, 0, 8, 16]])
for backend in "cpu", "reference":
    table = tg.region_table(image, [[1] * 5, [2] * 5], features=("rises", "specks"), backend=backend)
    print(*table["rises_share"], *table["specks_share"])
"""


def test_a_family_is_one_file_and_an_entry_in_the_list(tmp_path):
    package = shutil.copytree(Path(tg.__file__).parent, tmp_path / "texturegpu")
    (package / "features/rises.py").write_text(RISES, encoding="utf-8")
    (package / "features/specks.py").write_text(SPECKS, encoding="utf-8")
    catalogue = package / "features/__init__.py"
    listed = catalogue.read_text(encoding="utf-8")
    catalogue.write_text(listed.replace("_FILES = (", '_FILES = ("rises", "specks", '), encoding="utf-8")

    def run(*arguments):
        settings = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=settings, encoding="utf-8")

    assert "rises\np is the share of the pairs.\n" in run("-m", "texturegpu", "features")
    assert run("-c", TABLES).splitlines() == ["0.5 0.75 0.75 1.0"] * 2
    verdict = run("-m", "texturegpu", "verify", "--features", "rises", "--backend", "cpu", "--samples", "20")
    assert verdict.split()[-1] == "ok"


@pytest.mark.parametrize("left_out", ["notation", "count", "map_kernel", "reference"])
def test_a_family_that_lacks_a_part_is_refused(left_out):
    parts = {"notation": "", "count": list, "map_kernel": None, "reference": dict}
    del parts[left_out]
    with pytest.raises(TypeError, match=left_out):
        Family("incomplete", (), **parts)


@pytest.mark.parametrize("family", features.FAMILIES, ids=lambda each: each.name)
def test_a_feature_with_no_textbook_formula_is_an_error_and_not_nan(monkeypatch, family):
    name = f"{family.name}_unproven"
    feature = Feature(name, name, lambda w: 1)
    monkeypatch.setitem(features.FEATURES, feature.name, feature)
    monkeypatch.setitem(features.FAMILY_OF, feature.name, replace(family, features=(feature,)))
    with pytest.raises(KeyError, match=feature.name):
        tg.region_table(np.eye(4), np.ones((4, 4), bool), features=feature.name, backend="reference")
