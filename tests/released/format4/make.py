"""Wrote the files beside it, but for the VRT, run with the release of format versions 2, 3 and 4.

They are never written again.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image

sys.path.append(str(Path(__file__).parents[2] / "helpers"))

from released_runs import RUNS, TABLE_FLAGS
from volumes import VOXELS, write_dicom, write_nifti, write_nrrd, write_ome

os.chdir(Path(__file__).parent)
PIXELS = (np.arange(3 * 8 * 9).reshape(3, 8, 9) ** 2 % 1009).astype(np.uint16)
GRID = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)}
POINTS = [rasterio.control.GroundControlPoint(*point) for point in [(0, 0, 1, 9), (8, 0, 2, 3), (6, 9, 7, 8)]]

Image.fromarray(PIXELS[0].astype(np.uint8)).save("in/picture.png")
for name, place in ("scene", GRID), ("swath", {"crs": "EPSG:32633", "gcps": POINTS}):
    with rasterio.open(f"in/{name}.tif", "w", "GTiff", 9, 8, 3, dtype="uint16", nodata=0, **place) as scene:
        scene.write(PIXELS)
        scene.descriptions = "red", "nir", "swir"
write_nifti(Path("in/scan.nii.gz"))
write_nrrd(Path("in/scan.nrrd"))
write_nrrd(Path("in/lesion.nrrd"), (VOXELS > 200).astype(np.uint8) + (VOXELS > 600))
write_ome(Path("in/stack.ome.tif"))
write_dicom(Path("in/series"), VOXELS[:3], RescaleSlope=1, RescaleIntercept=-1024)

command = [sys.executable, "-m", "texturegpu"]
for folder, words in RUNS.items():
    subprocess.run([*command, "run", *words, "--out", folder], check=True)
settings = ["--features", "contrast,glszm_entropy", "--bin-width", "25", "--aggregate", "2.5d", "--distances", "1,2"]
subprocess.run([*command, "regions", *TABLE_FLAGS, *settings, "--out", "table.csv"], check=True)
