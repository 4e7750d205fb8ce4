"""What the readers that decode with Pillow share."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
import PIL.Image

from texturegpu.errors import Unreadable, quietly
from texturegpu.image.metadata import UPRIGHT
from .limits import check_decodable

_ORIENTATION_TAG = 274
_PIXELS_AT_A_TIME = 2**20


def open_picture(plugin: Callable[[BytesIO], Any], file: BytesIO) -> Any:
    """Open a file, and decode nothing. A plug-in's own class is free of the limit on size that `Image.open` has."""
    try:
        with quietly():
            return plugin(file)
    except PIL.Image.DecompressionBombError as error:  # whose own message speaks of attacks
        limit = 2 * (PIL.Image.MAX_IMAGE_PIXELS or 0)
        raise Unreadable(f"its header claims more than {limit:,} pixels, the limit for this format") from error
    except PIL.Image.UnidentifiedImageError as error:
        raise Unreadable("it is damaged or truncated: its header cannot be read") from error


def palette_of(picture: Any) -> np.ndarray:
    """Return rows of red, green, blue and alpha, and decode nothing."""
    swatch = PIL.Image.frombytes("P", (256, 1), bytes(range(256)))
    swatch.putpalette(picture.palette.palette, picture.palette.rawmode or picture.palette.mode)
    swatch.info = picture.info
    return np.asarray(swatch.convert("RGBA"))[0]


def samples_of(picture: Any) -> np.ndarray:
    """Decode a picture. It is copied by strips, since `numpy.array(picture)` holds two more copies on the way."""
    width, height = picture.size
    check_decodable(height, width, height * width * (2 if picture.mode in "1LP" else 8))  # Pillow's, and our copy
    if picture.format == "JPEG" and picture.mode == "L" and picture.tile:
        # Copying out of Pillow holds the interpreter lock, and decoding does not: so decode into the array itself.
        samples = np.zeros((height, width), np.uint8)
        picture.im = PIL.Image.fromarray(samples).im
        picture.load()
        return samples
    corner = np.asarray(picture.crop((0, 0, 1, 1)))
    samples = np.empty((height, width, *corner.shape[2:]), corner.dtype)
    rows = max(_PIXELS_AT_A_TIME // width, 1)
    for top in range(0, height, rows):
        samples[top : top + rows] = np.asarray(picture.crop((0, top, width, min(top + rows, height))))
    return samples


def exif_orientation(exif: bytes | None) -> int:
    """Return the orientation in EXIF data. A damaged block leaves the picture as it is stored, as viewers do."""
    if not exif:
        return UPRIGHT
    try:
        tags = PIL.Image.Exif()
        with quietly():
            tags.load(exif)
            return int(tags.get(_ORIENTATION_TAG, UPRIGHT))
    except Exception:  # Pillow raises many types here
        return UPRIGHT
