"""Stored maps: TIFF, NIfTI, NRRD, or a .npy with a .json beside it. docs/stored-format.md defines them."""
