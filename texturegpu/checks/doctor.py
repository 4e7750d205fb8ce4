"""What this machine has, and a small test of each back end that it can run."""

import platform
from collections.abc import Iterator
from importlib import metadata
from itertools import product

import numpy as np

from texturegpu import __version__
from texturegpu.backends.cuda import card
from texturegpu.engine import Engine
from texturegpu.errors import BackendError
from texturegpu.mapping import maps_of
from texturegpu.spec import Spec
from .verify import check_maps

_SELF_TESTS = {
    "cpu": [Spec()],
    "cuda": [Spec(), Spec(levels=256), Spec(levels=256, window=16, step=8)],  # between them, each kind of kernel
}


def examine(device: int | None = None) -> Iterator[tuple[str, str, str]]:
    """Yield (what, its state, a verdict). The verdict is good, bad, missing, or empty."""
    yield from ((*line, "") for line in _inventory())
    problem = card.problem(device or 0)
    yield "cpu", *_self_test("cpu", device)
    if not problem:
        yield "cuda", *_self_test("cuda", device)
    elif problem.card_present or device is not None:
        yield "cuda", str(problem), "bad"
    else:
        yield "cuda", str(problem), "missing"


def _inventory() -> Iterator[tuple[str, str]]:
    yield "texturegpu", f"{__version__} on Python {platform.python_version()}, {platform.platform()}"
    yield "Numba", metadata.version("numba")
    driver = card.find_driver()
    yield "driver", "not found" if driver is None else "supports CUDA {}.{}".format(*driver.cuda_version)
    for index, each in enumerate(card.cards()):
        yield f"card {index}", "{}, compute capability {}.{}".format(each.name, *each.capability)
    if not card.cards():
        yield "card", "not found"
    yield "CuPy", ", ".join(map(" ".join, card.cupy_packages().items())) or "not installed"
    try:
        yield "NVRTC", "{}.{}".format(*card.nvrtc_version())
    except Exception:  # CuPy, which finds it, can fail in any way
        yield "NVRTC", "not found"


def _self_test(backend: str, device: int | None) -> tuple[str, str]:
    """Return the worst of a few comparisons with the reference, and a verdict."""
    random = np.random.default_rng(0)
    image = random.integers(0, 256, (48, 200), np.uint8)
    image[:, :40] = 77  # so it has flat, noisy and masked parts
    mask = random.random(image.shape) > 0.1
    comparisons = []
    for spec, valid in product(_SELF_TESTS[backend], (None, mask)):
        try:
            maps = maps_of(Engine(spec, backend, device), image, valid)
        except BackendError as error:
            return f"self-test FAILED: {error}", "bad"
        comparisons.append(check_maps(maps, image, valid, samples=30))
    worst = max(comparisons, key=lambda comparison: comparison.worst_error)
    detail = str(worst).replace("\n", "; ")
    if worst.passed:
        return f"self-test passed: {detail}", "good"
    return f"self-test FAILED: {detail}", "bad"
