"""Uncompressed float32 maps at a known place in a file, as every format holds them."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from texturegpu.io.file import InputFile
from .header import Header

STORED_TYPE = np.dtype("<f4")


@dataclass(frozen=True)
class RawWriter:
    """Puts tiles in their place, in any order, straight from the caller's memory."""

    file: BinaryIO
    offset: int
    height: int
    width: int

    def write(self, layers: np.ndarray, numbers: Sequence[int], top: int, left: int) -> None:
        """`layers` is (layers, rows, columns): parts of those of these numbers, among all the maps' in C order."""
        for number, layer in zip(numbers, layers, strict=True):
            runs = [layer] if layer.shape[1] == self.width else layer
            for row, run in enumerate(runs, number * self.height + top):
                self.file.seek(self.offset + STORED_TYPE.itemsize * (row * self.width + left))
                self.file.write(np.ascontiguousarray(run, STORED_TYPE).data)

    def finish(self) -> None:
        """Nothing is held back."""


def read_layers(path: Path, offset: int, header: Header, layers: range, every: int) -> np.ndarray:
    """Every `every`-th row and column of these layers."""
    height, width = header.shape[-2:]
    values = np.empty((len(layers), math.ceil(height / every), math.ceil(width / every)), STORED_TYPE)
    strides = (4 * layers.step * height * width, 4 * every * width, 4 * every)
    with closing(InputFile(str(path))) as file:  # a memory map would keep all that it touched resident
        file.read_strided(offset + 4 * layers.start * height * width, strides, values)
    return values
