"""scikit-image's `graycomatrix` and `graycoprops`, with masks and batches, on the CPU or the card."""

import math
import operator
from collections.abc import Callable
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from texturegpu.arrays import array_module, check_memory, is_on_device, moved_beside, plain_samples
from texturegpu.backends import matrices as array_kernels
from texturegpu.errors import WrongArgument
from texturegpu.interop import checks, tensors
from texturegpu.interop.convert import as_array, as_numpy

_WEIGHTS_OF_DIFFERENCE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "contrast": np.square,
    "dissimilarity": np.abs,
    "homogeneity": lambda difference: 1 / (1 + difference**2),
}
_PROPERTIES = (*_WEIGHTS_OF_DIFFERENCE, "ASM", "energy", "entropy", "mean", "variance", "std", "correlation")
_FLAT_DEVIATION = 1e-15  # below this, scikit-image gives a correlation of 1
_COLOUR_COUNTS = 3, 4
_LONGEST_STEP = 2.0**40  # leaves any image, and fits in an index


def graycomatrix(
    image: Any,
    distances: Any,
    angles: Any,
    levels: int | None = None,
    symmetric: bool = False,
    normed: bool = False,
    *,
    mask: Any = None,
) -> Any:
    """Count the co-occurrence matrices of an image or a batch, as `skimage.feature.graycomatrix` does.

    Parameters
    ----------
    image : array_like
        (H, W), or (..., H, W) for a batch, of integers from 0 to ``levels - 1``.
    distances : array_like
        The distances between the pixels of a pair.
    angles : array_like
        Their directions, in radians. The second pixel lies ``distance * sin(angle)`` rows down and
        ``distance * cos(angle)`` columns to the right, both rounded. These are scikit-image's angles, not a Spec's.
    levels : int, optional
        The side of each matrix. It is 256 for 8-bit images unless given, and all others need it.
    symmetric : bool
        Count each pair both ways.
    normed : bool
        Divide each matrix by its sum. One without a pair stays 0.
    mask : array_like, optional
        A pair counts where this is true, or not 0, at both its pixels. The other pixels may hold any integer.
        It has the image's shape, or one that broadcasts over the batch.

    Returns
    -------
    array
        (..., levels, levels, distances, angles), of uint32, or float64 if `normed`. CuPy and torch give their own
        kind, on the image's device, and all else NumPy.

    Raises
    ------
    ValueError
        Where scikit-image does: for floats, negative values, missing or too few `levels`, and arguments that are empty
        or have the wrong axes. Also for a colour image, and for distances or angles that are not finite.
    TypeError
        For `levels` that is not an integer, and for pixels that are not real numbers.

    Examples
    --------
    >>> import numpy as np
    >>> image = np.array([[0, 0, 1], [1, 2, 2]], np.uint8)
    >>> graycomatrix(image, [1], [0], levels=3)[:, :, 0, 0]
    array([[1, 1, 0],
           [0, 0, 1],
           [0, 0, 1]], dtype=uint32)
    >>> graycomatrix(np.stack([image] * 5)[:, None], [1, 2], [0], levels=3, mask=image > 0).shape
    (5, 1, 3, 3, 2, 1)
    """
    with tensors.on_stream_of(image):
        pixels = _checked_array("image", image, least_axes=2)
        batch_shape = pixels.shape[:-2]
        if len(batch_shape) == 1:
            _refuse_colour(pixels.shape)
        distances = _checked_list("distances", distances)
        angles = _checked_list("angles", angles)
        valid = None if mask is None else _checked_mask(mask, pixels)
        pixels, levels = _checked_levels(pixels, valid, levels)
        shape = *batch_shape, levels, levels, len(distances), len(angles)
        if batch_shape and not is_on_device(pixels):
            cell_bytes = 12 if normed else 4  # the counts, and their shares beside them
            check_memory(math.prod(shape) * cell_bytes, "the matrices", "give fewer images or levels in one call")
        matrices = _count(pixels, valid, _offsets(distances, angles), levels, symmetric, normed)
        return tensors.as_given(matrices.reshape(shape), image, None)


