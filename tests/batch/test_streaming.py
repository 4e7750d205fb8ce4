"""A streamed plane gives the bits of the whole one, in bounded memory."""

import threading
import tracemalloc
from concurrent.futures import CancelledError
from types import SimpleNamespace

import numpy as np
import pytest

from texturegpu import InputError, Spec, read_maps
from texturegpu.batch.budget import needs_streaming
from texturegpu.batch.streaming import Stream, save_streams
from texturegpu.engine import Engine
from texturegpu.io.channels import Channels
from texturegpu.io.masks import Mask
from texturegpu.io.options import ReadOptions
from texturegpu.io.plane import Plane
from texturegpu.io.raster import DecodedRaster, StoredFrame
from texturegpu.plan import maps_of

TINY = 200_000  # a budget that cuts the scene across and down


class ArrayPlane:
    full_scale = georeference = None
    conversion = SimpleNamespace(scaling=None, has_valid_range=False)
    block_shape = property(lambda self: self.shape)

    def __init__(self, pixels, valid=None):
        self.pixels, self.valid, self.shape, self.dtype = pixels, valid, pixels.shape, pixels.dtype
        self.areas = []

    def read_patch(self, rows, columns):
        if self.pixels is None:
            raise InputError("the input vanished")
        self.areas.append((rows, columns))
        return self.pixels[rows, columns].copy(), None if self.valid is None else self.valid[rows, columns]


def laid(mask, shape):
    frame = StoredFrame(DecodedRaster.of(mask), Channels())
    return Mask(Plane("mask", 0, frame, ReadOptions(as_mask=True)), shape, None)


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
    save_streams([Stream(plane, budget=TINY)], engine, tmp_path / "a.tif", warn=pytest.fail)
    stored, expected = read_maps(tmp_path / "a.tif"), maps_of(engine, scene())
    assert stored.array.tobytes() == expected.array.tobytes()
    assert stored._quantizers == expected._quantizers
    assert max(rows.stop - rows.start for rows, _ in plane.areas) < 30
    assert step == 7 or any(columns.start for _, columns in plane.areas)


@pytest.mark.parametrize("budget", [1, TINY, 10**9])
@pytest.mark.parametrize(("name", "compress"), [("a.npy", None), ("a.tif", "deflate")])
def test_masks_in_every_format_and_budget(tmp_path, name, compress, budget):
    engine, pixels, rng = scene_engine(), scene((24, 40)), np.random.default_rng(1)
    valid, mask_valid = rng.random((2, 24, 40)) < 0.9
    mask = rng.choice([0, np.nan, 1, 2, 255, -1], (24, 40))
    stream = Stream(ArrayPlane(pixels, valid), laid(np.where(mask_valid, mask, 0), pixels.shape), budget)
    save_streams([stream], engine, tmp_path / name, compress=compress, warn=pytest.fail)
    expected = maps_of(engine, pixels, valid & mask_valid & (np.abs(mask) > 0))
    assert read_maps(tmp_path / name).array.tobytes() == expected.array.tobytes()


@pytest.mark.parametrize("border", ["clip", "reflect"])
def test_a_files_tiles_are_decoded_once_a_pass(tmp_path, border):
    class TiledPlane(ArrayPlane):
        block_shape = (17, 16)

    engine, plane = scene_engine(border=border), TiledPlane(scene(), scene() < 3)
    stream = Stream(plane, budget=TINY)
    assert len(list(stream.chunks())) > len(plane.areas)
    assert [(rows.start, rows.stop) for rows, _ in plane.areas] == [(0, 17), (17, 34), (34, 51), (51, 61)]
    save_streams([stream], engine, tmp_path / "a.tif", warn=pytest.fail)
    assert read_maps(tmp_path / "a.tif").array.tobytes() == maps_of(engine, scene(), scene() < 3).array.tobytes()


def test_moments_are_those_of_the_maps(fast_backend):
    engine = scene_engine(fast_backend)
    pooled, maps = Stream(ArrayPlane(scene()), budget=TINY).moments(engine, warn=pytest.fail), maps_of(engine, scene())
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
    save_streams([Stream(ArrayPlane(scene()), budget=TINY)], engine, tmp_path / "a.tif", warn=warnings.append)
    assert len(warnings) == 1
    assert f"clips {np.sum(scene() > 1) / np.isfinite(scene()).sum():.1%}" in warnings[0]


def test_progress_rises_to_one(tmp_path):
    shares = []
    stream = Stream(ArrayPlane(scene()), budget=TINY, progress=shares.append)
    save_streams([stream], scene_engine(), tmp_path / "a.tif", warn=pytest.fail)
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)
    assert len(set(shares)) > 5


def test_a_pass_that_only_reads_shows_progress():
    shares = []
    strips = list(Stream(ArrayPlane(scene()), budget=TINY, progress=shares.append).chunks())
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
        save_streams([Stream(plane, None, TINY, stop_midway, cancel)], engine, tmp_path / "a.tif", warn=pytest.fail)
    assert not list(tmp_path.iterdir())
    assert set(threading.enumerate()) <= threads


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(InputError, match=r"\(5, 5\).*\(61, 83\)"):
        laid(np.ones((5, 5)), (61, 83))


def test_arrays_stay_within_the_budget(tmp_path):
    engine, stream = scene_engine(), Stream(ArrayPlane(scene((3000, 1000))), budget=64 * 2**20)
    maps_of(engine, scene())
    tracemalloc.start()
    header = save_streams([stream], engine, tmp_path / "a.tif", warn=pytest.fail)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stream.budget < header.nbytes


@pytest.mark.parametrize("whole_rows", [False, True])
@pytest.mark.parametrize("budget", [64 * 2**20, 512 * 10**6])
def test_a_large_window_is_not_left_with_slivers(budget, whole_rows):
    stream = Stream(ArrayPlane(np.broadcast_to(np.float32(0), (15_600, 12_000))), budget=budget)
    tile, _ = next(stream._tiles(Spec(window=1024), 8, whole_rows))
    assert min(tile.shape) >= 128


def test_only_large_work_needs_streaming():
    def plane(*shape):
        return ArrayPlane(np.broadcast_to(np.uint8(0), shape))

    assert not needs_streaming(plane(2160, 3840), Spec())
    assert needs_streaming(plane(2160, 3840), Spec(), budget=400 * 2**20)
    assert needs_streaming(plane(2160, 3840), Spec(features="all", combine="none"))
    assert needs_streaming(plane(20_000, 20_000), Spec(step=64))
