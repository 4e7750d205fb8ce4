"""Whether a card can be used and, where not, the cause and the command that mends it."""

import errno
import os
import re
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import NamedTuple

from texturegpu.errors import BackendError, warn
from .driver import OLDEST_CARD, CannotOpen, Card, current_card, find_driver, on_card

_NOT_INITIALIZED, _NO_DEVICE = 3, 100  # of the driver's errors
_MOVE_CACHE = "set CUPY_CACHE_DIR to a folder that you can write to"
_opened: set[int] = set()  # the cards on which this process has loaded a kernel
_was_forked = False
_GET_DRIVER = "install NVIDIA's driver, 525 or newer (on Ubuntu: `sudo ubuntu-drivers install`), and restart"


class Problem(NamedTuple):
    cause: str
    remedy: str
    card_present: bool = True

    def __str__(self) -> str:
        return f"the cuda back end cannot run: {self.cause}. To mend it: {self.remedy}"


def cards() -> tuple[Card, ...]:
    found = find_driver()
    return found.cards if found else ()


def cupy_packages() -> dict[str, str]:
    """Return the version of each installed build of CuPy."""
    found = {}
    for name in ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def nvrtc_version() -> tuple[int, int]:
    from cupy.cuda import nvrtc

    return nvrtc.getVersion()


def problem(device: int | None = None) -> Problem | None:
    """Return what stops the cuda back end from running on this card, if anything does."""
    found = find_driver()
    if found is None:
        return Problem("no NVIDIA driver is installed", f"{_GET_DRIVER}; or use the cpu back end", card_present=False)
    if found.error == _NOT_INITIALIZED and _was_forked:
        remedy = 'start workers with multiprocessing.get_context("spawn"), or fork them before any use of the card'
        return Problem("this process was forked from one that had started CUDA", remedy)
    if found.error not in (0, _NO_DEVICE):
        return Problem(f"the NVIDIA driver does not start (CUDA error {found.error})", "restart, and run `nvidia-smi`")
    if not found.cards:
        remedy = "check `nvidia-smi` and CUDA_VISIBLE_DEVICES; or use the cpu back end"
        return Problem("the NVIDIA driver sees no card", remedy, card_present=False)
    if (device or 0) >= len(found.cards):
        return Problem(f"there is no device {device}", f"pick a device from 0 to {len(found.cards) - 1}")
    card = found.cards[device or 0]
    if card.capability < OLDEST_CARD[12]:
        cause = "the {} is too old: it has compute capability {}.{}".format(card.name, *card.capability)
        return Problem(cause, "use a card of compute capability 6.0 or more, or `--backend cpu`")
    if found.cuda_version[0] < min(OLDEST_CARD):
        return Problem("the driver is too old: it supports CUDA {}.{}".format(*found.cuda_version), _GET_DRIVER)
    return _software_problem(found.fitting_versions(card)) or _opening_problem(device, len(found.cards))


def _opening_problem(device: int | None, card_count: int) -> Problem | None:
    """Return why the card cannot be opened, if so. Of several, none is opened until it is known to be in use."""
    index = device
    if index is None:
        index = 0 if card_count == 1 else current_card()
    if index is None or index in _opened:
        return None
    try:
        _load_a_kernel(index)
    except OSError as error:
        return Problem(f"CuPy cannot write its cache ({_gist(error)})", _MOVE_CACHE)
    except Exception as error:
        if isinstance(error, CannotOpen) or type(error).__name__.startswith("CUDA"):
            remedy = "see with `nvidia-smi` what is using it; or pick another device, or the cpu back end"
            return Problem(f"card {index} cannot be opened ({_gist(error)})", remedy)
        install = f'`python -m pip install "cuda-toolkit[nvrtc,cudart]=={nvrtc_version()[0]}.*"`'
        return Problem(f"NVRTC cannot compile, most likely for want of CUDA's headers ({_gist(error)})", install)
    _opened.add(index)
    return None


def _load_a_kernel(index: int) -> None:
    import cupy

    with on_card(index):
        cupy.RawModule(code="#include <cuda_fp16.h>").compile()  # as CuPy's own kernels do


@cache
def _software_problem(fitting: tuple[int, ...]) -> Problem | None:
    packages = cupy_packages()
    majors = [int(number) for name in packages for number in re.findall(r"\d+", name)]
    major = max(fitting)
    if len(packages) == 1 and majors and majors[0] in fitting:
        major = majors[0]
    install = f'python -m pip install "cupy-cuda{major}x" "cuda-toolkit[nvrtc,cudart]=={major}.*"'
    reinstall = f"`python -m pip uninstall -y {' '.join(packages)}`, then `{install}`"
    if len(packages) > 1:
        return Problem(f"several builds of CuPy are installed ({', '.join(packages)})", reinstall)
    if majors and majors[0] not in fitting:
        cause = f"cupy-cuda{majors[0]}x is the wrong CuPy wheel: this driver and card need CUDA {major}"
        return Problem(cause, reinstall)
    try:
        import cupy  # noqa: F401
    except Exception as error:  # a broken install raises more than ImportError
        if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.ENOENT):
            return Problem(f"CuPy cannot make its cache ({_gist(error)})", _MOVE_CACHE)
        if not packages:
            return Problem("CuPy is not installed", f"`{install}` (the cuda{major} extra of texturegpu)")
        return Problem(f"CuPy does not load ({_gist(error)})", reinstall)
    try:
        nvrtc_version()
    except Exception as error:
        return Problem(f"NVRTC, the kernel compiler, is missing ({_gist(error)})", f"`{install}`")
    return None


def _gist(error: Exception) -> str:
    return " ".join(str(error).replace("=", " ").split())[:200]


def require(device: int | None = None) -> None:
    found = problem(device)
    if found:
        raise BackendError(str(found))


@cache
def is_usable(device: int | None = None) -> bool:
    """Return whether backend="auto" takes the card. This is cached, so that an unusable card is warned of once."""
    found = problem(device)
    if found and found.card_present:
        warn(f"using the cpu back end, since {found}")
    return found is None


def _forget_the_parent() -> None:
    global _was_forked
    _was_forked = True
    _opened.clear()
    find_driver.cache_clear()
    is_usable.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parent)
