"""What the readers that decode with Pillow share.

Those of large formats avoid `Image.open`, which goes by a limit on size that is set for the whole process.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from texturegpu.io.faults import Unreadable
from texturegpu.io.limits import check_memory
from texturegpu.io.raster import UPRIGHT

_ORIENTATION_TAG = 274
_PIXELS_AT_A_TIME = 2**20


@contextmanager
def header_faults() -> Iterator[None]:
    """Around `Image.open`, or imageio's call of it, whose own messages speak of attacks and plug-ins."""
    try:
        yield
    except (OSError, Image.DecompressionBombError) as error:
        if isinstance(error.__cause__ or error, Image.DecompressionBombError):
            limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
            raise Unreadable(f"its header claims more than {limit:,} pixels, the limit for this format") from error
        raise Unreadable("it is damaged or truncated: its header cannot be read") from error


def check_room(height: int, width: int, pixel_bytes: int) -> None:
    """Pillow's image, with colour padded to four bytes, and our copy of it are in memory together."""
    check_memory(height, width, height * width * (pixel_bytes + (4 if pixel_bytes == 3 else pixel_bytes)))


def samples_of(image: Image.Image) -> np.ndarray:
    """The image as an array. It goes by strips, since `numpy.array(image)` holds two more copies on the way."""
    width, height = image.size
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
        tags.load(exif)
        return int(tags.get(_ORIENTATION_TAG, UPRIGHT))
    except Exception:  # Pillow raises many types here
        return UPRIGHT
