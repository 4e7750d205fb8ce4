"""Whether a card can be used and, where not, the cause and the command that mends it."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata

from texturegpu.errors import BackendError, TextureWarning
from .driver import OLDEST_CARD, Card, find_driver

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_GET_DRIVER = "install NVIDIA's driver, 525 or newer (on Ubuntu: `sudo ubuntu-drivers install`), and restart"


@dataclass(frozen=True)
class Problem:
    cause: str
    remedy: str
    card_present: bool = True

    def __str__(self) -> str:
        return f"the cuda back end cannot run: {self.cause}. To mend it: {self.remedy}"


def cards() -> tuple[Card, ...]:
    found = find_driver()
    return found.cards if found else ()


def cupy_packages() -> dict[str, str]:
    """The version of each installed build of CuPy."""
    found = {}
    for name in ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def nvrtc_version() -> tuple[int, int]:
    from cupy.cuda import nvrtc

    return nvrtc.getVersion()


def problem(device: int | None = None) -> Problem | None:
    """What stops the cuda back end from running on this card, if anything does."""
    found = find_driver()
    if found is None:
        return Problem("no NVIDIA driver is installed", f"{_GET_DRIVER}; or use the cpu back end", card_present=False)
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
    return _software_problem(found.fitting_versions(card))


@cache
def _software_problem(fitting: tuple[int, ...]) -> Problem | None:
    packages = cupy_packages()
    majors = [int(match[0]) for name in packages if (match := re.search(r"\d+", name))]
    major = majors[0] if len(packages) == 1 and majors and majors[0] in fitting else max(fitting)
    install = f'python -m pip install "cupy-cuda{major}x" "cuda-toolkit[nvrtc,cudart]=={major}.*"'
    reinstall = f"`python -m pip uninstall -y {' '.join(packages)}`, then `{install}`"
    if len(packages) > 1:
        return Problem(f"several builds of CuPy are installed ({', '.join(packages)})", reinstall)
    if majors and majors[0] not in fitting:
        return Problem(
            f"cupy-cuda{majors[0]}x is the wrong CuPy wheel: this driver and card need CUDA {major}", reinstall
        )
    try:
        import cupy  # noqa: F401
    except Exception as error:  # a broken install raises more than ImportError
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
    if found := problem(device):
        raise BackendError(str(found))


@cache
def is_usable(device: int | None = None) -> bool:
    """For backend="auto". Cached, so that a card that is present but unusable is warned of once."""
    found = problem(device)
    if found and found.card_present:
        warnings.warn(f"using the cpu back end, since {found}", TextureWarning, stacklevel=2)
    return found is None
