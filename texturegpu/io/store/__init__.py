"""Stored maps: a GeoTIFF, or a .npy with a .json beside it. docs/stored-format.md defines both."""
