"""An image that goes in tiles gives the bits of the whole one, in bounded memory."""

import threading
import tracemalloc
from concurrent.futures import CancelledError
from contextlib import ExitStack

import numpy as np
import pytest

from texturegpu import InputError, Luma, Spec, read_maps
from texturegpu.arrays import Planes
from texturegpu.engine import Engine
from texturegpu.engine.maps import Sweep
from texturegpu.engine.tiles import DEFAULT_BUDGET, Budget, TiledImage, bytes_a_pixel, needs_tiles, tile_shape
from texturegpu.grid import whole
from texturegpu.image import Image, whole_box
from texturegpu.image.metadata import Metadata
from texturegpu.inputs.calls import take_input
from texturegpu.mapping import maps_of
from texturegpu.writers.stored import format_for, tile_writer

TINY = 200_000  # a budget that cuts the scene across and down


class ArrayPlane(Image):
    """Keeps the boxes that are read."""

    channel_count = 1
    metadata = Metadata()

    def __init__(self, pixels, valid=None):
        self.pixels, self.valid, self.shape, self.dtype = pixels, valid, pixels.shape, pixels.dtype
        self.areas = []

    def _read(self, box, channels):
        if self.pixels is None:
            raise InputError("the input vanished")
        self.areas.append(box)
        return Planes(self.pixels[None, *box].copy(), None if self.valid is None else self.valid[None, *box])


def in_tiles(plane, memory=TINY, **others):
    return TiledImage(plane, budget=Budget(memory, **others))


def store(tiled, engine, path, compress=None, warn=pytest.fail):
    sweep, form = Sweep(engine, tiled, warn), format_for(path)(compress)
    header = sweep.header(())
    with tile_writer(path, header, form) as write:
        sweep.write(write, form.needs_whole_rows)
    return header


def scene(shape=(61, 83)):
    pixels = np.random.default_rng(0).lognormal(size=shape).astype(np.float32)
    pixels[20:33, 30:50] = np.nan
    return pixels


def scene_engine(backend="cpu", **settings):
    return Engine(Spec(**{"window": 5, "levels": 16, "quantize": "equal", **settings}), backend)


@pytest.mark.parametrize("step", [1, (2, 3), 7])
@pytest.mark.parametrize("border", ["clip", "reflect", "fill"])
def test_tiles_have_the_bits_of_the_whole(tmp_path, fast_backend, border, step):
    engine, plane = scene_engine(fast_backend, border=border, step=step), ArrayPlane(scene())
    store(in_tiles(plane), engine, tmp_path / "a.tif")
    stored, expected = read_maps(tmp_path / "a.tif"), maps_of(engine, scene())
    assert stored.array.tobytes() == expected.array.tobytes()
    assert stored.header.quantizers == expected.header.quantizers
    assert max(rows.stop - rows.start for rows, _ in plane.areas) < 30
    assert step == 7 or any(columns.start for _, columns in plane.areas)


@pytest.mark.parametrize("budget", [1, TINY, 10**9])
@pytest.mark.parametrize(("name", "compress"), [("a.npy", None), ("a.tif", "deflate")])
def test_masks_in_every_format_and_budget(tmp_path, name, compress, budget):
    engine, pixels, rng = scene_engine(), scene((24, 40)), np.random.default_rng(1)
    valid, mask_valid = rng.random((2, 24, 40)) < 0.9
    mask = rng.choice([0, np.nan, 1, 2, 255, -1], (24, 40))
    with ExitStack() as files:
        (subject,) = take_input(Luma(pixels, valid), engine.spec, Luma(mask, mask_valid), None, files).subjects
        store(in_tiles(subject.image, budget), engine, tmp_path / name, compress)
    expected = maps_of(engine, pixels, valid & mask_valid & (np.abs(mask) > 0))
    assert read_maps(tmp_path / name).array.tobytes() == expected.array.tobytes()


@pytest.mark.parametrize("border", ["clip", "reflect"])
def test_a_files_tiles_are_decoded_once_a_pass(tmp_path, border):
    class TiledPlane(ArrayPlane):
        block_shape = (17, 16)

    engine, plane = scene_engine(border=border), TiledPlane(scene(), scene() < 3)
    tiled = in_tiles(plane)
    assert len(list(tiled.strips())) > len(plane.areas)
    assert [(rows.start, rows.stop) for rows, _ in plane.areas] == [(0, 17), (17, 34), (34, 51), (51, 61)]
    store(tiled, engine, tmp_path / "a.tif")
    assert read_maps(tmp_path / "a.tif").array.tobytes() == maps_of(engine, scene(), scene() < 3).array.tobytes()


