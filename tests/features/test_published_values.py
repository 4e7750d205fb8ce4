"""Region tables against the IBSI phantom and pyradiomics' own baseline."""

import json

import nrrd
import numpy as np
import pytest

import texturegpu as tg

AGGREGATIONS = [f"{aggregate} {combine}" for aggregate in ("3d", "2.5d", "2d") for combine in ("mean", "merged")]
CASES = [f"{scan}{settings}" for scan in ("brain1", "breast1") for settings in ("", "_2d", "_FBN")]


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def test_all_of_the_published_values_are_covered(shared):
    assert sum(len(read(shared / "ibsi/phantom_values.json")["values"][key]) for key in AGGREGATIONS) == 449
    assert sum(len(read(shared / "radiomics/expected.json")["cases"][key]["values"]) for key in CASES) == 474


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_the_ibsi_phantom(backend, shared, aggregation):
    phantom, (aggregate, combine) = read(shared / "ibsi/digital_phantom.json"), aggregation.split()
    published = read(shared / "ibsi/phantom_values.json")["values"][aggregation]
    settings = {"bin_width": 1, "convention": "ibsi", "aggregate": aggregate, "combine": combine}
    table = tg.region_table(phantom["image"], phantom["mask"], features=sorted(published), backend=backend, **settings)
    assert {name: float(f"{table[name].item():.3g}") for name in published} == published


@pytest.mark.parametrize("name", CASES)
def test_the_pyradiomics_baseline(backend, shared, name):
    case = read(shared / "radiomics/expected.json")["cases"][name]
    files = (shared / f"radiomics/{case.get('case', name)}_{part}.nrrd" for part in ("image", "label"))
    image, labels = (nrrd.read(str(path), index_order="C")[0] for path in files)
    table = tg.region_table(image, labels == 1, features=sorted(case["values"]), backend=backend, **case["settings"])
    np.testing.assert_allclose([table[each].item() for each in case["values"]], [*case["values"].values()], rtol=1e-5)
