"""Orientation and anisotropy. The contrasts are exact fractions, so that equal ones cancel."""

import math
from fractions import Fraction

import numpy as np

from texturegpu.spec import Spec
from .counting import pairs

_LAST_FLOAT32_UNDER_180 = float(np.nextafter(np.float32(180), 0))


def measure(spec: Spec, window: np.ndarray, levels: int, features: list[str]) -> dict[str, float]:
    differences = [np.subtract(*pairs(window, offset)) for offset in spec.directional_offsets]
    if not all(map(len, differences)):
        return {}
    c0, c45, c90, c135 = (Fraction(int((each**2).sum()), len(each)) for each in differences)
    u, v = c0 - c90, (c45 - c135) / 2
    if u == v == 0:
        return {"anisotropy": 0.0}
    return {
        "orientation": min((math.degrees(math.atan2(v, u)) / 2 + 90) % 180, _LAST_FLOAT32_UNDER_180),
        "anisotropy": min(1.0, math.hypot(u, v) / (c0 + c90)) if c0 + c90 else 1.0,
    }
