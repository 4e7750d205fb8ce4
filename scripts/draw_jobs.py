"""Draw docs/jobs.png, from what the README's three commands have written. Run it in the clone's root."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import texturegpu as tg

figure = Figure(figsize=(12, 2.7), layout="constrained")
scene, volume, table = figure.subfigures(1, 3, width_ratios=(2, 2, 1.4))
colours = np.moveaxis(tg.read_luma("samples/scene/farm.tif", band=[1, 2, 3]).pixels, 0, -1) / 1500
scan = tg.read_volume("samples/volume/scan.ome.tif").pixels
pairs = {
    "a scene, and its contrast": (scene, colours, tg.read_maps("out/farm.texture.tif")["nir_contrast"]),
    "a volume, and its 3-D contrast": (volume, scan[13], tg.read_maps("out/scan.texture.ome.tif")["contrast"][13]),
}
for title, (panel, *pictures) in pairs.items():
    panel.suptitle(title)
    for axes, picture, scale in zip(panel.subplots(1, 2), pictures, ("gray", "magma"), strict=True):
        axes.imshow(picture, scale)
        axes.set_axis_off()

table.suptitle("a row for each field")
fields = json.loads(Path("samples/scene/fields.geojson").read_text())["features"]
axes = table.subplots()
for crop, rows in pd.read_csv("fields.csv").groupby(np.array([field["properties"]["crop"] for field in fields])):
    axes.scatter(rows["contrast"], rows["entropy"], label=crop)
axes.set(xlabel="contrast", ylabel="entropy")
axes.legend(frameon=False)
figure.savefig("docs/jobs.png", dpi=80)
