"""Tiles in one to four axes, against NumPy's own padding and windows."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from texturegpu.grid import Span, Tile


@pytest.mark.parametrize("reflect", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3, 4])
def test_each_part_sees_the_windows_of_its_cells(axes, reflect):
    shape, steps, window = (7, 4, 9, 5)[:axes], (2, 1, 3, 1)[:axes], (4, 7, 2, 1)[:axes]
    image = np.arange(np.prod(shape)).reshape(shape)
    margins = [(side // 2, side - 1 - side // 2) for side in window]
    padded = np.pad(image, margins, "reflect") if reflect else np.pad(image, margins, constant_values=-1)
    centres = tuple(slice(step // 2, size // step * step, step) for size, step in zip(shape, steps, strict=True))
    expected = sliding_window_view(padded, window)[centres]
    leaves = (sliding_window_view(np.pad(image, margins, constant_values=-1), window)[centres] < 0).any(
        axis=tuple(range(axes, 2 * axes))
    )

    everything = Tile(tuple(Span(n, 0, n // s, s, w, reflect) for n, s, w in zip(shape, steps, window, strict=True)))
    covered, on_rim = np.zeros(everything.shape, int), np.zeros(everything.shape, bool)
    for part in everything.split(*[2] * axes):
        found = sliding_window_view(part.padded(image[part.source], -1), window)
        np.testing.assert_array_equal(found[tuple(slice(None, None, step) for step in steps)], expected[part.cells])
        covered[part.cells] += 1
        for rim in part.rims(window):
            on_rim[part.cells][rim] = True
    assert (covered == 1).all()
    np.testing.assert_array_equal(on_rim, leaves)
