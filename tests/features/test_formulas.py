"""Any formula is either right on both fast back ends, or refused in words when it is traced."""

import os
from functools import partial

import numpy as np
import pytest
from cases import noise
from formulas import PlainWindow, feature_of, plain, random_formula, register
from tiers import tiered

import texturegpu as tg
from texturegpu import features
from texturegpu.compiler.jobs import jobs_for
from texturegpu.compiler.program import program_for
from texturegpu.features.expressions import FormulaError

ROUNDS = int(os.environ.get("TEXTUREGPU_TEST_FORMULAS", "2"))  # each compiles a program; set more for a longer search
ONCE_WRONG = ["w.mean(abs(w.i - 5))", "w.mean(w.i - w.j)", "w.mean(w.k ** 0)", "-w.mean(w.k) ** 2", "w.mean(w.k) ** -2"]
CANCELLING = "w.mean(w.i * w.i) - w.mean(w.i) ** 2 + 1"
HEIGHT, WIDTH = 3, 4


@pytest.fixture(params=["cpu", "shim", pytest.param("cuda", marks=pytest.mark.gpu)])
def compute(request):
    """Gives the maps of these formulas, and takes them out of the catalogue afterwards."""

    def compute(texts, image, **settings):
        spec = tg.Spec(features=register(texts), window=(HEIGHT, WIDTH), **{"angles": 0, **settings})
        if request.param == "shim":
            return request.getfixturevalue("shim").run(spec, image, set_up=partial(register, texts)).result.array
        return tg.Plan(spec, request.param)(image).array

    yield compute
    for name in [name for name in features.FEATURES if name.startswith("made_up")]:
        del features.FEATURES[name], features.FAMILY_OF[name]


def compiles(text, levels):
    try:
        return program_for((feature_of(text),), HEIGHT * WIDTH, levels, symmetric=True, convention="skimage")
    except FormulaError as error:
        assert "bits" in str(error)  # all that can be wrong with a random one is its width
        return None


def assert_right(compute, texts, image, levels):
    maps = compute(texts, image, levels=levels, value_range=(0, levels))
    for y, x in np.ndindex(image.shape):
        window = image[max(y - 1, 0) : y + 2, max(x - 2, 0) : x + 2]
        pairs = PlainWindow(window[:, :-1].ravel(), window[:, 1:].ravel())
        for text, found in zip(texts, maps[:, y, x], strict=True):
            with np.errstate(over="ignore"):
                assert found == pytest.approx(np.float32(plain(text, pairs)), rel=1e-5, abs=1e-5), text


@tiered("seed", range(ROUNDS), usually="[01]")
def test_random_formulas_agree_with_numpy(compute, seed):
    levels = (32, 65536, 200, 3)[seed % 4]
    texts = [text for index in range(14) if compiles(text := random_formula(f"{seed} {index}"), levels)]
    image = noise((4, 9), 0, levels, np.uint16, seed)
    image[:, 5:] = noise((4, 4), levels - 2, levels, np.uint16)
    assert len(texts) > 5
    assert_right(compute, [*texts, CANCELLING], image, levels)


def test_signed_terms_and_reals_in_float32(compute):
    assert program_for(tuple(map(feature_of, ONCE_WRONG)), 12, 32, symmetric=True, convention="skimage").real_bits == 32
    assert_right(compute, ONCE_WRONG, noise((4, 9), 0, 32), 32)


def test_dividing_by_zero_gives_nan_which_max_passes_over(compute):
    stripes = np.tile(np.uint8([0, 16]), (4, 4))  # k is 2 across, and 0 down
    texts = ["1 / w.mean(w.k)", "w.n / w.sum(w.k)", "w.n / w.sum(flag(w.k > 9))"]
    found = compute(texts, stripes, angles=(90, 0), combine="max")[:, 2, 4]
    np.testing.assert_array_equal(found, [0.5, 0.5, np.nan])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("w.mean(w.k * 0.5)", "only whole numbers can be summed"),
        ("w.k / 2", "outside a sum"),
        ("w.mean((w.i - w.mean_x) ** 2)", "mixes a pair's own levels"),
        ("w.sum(w.n)", "cannot hold another"),
        ("w.mean(w.k) ** 0.5", "use sqrt"),
        ("w.mean(w.k if w.i == w.j else 0)", "cannot branch"),
        ("w.mean(max(w.i, w.j))", "cannot branch"),
        ("w.mean(w.k) == 0", "only whole numbers can be compared"),
        ("w.mean(w.k // 2)", "unsupported operand"),
        ("w.mean(w.k ** 30)", "110 bits"),
        ("w.mean(abs(w.k ** 15 - 1))", "over 64 bits"),
        ("w.mean_weight(lambda k, levels: k)", "between 0 and 1"),
        ("w.central_moment(w.k ** 5, 3)", "22 bits"),
        ("w.entropy('product')", "no histogram 'product'"),
    ],
)
def test_what_cannot_be_computed_is_refused_in_words(text, cause):
    with pytest.raises(FormulaError, match=f"the formula of made_up cannot be compiled: .*{cause}"):
        program_for((feature_of(text),), 42, 32, symmetric=True, convention="skimage")


def test_a_program_depends_on_bounds_alone():
    wide, tall = (
        jobs_for(tg.Spec(window=window, levels=levels), levels)[0] for window, levels in [((3, 20), 17), (7, 32)]
    )
    assert wide.job.program is tall.job.program
