"""Exact co-occurrence (GLCM, Haralick) and directional texture maps, on the GPU or the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from texturegpu.errors import BackendError, InputError, TextureWarning
    from texturegpu.io import read_frames, read_luma, read_maps
    from texturegpu.luma import Luma, to_luma
    from texturegpu.maps import Maps
    from texturegpu.plan import Plan, texture_maps
    from texturegpu.spec import Spec

__version__ = "0.1.0"
__all__ = [
    "BackendError",
    "InputError",
    "Luma",
    "Maps",
    "Plan",
    "Spec",
    "TextureWarning",
    "read_frames",
    "read_luma",
    "read_maps",
    "texture_maps",
    "to_luma",
]

# Loaded on first use, so that `texturegpu --help` does not wait for NumPy.
_EXPORTS = {
    "errors": ("BackendError", "InputError", "TextureWarning"),
    "io": ("read_frames", "read_luma", "read_maps"),
    "luma": ("Luma", "to_luma"),
    "maps": ("Maps",),
    "plan": ("Plan", "texture_maps"),
    "spec": ("Spec",),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            globals()[name] = value = getattr(import_module(f"{__name__}.{module}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
