"""The calls that made tests/released/format4, by the folder of their outputs."""

_PLANES = "--features contrast,entropy --window 3"
_VOLUMES = "--features contrast,entropy --window 3x3x3"
_CALLS = {
    "2-picture": f"in/picture.png {_PLANES}",
    "2-degrees": f"in/degrees.vrt {_PLANES}",  # whose CRS does not come back the same from GeoTIFF's keys
    "2-scene": f"in/scene.tif {_PLANES} --band nir --nodata 144 --valid-range 2:900 --step 2",
    "2-part": f"in/scene.tif {_PLANES} --band 1 --bounds 500060,3999820,500200,3999940 --format cog",
    "2-swath": f"in/swath.tif {_PLANES} --band 1 --format npy --quantize equal --levels 4 --value-range batch",
    "3-nifti": f"in/scan.nii.gz {_VOLUMES} --spacing 1.1 --mask in/lesion.nrrd --valid-range 100:",
    "3-nrrd": f"in/scan.nrrd {_VOLUMES} --bin-width 25",
    "3-ome": f"in/stack.ome.tif {_VOLUMES} --compress zstd",
    "3-dicom": f"in/series {_VOLUMES}",
    "4-tif": f"in/scene.tif {_PLANES} --band red,nir",
    "4-npy": f"in/scene.tif {_PLANES} --band all --format npy",
}
RUNS = {folder: call.split() for folder, call in _CALLS.items()}
TABLE_FLAGS = ["in/scan.nii.gz", "--labels", "in/lesion.nrrd", "--spacing", "1.1", "--valid-range", "100:"]
