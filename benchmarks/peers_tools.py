"""How each peer is set up and called. None of them is a dependency of texturegpu."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

from texturegpu.backends.cuda import card
from texturegpu.features.glcm import DEFAULT_FEATURES

_GRASS_METHODS = "asm,contrast,corr,var,idm,entr,sa"
_PARTITION_SIZES = (1000, 4000, 16000, 64000, 128000, 512000)


@dataclass(frozen=True)
class Work:
    plane: np.ndarray  # uint8 gray levels
    window: int
    levels: int
    scratch: Path  # an empty folder


@dataclass(frozen=True)
class Call:
    """What is timed."""

    run: Callable[[], object]
    margin: int = 0  # pixels at each edge that get no result
    setting: str = ""


@dataclass(frozen=True)
class Peer:
    version: Callable[[], str | None]  # None where it cannot run
    prepare: Callable[[Work], Call]
    backend: str  # of texturegpu, on the same hardware
    differences: str
    largest_side: int = 1024  # of the plane's centre, where the whole would take too long


def _package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _grass_config(key: str) -> str | None:
    return subprocess.check_output(["grass", "--config", key], text=True).strip() if shutil.which("grass") else None


def _grass(work: Work) -> Call:
    """The modules are started directly, so that starting a GRASS session is not timed."""
    base = Path(str(_grass_config("path")))
    subprocess.run(["grass", "-e", "-c", "XY", work.scratch / "peers"], check=True, capture_output=True)
    (work.scratch / "rc").write_text(f"GISDBASE: {work.scratch}\nLOCATION_NAME: peers\nMAPSET: PERMANENT\n")
    session = {"GISBASE": str(base), "GISRC": str(work.scratch / "rc"), "LD_LIBRARY_PATH": str(base / "lib")}

    def module(name: str, **options: object) -> None:
        arguments = [f"{key}={value}" for key, value in options.items()]
        environment = {**os.environ, **session, "GRASS_OVERWRITE": "1", "OMP_NUM_THREADS": "1"}
        subprocess.run([base / "bin" / name, "--quiet", *arguments], env=environment, check=True, capture_output=True)

    work.plane.tofile(work.scratch / "plane")
    height, width = work.plane.shape
    region = {"north": height, "south": 0, "east": width, "west": 0, "rows": height, "cols": width}
    module("r.in.bin", input=work.scratch / "plane", output="plane", bytes=1, **region)
    module("g.region", raster="plane")
    run = partial(module, "r.texture", input="plane", output="maps", size=work.window, method=_GRASS_METHODS)
    return Call(run, margin=work.window // 2)


def _itk(work: Work) -> Call:
    import itk

    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(1)
    run = partial(
        itk.coocurrence_texture_features_image_filter,
        number_of_bins_per_axis=work.levels,
        histogram_minimum=0,
        histogram_maximum=work.levels,
        neighborhood_radius=work.window // 2,
    )
    plane = work.plane.astype(np.int16)  # its histogram's limits have the pixels' type, and must reach 256
    run(itk.image_from_array(plane[: work.window, : work.window].copy()))  # ITK loads its modules on first use
    return Call(partial(run, itk.image_from_array(plane)))


def _skimage(work: Work) -> Call:
    from skimage.feature import graycomatrix, graycoprops

    properties = [name.upper() if name == "asm" else name for name in DEFAULT_FEATURES]
    windows = np.lib.stride_tricks.sliding_window_view(work.plane, (work.window, work.window))

    def run() -> np.ndarray:
        maps = np.empty((*windows.shape[:2], len(properties)), np.float32)
        for cell in np.ndindex(windows.shape[:2]):
            matrix = graycomatrix(windows[cell].copy(), [1], np.arange(4) * np.pi / 4, work.levels, True, True)
            maps[cell] = [graycoprops(matrix, name).mean() for name in properties]
        return maps

    return Call(run, margin=work.window // 2)


def _glcm_cupy(work: Work) -> Call:
    import cupy
    from glcm_cupy import GLCM

    image = cupy.asarray(work.plane[..., None], np.float32)  # the type that it bins in

    def call(partition_size: int) -> Call:
        glcm = GLCM(
            radius=work.window // 2,
            bin_from=work.levels,
            bin_to=work.levels,
            max_partition_size=partition_size,
            normalized_features=False,
            verbose=False,
        )

        def run() -> object:
            maps = glcm.run(image)
            cupy.cuda.Device().synchronize()
            return maps

        return Call(run, margin=work.window // 2 + 1, setting=f"max_partition_size={partition_size}")

    def seconds(partition_size: int) -> float:
        run = call(partition_size).run
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    # Its kernels number their threads in 32 bits, and it starts this many for each window of a partition.
    threads = work.levels * max(work.levels, 512)
    sizes = [size for size in _PARTITION_SIZES if size * threads < 0.99 * 2**31]
    call(sizes[-1]).run()  # compiles
    return call(min(sizes, key=seconds))


PEERS = {
    "grass": Peer(
        partial(_grass_config, "version"),
        _grass,
        "cpu",
        f"seven features ({_GRASS_METHODS}); no border cells; its time includes reading and writing its raster files",
    ),
    "itk": Peer(
        partial(_package_version, "itk-texturefeatures"),
        _itk,
        "cpu",
        "its own eight features, of one matrix that pools the four directions, with pairs counted one way",
    ),
    "skimage": Peer(
        partial(_package_version, "scikit-image"),
        _skimage,
        "cpu",
        "the same eight features, by graycomatrix and graycoprops in a Python loop; no border cells",
        largest_side=64,
    ),
    "glcm-cupy": Peer(
        lambda: None if card.problem() else _package_version("glcm-cupy"),
        _glcm_cupy,
        "cuda",
        "seven features (no entropy); a pair's second pixel may lie just outside the window; no border cells",
    ),
}
