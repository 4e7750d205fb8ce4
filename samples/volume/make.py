"""Write scan.ome.tif and lesion.ome.tif beside this script: made-up tissue, with a lesion that only texture shows."""

from pathlib import Path

import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter

SHAPE, SPACING = (24, 64, 64), (1.5, 1.0, 1.0)  # (z, y, x), in mm


def grain(seed, size):
    """Noise of deviation 1, whose grains are about `size` mm across."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), np.divide(size, SPACING), mode="wrap")
    return noise / noise.std()


z, y, x = np.indices(SHAPE) * np.reshape(SPACING, (3, 1, 1, 1))
lesion = ((z - 20) / 10) ** 2 + ((y - 27) / 13) ** 2 + ((x - 38) / 16) ** 2 < 1
scan = (128 + 25 * np.where(lesion, grain(1, 0.7), grain(2, 2.0))).clip(0, 255).round()

metadata = {"axes": "ZYX", "UUID": "00000000-0000-0000-0000-000000000000"}
for axis, size in zip("ZYX", SPACING, strict=True):
    metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": "mm"}
for name, voxels in ("scan", scan), ("lesion", lesion):
    path = Path(__file__).with_name(f"{name}.ome.tif")
    tifffile.imwrite(path, voxels.astype(np.uint8), compression="zlib", metadata=dict(metadata))
