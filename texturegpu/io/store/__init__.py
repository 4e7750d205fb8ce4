"""Stored maps: a GeoTIFF, or a .npy with a .json beside it. docs/stored-format.md defines both."""

from texturegpu.io.store.atomic import OutputError, OutputExists, atomic_files, remove_stale_files
from texturegpu.io.store.header import FORMAT_VERSION, Header
from texturegpu.io.store.reading import PREVIEW_SOFTWARE, is_own_output, read_header, read_maps, read_thinned
from texturegpu.io.store.writing import COMPRESSIONS, check_room, output_files, save_maps, tile_writer

__all__ = [
    "COMPRESSIONS",
    "FORMAT_VERSION",
    "PREVIEW_SOFTWARE",
    "Header",
    "OutputError",
    "OutputExists",
    "atomic_files",
    "check_room",
    "is_own_output",
    "output_files",
    "read_header",
    "read_maps",
    "read_thinned",
    "remove_stale_files",
    "save_maps",
    "tile_writer",
]
