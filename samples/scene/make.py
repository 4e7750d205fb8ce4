"""Write farm.tif, fields.tif and fields.geojson beside this script: made-up crops that only texture tells apart."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from rasterio.features import rasterize
from scipy.ndimage import gaussian_filter

HERE, SIDE, ACROSS = Path(__file__).parent, 192, 5  # in pixels; in fields
LEFT, TOP, METRES = 500_000, 5_000_000, 2
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(METRES, 0, LEFT, 0, -METRES, TOP), "compress": "deflate"}
SOIL_AND_LEAF = {"red": (1500, 400), "green": (1200, 900), "blue": (900, 300), "nir": (2000, 4500)}
random, (y, x) = np.random.default_rng(0), np.indices((SIDE, SIDE))


def grain(size):
    noise = gaussian_filter(random.normal(size=x.shape), size)
    return noise / noise.std()


def leaf_cover(crop):
    turn = random.uniform(0, np.pi)
    u, v = x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)
    pattern = {"meadow": grain(2.5), "vines": 1.4 * np.sin(1.6 * u), "orchard": np.sin(0.9 * u) + np.sin(0.9 * v)}
    return 0.55 + 0.1 * random.uniform(0.8, 1.2) * pattern[crop] + 0.02 * grain(0.5)


corners = np.stack(np.meshgrid(*[np.linspace(0, SIDE * METRES, ACROSS + 1)] * 2), -1)
corners[1:-1, 1:-1] += random.uniform(-16, 16, (ACROSS - 1, ACROSS - 1, 2))
corners = ((LEFT, TOP) + corners * (1, -1)).round()
cover, labels, fields = np.zeros(x.shape), np.zeros(x.shape, np.uint8), []
for label, (row, column) in enumerate(product(range(ACROSS), repeat=2), 1):
    ring = corners[row + np.array([0, 1, 1, 0, 0]), column + np.array([0, 0, 1, 1, 0])]
    polygon = {"type": "Polygon", "coordinates": [ring.tolist()]}
    inside = rasterize([polygon], x.shape, transform=PLACE["transform"]) > 0
    crop = ("meadow", "vines", "orchard")[random.integers(3)]
    cover[inside], labels[inside] = leaf_cover(crop)[inside], label
    fields.append({"type": "Feature", "properties": {"parcel": f"{label:03}", "crop": crop}, "geometry": polygon})

bands = np.uint16([((soil + (leaf - soil) * cover) / 8).round() * 8 for soil, leaf in SOIL_AND_LEAF.values()])
colour = {"dtype": "uint16", "nodata": 0, "photometric": "RGB", "predictor": 2}
with rasterio.open(HERE / "farm.tif", "w", "GTiff", SIDE, SIDE, 4, **colour, **PLACE) as file:
    file.write(bands)
    file.descriptions = tuple(SOIL_AND_LEAF)
with rasterio.open(HERE / "fields.tif", "w", "GTiff", SIDE, SIDE, 1, dtype="uint8", **PLACE) as file:
    file.write(labels, 1)
crs = {"type": "name", "properties": {"name": PLACE["crs"]}}
(HERE / "fields.geojson").write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": fields}) + "\n")
