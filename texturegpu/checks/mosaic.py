"""The image that benchmarks and self-tests run on."""

import numpy as np
from skimage import data


def mosaic(side: int) -> np.ndarray:
    """Return scikit-image's brick, grass, gravel and camera in a 1024² block, repeated or cut to uint8 (side, side)."""
    block = np.block([[data.brick(), data.grass()], [data.gravel(), data.camera()]])
    repeats = -(-side // len(block))
    return np.ascontiguousarray(np.tile(block, (repeats, repeats))[:side, :side])


def cube(side: int) -> np.ndarray:
    """Return a uint8 volume, each of whose slices is the mosaic's middle moved by a row."""
    image = mosaic(512 + 2 * side)[512 - side // 2 :, 512 - side // 2 :]
    return np.stack([image[z : z + side, :side] for z in range(side)])


def deepened(image: np.ndarray) -> np.ndarray:
    """Return a 16-bit image: these 8 bits, and seeded noise below them."""
    return image.astype(np.uint16) << 8 | np.random.default_rng(0).integers(0, 256, image.shape, np.uint16)
