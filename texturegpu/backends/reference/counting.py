"""A window's co-occurrence matrices: from scikit-image, or by sorting in a volume and where they would be too large."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from skimage.feature import graycomatrix

from texturegpu.quantize import INVALID
from texturegpu.spec.settings import Shape

_MOST_ROWS = 256  # of a full matrix; with more levels in a window, only the entries that occur are listed
_MOST_ROWS_WITH_EMPTY_ONES = 64  # past this, the levels that a window lacks get no row

# The levels i and j of the entries that occur; their counts, (matrices, entries); and the same matrices as
# graycoprops takes them, where their rows are consecutive levels from the lowest that occurs.
Entries = tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, np.ndarray] | None]


def count(window: np.ndarray, offsets: Sequence[Shape], symmetric: bool, merged: bool) -> Iterator[Entries]:
    """The window's matrices in the order of the offsets: all at once where they are small, else one by one."""
    rows = np.unique(window[window != INVALID]).astype(np.int64)
    if rows[-1] - rows[0] < _MOST_ROWS_WITH_EMPTY_ONES:
        rows = np.arange(rows[0], rows[-1] + 1)
    if len(rows) <= _MOST_ROWS and window.ndim == 2:
        yield _count_with_skimage(window, rows, offsets, symmetric, merged)
        return
    for group in [offsets] if merged else [[offset] for offset in offsets]:
        yield _count_by_sorting(window, group, symmetric)


def _count_with_skimage(
    window: np.ndarray, rows: np.ndarray, offsets: Sequence[Shape], symmetric: bool, merged: bool
) -> Entries:
    compact = np.searchsorted(rows, window, side="right").astype(np.uint16)  # invalid pixels get row 0, cut below
    # scikit-image takes an offset in polar form, turning clockwise on screen, and rounds it to whole pixels.
    polar = [([math.hypot(dy, dx)], [math.atan2(dy, dx)]) for dy, dx in offsets]
    full = np.concatenate([graycomatrix(compact, *each, len(rows) + 1, symmetric) for each in polar], axis=3)[1:, 1:]
    if merged:
        full = full.sum(axis=3, keepdims=True)
    i, j = np.nonzero(full.any(axis=(2, 3)))
    consecutive = rows[-1] - rows[0] + 1 == len(rows)
    return rows[i], rows[j], full[i, j, 0].T, (rows[0], full) if consecutive else None


def _count_by_sorting(window: np.ndarray, offsets: Sequence[Shape], symmetric: bool) -> Entries:
    """One matrix, which pools these offsets."""
    found = []
    for offset in offsets:
        i, j = pairs(window, offset)
        codes = np.concatenate([i << 16 | j, j << 16 | i]) if symmetric else i << 16 | j
        found.append(np.unique(codes, return_counts=True))
    codes, counts = map(np.concatenate, zip(*found, strict=True))
    codes, counts = pool(codes, counts[None])
    return codes >> 16, codes & 0xFFFF, counts, None


def pairs(window: np.ndarray, offset: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The levels at each pixel and at that pixel + offset, where both are valid and in the window."""
    overlap = np.maximum(np.subtract(window.shape, np.abs(offset)), 0)
    starts = np.maximum(np.negative(offset), 0), np.maximum(offset, 0)
    first, second = (window[*map(slice, start, start + overlap)] for start in starts)
    both = (first != INVALID) & (second != INVALID)
    return first[both].astype(np.int64), second[both].astype(np.int64)


def pool(keys: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and for each matrix the summed counts of each."""
    distinct, index = np.unique(keys, return_inverse=True)
    return distinct, np.array([np.bincount(index, row, len(distinct)) for row in counts])