def graycoprops(P: Any, prop: str = "contrast") -> Any:
    """Compute one property of co-occurrence matrices, as `skimage.feature.graycoprops` does.

    Parameters
    ----------
    P : array_like
        (..., levels, levels, distances, angles), as from `graycomatrix`. Each matrix is taken as divided by its sum.
    prop : str
        "contrast", "dissimilarity", "homogeneity", "ASM", "energy", "entropy" (in nats) or "correlation"; or "mean",
        "variance" or "std", which are of the first pixel's level.

    Returns
    -------
    array
        (..., distances, angles), of float64. CuPy and torch give their own kind, on the device of `P`, and all else
        NumPy. The correlation is 1 where either pixel of the pairs has a single level. A matrix without a pair has a
        correlation of 1 too, and 0 for all else.

    Raises
    ------
    ValueError
        For an unknown property, and for matrices that are empty, are not square or have too few axes.

    Examples
    --------
    >>> import numpy as np
    >>> stripes = np.array([[0, 2, 0], [0, 2, 0]], np.uint8)
    >>> graycoprops(graycomatrix(stripes, [1], [0, np.pi / 2]), "contrast")
    array([[4., 0.]])
    """
    with tensors.on_stream_of(P):
        matrices = _checked_array("P", P, least_axes=4)
        *batch_shape, levels, columns, distance_count, angle_count = matrices.shape
        if levels != columns:
            allowed = "give square matrices, as (..., levels, levels, distances, angles)"
            raise ValueError(f"P of shape {matrices.shape} is not allowed: {allowed}")
        if prop not in _PROPERTIES:
            raise WrongArgument("prop", prop, f"give one of {', '.join(_PROPERTIES)}")
        if matrices.dtype != np.uint32:
            matrices = matrices.astype(np.float64, copy=False)
        values = _property(matrices.reshape(-1, levels, levels, distance_count * angle_count), prop)
        return tensors.as_given(values.reshape(*batch_shape, distance_count, angle_count), P, None)


def _checked_array(name: str, value: Any, least_axes: int) -> Any:
    array = as_array(name, value)
    if isinstance(array, np.ma.MaskedArray):
        array = np.asarray(array)  # scikit-image counts its masked pixels too
    if array.ndim < least_axes or array.size == 0:
        raise ValueError(f"{name} of shape {array.shape} is not allowed: give {least_axes} axes or more, none empty")
    return array


def _refuse_colour(shape: tuple[int, ...]) -> None:
    """Refuse what would otherwise pass for a batch of very narrow images."""
    if shape[-1] in _COLOUR_COUNTS and shape[-2] > max(_COLOUR_COUNTS):
        remedy = "convert it with texturegpu.to_luma; or, if it is a batch, give image[:, None]"
        raise ValueError(f"image of shape {shape} is not allowed, since it looks like colour: {remedy}")


def _checked_list(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, (list, tuple)):
        numbers = np.asarray(value)  # much quicker than a masked array
    else:
        numbers = as_numpy(value)
    if numbers.ndim != 1 or numbers.size == 0:
        raise WrongArgument(name, value, "give a flat list of one number or more")
    return tuple(numbers.tolist())


def _checked_mask(mask: Any, pixels: Any) -> Any:
    """Return contiguous booleans of the pixels' shape, on their device."""
    mask = as_array("mask", mask)
    checks.check_mask(mask, pixels.shape)
    valid = moved_beside(pixels, checks.as_booleans(mask))
    xp = array_module(pixels)
    return xp.ascontiguousarray(xp.broadcast_to(valid, pixels.shape))


def _checked_levels(pixels: Any, valid: Any, levels: Any) -> tuple[Any, int]:
    """Return contiguous integer pixels that all index a matrix, and the side of that matrix."""
    kind = pixels.dtype.kind
    if kind == "f":
        raise ValueError(f"image of type {pixels.dtype} is not allowed: convert it to integer levels first")
    if levels is None:
        if pixels.dtype.char not in "bB":
            raise WrongArgument("levels", levels, f"give it for an image of {pixels.dtype}; only 8 bits imply 256")
        levels = 256
    if kind not in "biu":
        raise TypeError(f"image of type {pixels.dtype} is not allowed: give integers")
    pixels = array_module(pixels).ascontiguousarray(plain_samples(pixels))
    if valid is not None:
        pixels = pixels * valid
    if kind == "i" and pixels.min() < 0:
        raise ValueError(f"image with the negative value {int(pixels.min())} is not allowed: give levels from 0 up")
    greatest = int(pixels.ravel()[pixels.argmax()])  # on a small image, `max` takes a tenth of the whole call
    if greatest >= levels:
        raise WrongArgument("levels", levels, f"give more than the image's maximum value, {greatest}")
    if isinstance(levels, bool) or not hasattr(levels, "__index__"):
        raise TypeError(f"levels={levels!r} is not allowed: give an integer")
    return pixels, operator.index(levels)


