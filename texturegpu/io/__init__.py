"""Files in and out: planes of luma from images and video, and stored maps."""

from texturegpu.io.formats import is_image, open_source, read_frames, read_luma
from texturegpu.io.georeference import Georeference
from texturegpu.io.layouts import Layout, parse_raw
from texturegpu.io.source import Plane, ReadOptions, Source
from texturegpu.io.store import read_maps

__all__ = [
    "Georeference",
    "Layout",
    "Plane",
    "ReadOptions",
    "Source",
    "is_image",
    "open_source",
    "parse_raw",
    "read_frames",
    "read_luma",
    "read_maps",
]
