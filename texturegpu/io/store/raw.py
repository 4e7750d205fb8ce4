"""Uncompressed float32 maps at a known place in a file, as both formats hold them."""

from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

STORED_TYPE = np.dtype("<f4")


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
