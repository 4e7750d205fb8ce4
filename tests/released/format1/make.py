"""Wrote the files beside it, run with the release of format version 1. They are never written again."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

os.chdir(Path(__file__).parent)
PIXELS = (np.arange(6 * 7).reshape(6, 7) ** 2 % 251).astype(np.uint8)
GEOTIFF_TAGS = [
    (33550, "d", 3, (30, 30, 0)),
    (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
    (34735, "H", 16, (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, 32633)),
    (42113, "s", 0, "0"),
]

Path("in").mkdir()
Image.fromarray(PIXELS).save("in/picture.png")
tifffile.imwrite("in/scene.tif", PIXELS, extratags=GEOTIFF_TAGS)
Path("in/clip.y4m").write_bytes(b"YUV4MPEG2 W7 H6 Cmono\n" + 2 * (b"FRAME\n" + PIXELS.tobytes()))
Path("config.toml").write_text(
    'features = "Contrast, entropy"\nwindow = "3x5"\nlevels = 8\nvalue-range = [0, 256]\n'
    'offsets = [[0, 1], [-1, 1]]\nangles = [90]\nborder = "fill"\nfill_value = -1\n'
)
for folder, flags in ("tif", []), ("zstd", ["--compress", "zstd"]), ("npy", ["--format", "npy"]):
    command = [sys.executable, "-m", "texturegpu", "run", "in", "--out", folder, "--config", "config.toml", *flags]
    subprocess.run(command, check=True)
