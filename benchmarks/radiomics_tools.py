"""How the peers for volumes and regions are called. Each is given the paths of an image of levels and of its labels."""

import json
import logging
import os
from functools import partial
from pathlib import Path

import numpy as np

LEVELS = 32


def itk_maps(image, _, kind, window):
    import itk

    if kind == "glcm":
        make, own = itk.coocurrence_texture_features_image_filter, {"histogram_minimum": 0, "histogram_maximum": LEVELS}
    else:
        make = itk.run_length_texture_features_image_filter
        own = {"histogram_value_minimum": 0, "histogram_value_maximum": LEVELS}
        own |= {"histogram_distance_minimum": 0, "histogram_distance_maximum": window * 1.5}
    pixels = itk.image_from_array(np.load(image).astype(np.int16))
    return partial(make, pixels, number_of_bins_per_axis=LEVELS, neighborhood_radius=window // 2, **own)


def _pyradiomics(image, labels, features, **settings):
    import SimpleITK
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    logging.disable()
    extractor = RadiomicsFeatureExtractor(binWidth=1, additionalInfo=False, **settings)
    extractor.disableAllFeatures()
    extractor.enableFeaturesByName(**features)
    volumes = (SimpleITK.GetImageFromArray(np.load(path).astype(np.int16)) for path in (image, labels))
    return partial(extractor.execute, *volumes)


def pyradiomics_maps(image, labels):
    eight = ["Contrast", "DifferenceAverage", "Idm", "JointEnergy", "JointEntropy", "JointAverage", "SumSquares"]
    call = _pyradiomics(image, labels, {"glcm": [*eight, "Correlation"]}, kernelRadius=2, voxelBatch=1000)
    return partial(call, voxelBased=True)


def pyradiomics_table(image, labels):
    """Without MCC, an eigenvalue that is no part of the five families."""
    from radiomics.glcm import RadiomicsGLCM

    glcm = [name for name, is_old in RadiomicsGLCM.getFeatureNames().items() if not is_old and name != "MCC"]
    return _pyradiomics(image, labels, {"glcm": glcm, "glrlm": [], "glszm": [], "gldm": [], "ngtdm": []})


def pyradiomics_protocol(image, mask, parameters, results):
    """From files that SimpleITK reads. A table's values are saved, to check ours by."""
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    logging.disable()
    parameters = json.loads(Path(parameters).read_text())
    extractor = RadiomicsFeatureExtractor(parameters)
    extractor.settings["additionalInfo"] = False

    def call():
        is_of_maps = "voxelSetting" in parameters
        found = extractor.execute(image, mask, voxelBased=is_of_maps)
        Path(results).write_text(json.dumps({} if is_of_maps else {name: float(x) for name, x in found.items()}))

    return call


def mahotas_table(image, labels):
    """Its 13 features, on crops that are made beforehand."""
    import mahotas

    image, labels = np.load(image), np.load(labels)
    boxes = mahotas.labeled.bbox(labels, as_slice=True)[1:]
    crops = [(image[box] + 1) * (labels[box] == label) for label, box in enumerate(boxes, 1)]
    return lambda: [mahotas.features.haralick(crop, ignore_zeros=True, return_mean=True) for crop in crops]


def pictologics_table(image, labels, results):
    """Its features are also written to the path `results`."""
    os.environ["PICTOLOGICS_DISABLE_WARMUP"] = "1"  # which compiles all its code, for minutes
    import numba
    from pictologics.features.texture import calculate_all_texture_features

    numba.get_num_threads()  # starts them, without which its cached code crashes
    call = partial(calculate_all_texture_features, np.load(image).astype(float), np.load(labels), LEVELS)
    Path(results).write_text(json.dumps(call(), default=float))
    return call


def nyxus_table(image, labels, levels=LEVELS):
    from nyxus import Nyxus

    families = [f"*ALL_{name}*" for name in ("GLCM", "GLRLM", "GLSZM", "GLDZM", "NGLDM", "NGTDM")]
    nyxus = Nyxus(families, coarse_gray_depth=levels, n_feature_calc_threads=1)
    return partial(nyxus.featurize, np.load(image).astype(np.uint32) + 1, np.load(labels).astype(np.uint32))