def test_moments_are_those_of_the_maps(fast_backend):
    engine = scene_engine(fast_backend)
    (pooled,) = Sweep(engine, in_tiles(ArrayPlane(scene())), pytest.fail).moments()
    maps = maps_of(engine, scene())
    assert list(pooled) == maps.names
    for name, found in pooled.items():
        cells = maps[name][~np.isnan(maps[name])].astype(np.float64)
        scores = (cells - cells.mean()) / cells.std()
        assert (found.count, found.min, found.max) == (cells.size, cells.min(), cells.max())
        expected = cells.mean(), cells.std(), np.mean(scores**3), np.mean(scores**4) - 3
        assert (found.mean, found.std, found.skewness, found.kurtosis) == pytest.approx(expected, rel=1e-9)


def test_a_poor_range_warns_once(tmp_path):
    warnings = []
    engine = scene_engine(quantize="linear", value_range=(0, 1))
    store(in_tiles(ArrayPlane(scene())), engine, tmp_path / "a.tif", warn=warnings.append)
    assert len(warnings) == 1
    assert f"clips {np.sum(scene() > 1) / np.isfinite(scene()).sum():.1%}" in warnings[0]


def test_progress_rises_to_one(tmp_path):
    shares = []
    store(in_tiles(ArrayPlane(scene()), progress=shares.append), scene_engine(), tmp_path / "a.tif")
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)
    assert len(set(shares)) > 5


def test_a_pass_that_only_reads_shows_progress():
    shares = []
    strips = list(in_tiles(ArrayPlane(scene()), progress=shares.append).strips())
    assert len(set(shares)) > len(strips) > 1
    assert max(shares) < 1


@pytest.mark.parametrize("fault", ["cancel", "read"])
def test_a_stopped_stream_leaves_no_file_or_thread(tmp_path, fault):
    plane, cancel, engine = ArrayPlane(scene()), threading.Event(), scene_engine()

    def stop_midway(share):
        if share > 0.5 and fault == "cancel":
            cancel.set()
        elif share > 0.5:
            plane.pixels = None

    maps_of(engine, scene())
    threads = set(threading.enumerate())
    with pytest.raises(CancelledError if fault == "cancel" else InputError):
        store(in_tiles(plane, progress=stop_midway, cancel=cancel), engine, tmp_path / "a.tif")
    assert not list(tmp_path.iterdir())
    assert set(threading.enumerate()) <= threads


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"\(5, 5\).*\(61, 83\)"):
        maps_of(scene_engine(), scene(), Luma(np.ones((5, 5))))


def test_arrays_stay_within_the_budget(tmp_path):
    engine, tiled = scene_engine(), in_tiles(ArrayPlane(scene((3000, 1000))), 64 * 2**20)
    maps_of(engine, scene())
    tracemalloc.start()
    header = store(tiled, engine, tmp_path / "a.tif")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tiled.budget.memory < header.nbytes


@pytest.mark.parametrize("whole_rows", [False, True])
@pytest.mark.parametrize("budget", [64 * 2**20, 512 * 10**6])
def test_a_large_window_is_not_left_with_slivers(budget, whole_rows):
    plane = ArrayPlane(np.broadcast_to(np.float32(0), (15_600, 12_000)))
    cells = whole(Spec(window=1024), plane.shape)
    assert min(tile_shape(cells, bytes_a_pixel(plane), 8, Budget(budget).room, whole_rows)) >= 128


def test_only_large_work_needs_tiles():
    def is_tiled(shape, budget=DEFAULT_BUDGET, **settings):
        plane, spec = ArrayPlane(np.broadcast_to(np.uint8(0), shape)), Spec(**settings)
        return needs_tiles(plane, whole_box(shape), spec, whole(spec, shape), budget)

    assert not is_tiled((2160, 3840))
    assert is_tiled((2160, 3840), budget=400 * 2**20)
    assert is_tiled((2160, 3840), features="all", combine="none")
    assert is_tiled((20_000, 20_000), step=64)
