"""Optional dependencies, and what to say when one is missing."""

from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that this extra of texturegpu installs. `purpose` is what needs it, as in "reading MP4"."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the {extra} extra, texturegpu[{extra}] ({error}). "
            f'In the texturegpu source folder, run: python -m pip install ".[{extra}]"',
            name=module,
        ) from error
