"""The file of samples that a detached NIfTI, NRRD or MetaImage header stands for."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path

from .formats import METAIMAGE, NIFTI_PAIR, NRRD, extension_of, identify

_MODULES = {NIFTI_PAIR: "nifti", NRRD: "nrrd", METAIMAGE: "metaimage"}


def data_file_of(path: Path) -> Path | None:
    """Return the file of samples that belongs to a detached header, and so is no input of its own."""
    if extension_of(path) in ("hdr", "mhd", "nhdr") and path.is_file():
        with suppress(Exception):  # a damaged header is reported when it is opened
            found = identify(path)
            if found in _MODULES:
                data_file = import_module(f"{__package__}.{_MODULES[found]}").data_file_of(path)
                if data_file and data_file.is_file():
                    return data_file
    return None