@lru_cache(maxsize=64)  # it takes as long as the counting of a small image
def _offsets(distances: tuple[Any, ...], angles: tuple[Any, ...]) -> np.ndarray:
    """Return (dy, dx) for every angle at the first distance, then at the next."""
    directions = [(math.sin(angle), math.cos(angle)) for angle in _finite("angles", angles)]
    steps = np.multiply.outer(_finite("distances", distances), directions).reshape(-1, 2)
    steps = steps.clip(-_LONGEST_STEP, _LONGEST_STEP)
    # scikit-image's rounding: halves go away from 0, and so does sin 30°, though it is just under a half.
    return (steps + np.copysign(0.5, steps)).astype(np.int64)


def _finite(name: str, values: tuple[Any, ...]) -> np.ndarray:
    numbers = np.array(values, np.float64)
    if not np.isfinite(numbers).all():
        raise WrongArgument(name, list(values), "give finite numbers")
    return numbers


@cache
def _kernels_for(xp: ModuleType) -> ModuleType:
    if xp is not np:
        return array_kernels
    from texturegpu.backends.cpu import matrices  # here, since it loads Numba

    return matrices


def _count(pixels: Any, valid: Any, offsets: np.ndarray, levels: int, symmetric: bool, normed: bool) -> Any:
    """Return the matrices as (images, levels, levels, offsets)."""
    xp = array_module(pixels)
    kernels = _kernels_for(xp)
    height, width = pixels.shape[-2:]
    images = pixels.reshape(-1, height, width)
    if valid is not None:
        valid = valid.reshape(images.shape)
    counts = xp.zeros((len(images), levels, levels, len(offsets)), np.uint32)
    totals = xp.zeros((len(images), len(offsets)), np.int64)
    kernels.count_pairs(images, valid, offsets, counts, totals)
    if symmetric and height * width < levels * levels:  # counting again is quicker than a pass over the matrices
        kernels.count_pairs(images, valid, -offsets, counts, totals)
    elif symmetric:
        counts = xp.ascontiguousarray(counts + counts.swapaxes(1, 2))
        totals += totals
    if normed:
        return kernels.divided(counts, totals)
    return counts


def _property(matrices: Any, prop: str) -> Any:
    """Return the property of (images, levels, levels, offsets), as (images, offsets)."""
    xp = array_module(matrices)
    kernels = _kernels_for(xp)
    count, levels, _, offset_count = matrices.shape
    if prop in _WEIGHTS_OF_DIFFERENCE:
        weights = _WEIGHTS_OF_DIFFERENCE[prop](np.arange(1.0 - levels, levels))
        totals, weighted = kernels.sum_weighted(matrices, weights).sum(axis=2)
        return weighted / _divisors(totals)
    if prop in ("ASM", "energy", "entropy"):
        totals, squares = kernels.sum_squares(matrices).sum(axis=2)
        if prop == "entropy":
            return kernels.sum_information(matrices, _divisors(totals)).sum(axis=1)
        asm = squares / _divisors(totals) ** 2
        return asm if prop == "ASM" else xp.sqrt(asm)

    totals, level_sums, _ = kernels.sum_moments(matrices, xp.zeros((count, offset_count))).sum(axis=2)
    divisors = _divisors(totals)
    mean = level_sums / divisors
    if prop == "mean":
        return mean
    # About the whole level nearest to the mean, nothing cancels, and a single level has a variance of exactly 0.
    moments = kernels.sum_moments(matrices, xp.rint(mean)) / divisors[:, None]
    if prop == "correlation":
        return _correlation(moments)
    _, shift, second_moment = moments.sum(axis=2)
    variance = second_moment - shift**2
    return variance if prop == "variance" else xp.sqrt(variance)


def _divisors(totals: Any) -> Any:
    """Return the totals, with 1 for those of empty matrices."""
    return totals + (totals == 0)


def _correlation(moments: Any) -> Any:
    """Return the correlation of i and j, from Σp, Σp·(i − c) and Σp·(i − c)² of each column j."""
    xp = array_module(moments)
    shares, column_shifts, _ = moments
    _, shift_i, second_moment_i = moments.sum(axis=2)
    j = xp.arange(shares.shape[1], dtype=np.float64)[:, None]
    j = j - xp.rint((j * shares).sum(axis=1, keepdims=True))
    shift_j = (j * shares).sum(axis=1)
    std_i = xp.sqrt(second_moment_i - shift_i**2)
    std_j = xp.sqrt((j * j * shares).sum(axis=1) - shift_j**2)
    covariance = (j * column_shifts).sum(axis=1) - shift_i * shift_j
    is_flat = xp.minimum(std_i, std_j) < _FLAT_DEVIATION
    return xp.where(is_flat, 1.0, covariance / xp.where(is_flat, 1.0, std_i * std_j))
