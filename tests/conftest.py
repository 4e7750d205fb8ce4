import os
from pathlib import Path

import pytest
from shim.client import Shim, sanitizer_library

from texturegpu.backends.cuda import card

SHARED = Path(__file__).resolve().parents[2] / "shared"
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the cases that take longest")


def pytest_collection_modifyitems(config, items):
    """A card compiles quickly, and is checked seldom, so it gets every case."""
    if not config.getoption("exhaustive"):
        long = {item for item in items if item.get_closest_marker("exhaustive") and not item.get_closest_marker("gpu")}
        items[:] = [item for item in items if item not in long]
        config.hook.pytest_deselected(items=list(long))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := card.problem()):
        pytest.skip(f"needs a GPU: {problem.cause}")


@pytest.fixture(params=["reference", "cpu", CUDA])
def backend(request):
    """The name of each back end."""
    return request.param


@pytest.fixture(params=["cpu", CUDA])
def fast_backend(request):
    """The name of each back end that is held to the reference."""
    return request.param


@pytest.fixture(scope="session")
def shared():
    """The folder of public images and the IBSI phantom, which lies beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the folder ../shared, beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def shim():
    if not sanitizer_library():
        assert not os.environ.get("CI"), "CI must run the kernels: install g++"
        pytest.skip("needs Linux, and g++ with AddressSanitizer")
    shim = Shim()
    yield shim
    shim.close()
