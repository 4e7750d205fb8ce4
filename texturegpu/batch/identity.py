"""Whether stored maps were made from a frame: by a digest of its pixels, or faster, by a stamp of its files.

The digest decides, and is stored with the maps. A file's size and dates would not do for that: they change when it is
copied, and a pipe has none. But while they and the inode are unchanged, so are the pixels. So an output also carries
them, as an extended attribute, which is no part of its bytes. Where that cannot be kept, the frame is read again.
"""

import hashlib
import math
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from texturegpu import __version__
from texturegpu.arrays import Patch
from texturegpu.grid import Tile
from texturegpu.io.options import ReadOptions
from texturegpu.io.plane import Plane
from texturegpu.io.volume import Volume

_ATTRIBUTE = "user.texturegpu.stamp"
_SETTLED_SECONDS = 3  # a newer file could change again within one tick of a coarse clock, and keep its dates


class Digest:
    """Of all that a frame's maps depend on besides the Spec, however the plane is cut into strips."""

    def __init__(self, plane: Plane | Volume, part: Tile | None = None) -> None:
        about: tuple[object, ...] = plane.shape, plane.dtype.name, plane.full_scale, plane.georeference
        about += (rpcs,) if (rpcs := getattr(plane.georeference, "rpcs", None)) else ()
        about += (part.cells,) if part else ()
        self._values, self._validity = hashlib.sha256(ascii(about).encode()), hashlib.sha256()

    def add(self, strip: Patch) -> Patch:
        """Take in the next strip, and pass it on."""
        pixels, valid = strip
        self._values.update(np.ascontiguousarray(pixels).data)
        bits = np.packbits(np.ones(pixels.shape[-1], bool) if valid is None else valid, axis=-1).tobytes()
        self._validity.update(bits * (math.prod(pixels.shape[:-1]) if valid is None else 1))
        return strip

    def text(self) -> str:
        both = self._values.copy()
        both.update(self._validity.digest())
        return both.hexdigest()


def digest_of_bands(digests: Sequence[Digest]) -> str:
    texts = [digest.text() for digest in digests]
    return texts[0] if len(texts) == 1 else hashlib.sha256(" ".join(texts).encode()).hexdigest()


def stamp_of(paths: list[Path], options: ReadOptions, *choices: object) -> str | None:
    """What changes with these files or the way they are read; None where that is not sure."""
    try:
        found = [path.stat() for path in paths]
    except OSError:
        return None
    # No program can set st_ctime, so it also shows an edit that put the other date back.
    if any(time.time() - each.st_ctime < _SETTLED_SECONDS for each in found):
        return None
    files = [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in found]
    how = replace(options, frames=None, times=None, series=())
    return ascii((__version__, [path.absolute() for path in paths], files, how, *choices))


def put_stamp(output: Path, stamp: str | None, digest: str) -> None:
    """Note on an output that the frame with this stamp has this digest."""
    if stamp and sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(output, _ATTRIBUTE, _seal(stamp, digest))


def has_stamp(output: Path, stamp: str | None, digest: str) -> bool:
    """Whether `put_stamp` noted just this."""
    if stamp and sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(output, _ATTRIBUTE) == _seal(stamp, digest)
    return False


def _seal(stamp: str, digest: str) -> bytes:
    return hashlib.sha256(ascii((stamp, digest)).encode()).digest()
