"""A picture that PyAV has decoded, as an Image: its Y plane, with no trip through RGB."""

import re
from typing import Any

import numpy as np

from texturegpu.image import Image
from texturegpu.image.metadata import UPRIGHT, limited_black, scale_of_depth, usual_colours
from .samples import image_of_samples

# The signs of a display matrix's first two columns, and the EXIF orientation that does the same
_ORIENTATIONS = {(-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4}
_ORIENTATIONS |= {(0, 1, 1, 0): 5, (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8}
_IS_FULL_RANGE = {1: False, 2: True}  # by FFmpeg's AVColorRange


def image_of_picture(picture: Any, **about: Any) -> Image:
    stored = picture.format
    is_rgb = stored.is_rgb or stored.is_bayer
    full_range = is_rgb or _IS_FULL_RANGE.get(picture.color_range)
    about |= {"full_range": full_range, "orientation": _orientation(picture)}
    if stored.has_palette:
        return image_of_samples(picture.to_ndarray(format="rgba"), full_scale=256, metadata=usual_colours(4, **about))
    first = stored.components[0]
    bits, suffix, dtype = 8, "", "u1"
    if re.search(r"f(16|32)", stored.name):
        bits, suffix, dtype = first.bits, "f32le", "f4"
    elif first.bits > 8:
        bits, suffix, dtype = first.bits, f"{first.bits}le", "u2"
    alpha = "".join("a" for component in stored.components if component.is_alpha)
    numbers = [0]  # of the planes to take
    if is_rgb:  # into planes of the same depth, which changes no value
        picture, numbers = picture.reformat(format=f"gbr{alpha}p{suffix}"), [2, 0, 1]
    elif first.bits < 8 or sum(each.plane == first.plane for each in stored.components) > 1:  # packed, as YUYV is
        picture = picture.reformat(format=f"yuv{alpha}444p{suffix}")
    if alpha:
        numbers.append(len(picture.planes) - 1)
    samples = np.dstack([_plane(picture, number, np.dtype(f"<{dtype}")) for number in numbers])
    if re.fullmatch(r"p[024]1[02][lb]e", picture.format.name):
        samples >>= 16 - bits
    if not full_range and dtype != "f4":
        about["black"] = limited_black(bits)
    return image_of_samples(samples, full_scale=scale_of_depth(bits), metadata=usual_colours(len(numbers), **about))


def _plane(picture: Any, number: int, dtype: np.dtype) -> np.ndarray:
    plane = picture.planes[number]
    if picture.format.is_big_endian:
        dtype = dtype.newbyteorder(">")
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width * dtype.itemsize].view(dtype)
    return rows[::-1] if plane.line_size < 0 else rows


def _orientation(picture: Any) -> int:
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return UPRIGHT
    turn = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
    return _ORIENTATIONS.get(tuple(np.rint(turn / 2**16 * 100).clip(-1, 1).astype(int).tolist()), UPRIGHT)
