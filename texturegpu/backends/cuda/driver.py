"""NVIDIA's driver and its cards. The set-up scripts run this before anything is installed, so it needs nothing."""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache

# The oldest compute capability that each major version of CUDA is supported on here.
OLDEST_CARD = {12: (6, 0), 13: (7, 5)}
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]


@dataclass(frozen=True)
class Driver:
    cuda_version: tuple[int, int]
    cards: tuple[Card, ...]
    error: int = 0  # from cuInit

    def fitting_versions(self, card: Card) -> tuple[int, ...]:
        """The major versions of CUDA that both this driver and the card can run."""
        newest = self.cuda_version[0]
        return tuple(major for major, oldest in OLDEST_CARD.items() if major <= newest and card.capability >= oldest)


@cache
def find_driver() -> Driver | None:
    """Asked of the driver's own library, so that the answer is quick and does not need CuPy."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None

    def number(function: str, *args: int) -> int:
        value = ctypes.c_int()
        getattr(library, function)(ctypes.byref(value), *args)
        return value.value

    def card(handle: int) -> Card:
        name = ctypes.create_string_buffer(256)
        library.cuDeviceGetName(name, len(name), handle)
        major, minor = (number("cuDeviceGetAttribute", attribute, handle) for attribute in _CAPABILITY_ATTRIBUTES)
        return Card(name.value.decode(errors="replace"), (major, minor))

    error = library.cuInit(0)
    version = number("cuDriverGetVersion")
    cards = tuple(card(number("cuDeviceGet", index)) for index in range(0 if error else number("cuDeviceGetCount")))
    return Driver((version // 1000, version % 1000 // 10), cards, error)
