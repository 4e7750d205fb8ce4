"""Tell a file's format from its content, and open it with that format's reader."""

import os
from collections.abc import Iterator

from texturegpu.io.source import ReadOptions, Source
from texturegpu.luma import Luma

STANDARD_INPUT = "-"


def open_source(path: str | os.PathLike, options: ReadOptions | None = None) -> Source:
    """Open a file, or "-" for standard input. All that goes wrong, now or later, is an `InputError` that names it."""
    raise NotImplementedError


def is_image(path: str | os.PathLike, options: ReadOptions | None = None) -> bool:
    """Whether a file found in a folder is an input. With `options.raw`, files named like raw video are."""
    raise NotImplementedError


def read_luma(path: str | os.PathLike, band: int | None = None) -> Luma:
    raise NotImplementedError


def read_frames(path: str | os.PathLike) -> Iterator[Luma]:
    raise NotImplementedError
