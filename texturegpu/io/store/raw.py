"""Uncompressed float32 maps at a known place in a file, as both formats hold them."""

import ctypes
import errno
import os
import sys
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

STORED_TYPE = np.dtype("<f4")
_KEEP_SIZE = 1


def reserve(file: BinaryIO, size: int) -> None:
    """Claim disk space ahead, where the system can: writing is then faster, and a full disk shows at once."""
    # os.posix_fallocate would write to every block on a file system that cannot reserve.
    if sys.platform == "linux" and size:
        libc = ctypes.CDLL(None, use_errno=True)
        failed = libc.fallocate(file.fileno(), _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))
        if failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(code, os.strerror(code))


@dataclass(frozen=True)
class RawWriter:
    """Puts tiles in their place, in any order, straight from the caller's memory."""

    file: BinaryIO
    offset: int
    height: int
    width: int

    def write(self, layers: np.ndarray, top: int, left: int) -> None:
        """`layers` is (planes · bands, rows, columns)."""
        for index, layer in enumerate(layers):
            runs = [layer] if layer.shape[1] == self.width else layer
            for row, run in enumerate(runs, index * self.height + top):
                self.file.seek(self.offset + STORED_TYPE.itemsize * (row * self.width + left))
                self.file.write(np.ascontiguousarray(run, STORED_TYPE).data)

    def finish(self) -> None:
        """Nothing is held back."""
