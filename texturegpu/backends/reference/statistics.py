"""First-order statistics and tone differences, as the textbook has them."""

import math

import numpy as np

from texturegpu.quantize import INVALID
from texturegpu.spec import Spec
from .sized import neighbours


def of_values(spec: Spec, x: np.ndarray, prefix: str = "intensity") -> dict[str, float]:
    p10, p25, median, p75, p90 = np.percentile(x, [10, 25, 50, 75, 90])
    is_flat, middle = x.min() == x.max(), x[(x >= p10) & (x <= p90)]
    mean, deviation = (x[0], 0.0) if is_flat else (x.mean(), x.std())
    scores = (x - mean) / (deviation or 1)
    values = {
        **{"mean": mean, "variance": deviation**2, "skewness": np.mean(scores**3), "median": median},
        "kurtosis": 0 if is_flat else np.mean(scores**4) - (0 if spec.convention == "pyradiomics" else 3),
        **{"min": x.min(), "p10": p10, "p90": p90, "max": x.max(), "interquartile_range": p75 - p25},
        **{"range": np.ptp(x), "mean_absolute_deviation": np.abs(x - mean).mean()},
        "robust_mean_absolute_deviation": np.abs(middle - middle.mean()).mean() if middle.size else math.nan,
        "median_absolute_deviation": np.abs(x - median).mean(),
        "coefficient_of_variation": deviation / mean if mean else math.nan,
        "quartile_coefficient_of_dispersion": (p75 - p25) / (p75 + p25) if p75 + p25 else math.nan,
        **{"energy": x @ x, "root_mean_square": math.sqrt(x @ x / x.size)},
    }
    return {f"{prefix}_{name}": value for name, value in values.items()}


def of_levels(spec: Spec, window: np.ndarray, levels: int, features: list[str]) -> dict[str, float]:
    first, found = int(spec.convention != "skimage"), window[window != INVALID]
    counts = np.bincount(found, minlength=levels)
    p, gradient = counts[counts > 0] / found.size, np.array(np.gradient(counts)) if levels > 1 else np.zeros(1)
    modes = np.flatnonzero(counts == counts.max())
    values = {
        "mode": modes[np.abs(modes * found.size - found.sum()).argmin()] + first,
        **{"entropy": p @ np.log(1 / p) / (math.log(2) if first else 1), "uniformity": p @ p},
        **{"max_gradient": gradient.max(), "max_gradient_level": gradient.argmax() + first},
        **{"min_gradient": gradient.min(), "min_gradient_level": gradient.argmin() + first},
    }
    return of_values(spec, found + float(first), "histogram") | {f"histogram_{k}": v for k, v in values.items()}


def of_tones(spec: Spec, window: np.ndarray, levels: int, features: list[str]) -> dict[str, float]:
    near = np.ma.masked_equal(neighbours(spec, window), INVALID)
    is_counted = (window != INVALID) & (near.count(axis=0) > 0)
    if not (n := np.count_nonzero(is_counted)):
        return {}
    g, inverse, counts = np.unique(window[is_counted] + 1, return_inverse=True, return_counts=True)
    p, d = counts / n, np.bincount(inverse, np.abs(window - near.mean(axis=0))[is_counted].data)
    apart = np.abs(np.subtract.outer(g, g)).astype(float)
    spread = np.abs(np.subtract.outer(g * counts, g * counts)).sum() / n
    return {
        "ngtdm_coarseness": min(1 / (p @ d), 1e6) if p @ d else 1e6,
        "ngtdm_contrast": p @ apart**2 @ p / max(len(g) * (len(g) - 1), 1) * d.sum() / n,
        "ngtdm_busyness": p @ d / spread if spread else 0,
        "ngtdm_complexity": (apart * np.add.outer(p * d, p * d) / np.add.outer(p, p)).sum() / n,
        "ngtdm_strength": (np.add.outer(p, p) * apart**2).sum() / d.sum() if d.sum() else 0,
    }
