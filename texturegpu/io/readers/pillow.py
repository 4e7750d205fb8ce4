"""What the readers that decode with Pillow share.

Those of large formats avoid `Image.open`, which goes by a limit on size that is set for the whole process.
"""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from texturegpu.io.faults import Unreadable, quietly
from texturegpu.io.limits import check_decodable
from texturegpu.io.raster import UPRIGHT

_ORIENTATION_TAG = 274
_PIXELS_AT_A_TIME = 2**20


def open_header(plugin: Callable[[BytesIO], Any], file: BytesIO) -> Any:
    """The image that one of Pillow's plug-ins makes of a file, with nothing decoded yet."""
    try:
        with quietly():
            return plugin(file)
    except Image.DecompressionBombError as error:  # whose own message speaks of attacks
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise Unreadable(f"its header claims more than {limit:,} pixels, the limit for this format") from error
    except Image.UnidentifiedImageError as error:
        raise Unreadable("it is damaged or truncated: its header cannot be read") from error


def palette_of(image: Image.Image) -> np.ndarray:
    """Rows of red, green, blue and alpha, with nothing decoded."""
    assert image.palette is not None
    swatch = Image.frombytes("P", (256, 1), bytes(range(256)))
    swatch.putpalette(image.palette.palette, image.palette.rawmode or image.palette.mode)
    swatch.info = image.info
    return np.asarray(swatch.convert("RGBA"))[0]


def samples_of(image: Image.Image) -> np.ndarray:
    """The image as an array. It goes by strips, since `numpy.array(image)` holds two more copies on the way."""
    width, height = image.size
    check_decodable(height, width, height * width * (2 if image.mode in "1LP" else 8))  # Pillow's image, and our copy
    if image.format in ("PNG", "JPEG") and image.mode == "L" and image.tile:  # type: ignore[attr-defined]
        # Copying out of Pillow holds the interpreter lock, and decoding does not: so decode into the array itself.
        samples = np.zeros((height, width), np.uint8)
        image.im = Image.fromarray(samples).im
        image.load()
        return samples
    corner = np.asarray(image.crop((0, 0, 1, 1)))
    samples = np.empty((height, width, *corner.shape[2:]), corner.dtype)
    rows = max(_PIXELS_AT_A_TIME // width, 1)
    for top in range(0, height, rows):
        samples[top : top + rows] = np.asarray(image.crop((0, top, width, min(top + rows, height))))
    return samples


def exif_orientation(exif: bytes | None) -> int:
    """The orientation in a block of EXIF data. A damaged block leaves the picture as it is stored, as viewers do."""
    if not exif:
        return UPRIGHT
    try:
        tags = Image.Exif()
        with quietly():
            tags.load(exif)
            return int(tags.get(_ORIENTATION_TAG, UPRIGHT))
    except Exception:  # Pillow raises many types here
        return UPRIGHT
