"""What only a real card can show: the same bits whatever the memory, the layout, the limits and the company."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import engines
import numpy as np
import pytest
from assertions import assert_moments_of, assert_same_bits
from cases import CASES, holes, noise, real
from kernel_families import KERNEL_FAMILIES

import texturegpu as tg
from texturegpu.backends.cuda import tuning
from texturegpu.checks.verify import check_maps
from texturegpu.compiler.program import XLOGX_TABLE_SIZE
from texturegpu.engine import Engine
from texturegpu.mapping import maps_of
from texturegpu.transforms import preprocess

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::texturegpu.errors.TextureWarning")]
each_family = pytest.mark.parametrize("spec", KERNEL_FAMILIES.values(), ids=KERNEL_FAMILIES)


@pytest.fixture
def cp():
    import cupy

    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    yield cupy
    cupy.get_default_memory_pool().set_limit(size=0)
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def retune(cp, monkeypatch):
    """Changes this card's row of the tuning table, for the Plans made afterwards."""
    capability = divmod(int(cp.cuda.Device().compute_capability), 10)
    row = tuning.TABLE.get(capability, tuning.DEFAULT)
    return lambda **changes: monkeypatch.setitem(tuning.TABLE, capability, replace(row, **changes))


def moments_of(engine, image, mask=None):
    return engines.moments_of(engine, image, mask, pytest.fail).values()


def on_card(spec, image, mask=None):
    return tg.Plan(spec, "cuda")(image, mask).array


@each_family
def test_the_first_run_the_hundredth_and_one_on_garbage_have_the_same_bits(cp, spec):
    plan, image = tg.Plan(spec, "cuda"), cp.asarray(real("mosaic", 135, 509).reshape((5, -1, 509)[-spec.axes :]))
    first = plan(image).array.get()
    for _ in range(99):
        last = plan(image).array
    assert_same_bits(last.get(), first)
    for byte in 0xFF, 0x5B:

        def full_of_garbage(size, byte=byte):
            memory = cp.get_default_memory_pool().malloc(size)
            memory.memset_async(byte, size, cp.cuda.get_current_stream())
            return memory

        with cp.cuda.using_allocator(full_of_garbage):
            assert_same_bits(plan(image).array.get(), first)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.image.dtype in ("u1", "u2")], ids=lambda case: case.name
)
def test_a_repeated_call_on_another_image_has_the_bits_of_a_first(cp, case):
    plan, other = tg.Plan(case.spec, "cuda"), np.ascontiguousarray(case.image[..., ::-1])
    plan(cp.asarray(np.ascontiguousarray(case.image)), case.mask)
    assert_same_bits(plan(cp.asarray(other), case.mask).array.get(), on_card(case.spec, other, case.mask))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "f8"])
def test_views_equal_their_contiguous_copies(cp, dtype):
    host, host_mask = noise((70, 150), 0, 200, dtype), holes((70, 150))
    image, mask, plan = cp.asarray(host), cp.asarray(host_mask), tg.Plan(backend="cuda")
    indices = np.s_[3:61, 1:130], np.s_[::-1, ::-1], np.s_[:, ::2], np.s_[::-3, 5::2], np.s_[7:8], np.s_[:, 7:8]
    for view in lambda a: a.T, *(lambda a, index=index: a[index] for index in indices):
        expected = plan(view(host).copy(), view(host_mask).copy()).array
        assert_same_bits(plan(view(image), view(mask)).array.get(), expected)
        assert_same_bits(plan(view(host), view(host_mask)).array, expected)
    shifted = cp.asarray(np.frombuffer(b"\0" + host.tobytes(), np.uint8))
    at_odd_byte = cp.ndarray(host.shape, dtype, shifted.data + 1)
    assert_same_bits(plan(at_odd_byte).array.get(), plan(host).array)
    repeated = cp.broadcast_to(image[0], image.shape)
    assert_same_bits(plan(repeated).array.get(), plan(repeated.get()).array)


def test_a_volume_has_the_same_bits_from_the_host_in_parts_and_on_the_card(cp, retune):
    spec, volume, lesion = (
        tg.Spec(window=(5, 5, 5)),
        noise((12, 40, 70)),
        np.pad(holes((4, 9, 20)), ((3, 5), (1, 30), (25, 25))),
    )
    plan = tg.Plan(spec, "cuda")
    for mask in None, lesion:
        expected = on_card(spec, volume, mask)
        for _ in range(2):  # the second call takes the short cut
            assert_same_bits(plan(cp.asarray(volume.T.copy()).T, mask).array.get(), expected)
        for size in 2**19, 2**15, 2**10:
            retune(download_bytes=size)
            assert_same_bits(on_card(spec, volume, mask), expected)


@pytest.mark.parametrize("floats", [0, 1, 2, 3])
def test_out_can_start_at_any_float_and_nothing_around_it_is_touched(cp, floats):
    image = cp.asarray(noise((20, 132)))
    room = cp.full(8 * image.size + 8, -7, np.float32)
    out = room[floats:][: 8 * image.size].reshape(8, *image.shape)
    tg.Plan(backend="cuda")(image, out=out)
    assert_same_bits(out.get(), on_card(tg.Spec(), image).get())
    assert int((room == -7).sum()) == 8


SUBNORMAL = (noise((9, 21)).astype(np.float32) - 100) * np.float32(2.0**-149)


@pytest.mark.parametrize("quantize", ["linear", "equal"])
@pytest.mark.parametrize("feature", ["entropy", "glszm_entropy"])
def test_subnormal_floats_are_not_flushed(feature, quantize):
    maps = tg.texture_maps(SUBNORMAL, features=feature, quantize=quantize, backend="cuda")
    assert check_maps(maps, SUBNORMAL).passed


@pytest.mark.parametrize(
    "settings", [{}, {"quantize": "equal"}, {"value_range": "p10:p90"}, {"convention": "pyradiomics"}], ids=str
)
def test_tables_keep_subnormal_floats(cp, settings):
    labels = np.ones(SUBNORMAL.shape, np.uint8)
    found = tg.region_table(cp.asarray(SUBNORMAL), labels, backend="cuda", **settings)
    exact = tg.region_table(SUBNORMAL, labels, backend="reference", **settings)
    for name in "contrast", "entropy":
        np.testing.assert_allclose(found[name], exact[name], 1e-5)


def test_filters_keep_subnormal_floats(cp):
    expected = tg.filter_image(SUBNORMAL, "mean", size=3)
    assert np.count_nonzero(expected) > expected.size // 2
    assert_same_bits(tg.filter_image(cp.asarray(SUBNORMAL), "mean", size=3).get(), expected)


@pytest.mark.parametrize(
    "settings", [{"nodata": 0}, {"valid_range": (0, None)}, {"normalize": 1}, {"spacing": 0.7}], ids=str
)
def test_transforms_keep_subnormal_floats(cp, settings):
    found = preprocess(tg.Luma(cp.asarray(SUBNORMAL)), tg.Spec(**settings)).read().on_host()
    expected = preprocess(tg.Luma(SUBNORMAL), tg.Spec(**settings)).read()
    assert np.count_nonzero(expected.filled(0)) > SUBNORMAL.size // 2
    assert_same_bits(found.filled(1), expected.filled(1))


def test_luma_and_masks_keep_subnormal_floats(cp):
    assert_same_bits(tg.to_luma(cp.asarray(np.dstack([SUBNORMAL] * 3))).get(), SUBNORMAL)
    table = tg.region_table(cp.asarray(SUBNORMAL), mask=cp.asarray(SUBNORMAL), backend="cuda")
    assert table["pixels"] == np.count_nonzero(SUBNORMAL)


def test_subnormal_labels_are_not_whole_numbers(cp):
    with pytest.raises(ValueError, match="give whole numbers"):
        tg.region_table(cp.asarray(SUBNORMAL), cp.asarray(abs(SUBNORMAL)), backend="cuda")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_smaller_card_gives_the_same_bits(retune, case):
    expected = on_card(case.spec, case.image, case.mask)
    for kilobytes, threads in (48, 64), (64, 256):
        retune(most_shared_bytes=kilobytes * 1024, most_threads=threads)
        assert_same_bits(on_card(case.spec, case.image, case.mask), expected)


@each_family
def test_work_split_into_short_launches_has_the_same_bits(cp, retune, spec):
    images, mask = noise((3, 2, 35, 300), 0, 4000, np.uint16), holes((35, 300))
    expected = on_card(spec, images, mask)
    retune(pairs_per_launch=16, updates_per_launch=1000)
    assert_same_bits(on_card(spec, images, mask), expected)
    assert_same_bits(on_card(spec, cp.asarray(images), mask).get(), expected)


@pytest.mark.parametrize(("change", "stage"), [({"shared_bytes": 2**20}, "built"), ({"threads": 2048}, "launched")])
def test_a_launch_that_fails_names_the_kernel_and_the_cause(monkeypatch, change, stage):
    from texturegpu.backends.cuda.runtime import CupyDevice

    load = CupyDevice.load
    monkeypatch.setattr(
        CupyDevice, "load", lambda self, code: load(self, code._replace(**change) if "count" in code.name else code)
    )
    with pytest.raises(tg.BackendError, match=f"count_in_histograms could not be {stage}.*CUDA_ERROR_INVALID"):
        on_card(tg.Spec(), noise((20, 20)))


def test_far_corners_past_2_to_the_31_pixels_and_2_to_the_32_results(cp):
    side, patch, spec = 46400, 24, tg.Spec(features=("contrast", "entropy"))
    if cp.cuda.runtime.memGetInfo()[0] < 30e9:
        pytest.skip("needs 30 GB free on the card")
    image = cp.zeros((side, side), np.uint8)
    corners = [(rows, columns) for rows in np.s_[:patch, -patch:] for columns in np.s_[:patch, -patch:]]
    for seed, corner in enumerate(corners):
        image[corner] = cp.asarray(noise((patch, patch), seed=seed))
    maps = on_card(spec, image)
    assert image.size > 2**31
    assert maps.size > 2**32
    for corner in corners:
        inner = (slice(None), *(np.s_[: patch - 3] if span.start is None else np.s_[3 - patch :] for span in corner))
        exact = tg.Plan(spec, "reference")(image[corner].get()).array
        np.testing.assert_allclose(maps[inner].get(), exact[inner], rtol=1e-5, atol=1e-5)
    del maps
    coarse, host = replace(spec, step=16, window=16, value_range="minmax"), image.get()
    from_host = on_card(coarse, host)
    assert_same_bits(from_host, on_card(coarse, image).get())
    last_block = tg.Plan(replace(coarse, value_range=(0, int(host.max()))), "reference")(host[-16:, -16:]).array
    np.testing.assert_allclose(from_host[:, -1:, -1:], last_block, rtol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"quantize": "equal", "border": "reflect"}, {"window": 80, "step": 3}])
def test_host_input_is_tiled_smaller_when_memory_is_short(cp, settings):
    image, spec = noise((1500, 1700), 0, 1, np.float32), tg.Spec(**settings)
    expected = on_card(spec, image)
    pool = cp.get_default_memory_pool()
    for limit in 48 * 2**20, 4 * 2**20:
        gc.collect()
        pool.free_all_blocks()
        pool.set_limit(size=pool.total_bytes() + limit)
        assert_same_bits(on_card(spec, image), expected)


def test_moments_and_batches_of_narrow_planes_also_fit_in_little_memory(cp):
    engine, image, narrow = Engine(tg.Spec(), "cuda"), noise((1500, 1700)), noise((2000, 8, 8), 0, 999, np.uint16)
    moments, maps, pool = moments_of(engine, image), maps_of(engine, narrow).array, cp.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + 3 * 2**20)
    for found, expected in zip(moments_of(engine, image), moments, strict=True):
        assert (found.count, found.max, found.mean) == (expected.count, expected.max, pytest.approx(expected.mean))
    assert_same_bits(maps_of(engine, narrow).array, maps)


def test_where_tiling_cannot_help_the_error_says_how_much_was_needed(cp):
    pool, image = cp.get_default_memory_pool(), cp.zeros((2000, 2000), np.uint8)
    pool.set_limit(size=pool.total_bytes() + 2**20)
    held = []  # what is free within blocks that earlier tests still use
    with suppress(MemoryError):
        while True:
            held.append(cp.empty(2**19, np.uint8))
    del held[-2:]
    with pytest.raises(MemoryError, match=r"need 128\.00 MB on the card"):
        on_card(tg.Spec(), image)
    with pytest.raises(tg.BackendError, match=r"smallest tile needs [\d.,]+ MB on the card"):
        on_card(tg.Spec(window=1024), noise((30, 30)))


def test_500_calls_on_growing_images_leak_nothing(cp):
    from texturegpu.backends.cuda import pinned

    def pinned_bytes():
        return pinned._idle_bytes() + sum(pinned._held.values())

    plan, pool, image = tg.Plan(backend="cuda"), cp.get_default_memory_pool(), noise((1100, 1100))
    plan(image[:8, :8])
    gc.collect()
    used, pinned_before, largest = pool.used_bytes(), pinned_bytes(), 8 * 4 * image.size
    for side in range(100, 1100, 2):
        plan(image[:side, :side])
    assert pool.used_bytes() == used
    assert pool.total_bytes() < used + 16 * largest
    assert pinned_bytes() <= pinned_before + 2 * largest


def test_results_held_past_the_pinned_limit_stay_right(monkeypatch):
    from texturegpu.backends.cuda import pinned

    monkeypatch.setattr(pinned, "MOST_HELD_BYTES", 2**23)
    plan, images = tg.Plan(backend="cuda"), noise((12, 200, 200))
    held = [plan(image)["entropy"] for image in images]  # views alone keep their memory
    assert_same_bits(np.stack(held), plan(images)["entropy"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_child_has_its_own_copy_of_a_result():
    maps = on_card(tg.Spec(), noise((300, 300)))
    expected = maps.copy()
    if (child := os.fork()) == 0:
        same = np.array_equal(maps, expected)
        maps[:] = 0
        os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert_same_bits(maps, expected)


@pytest.mark.parametrize("non_blocking", [False, True])
def test_work_queued_on_the_callers_stream_is_waited_for(cp, non_blocking):
    slow_fill = cp.ElementwiseKernel(
        "uint8 value", "uint8 out", "for (auto start = clock64(); clock64() - start < 200000000;); out = value;"
    )
    plan, source = tg.Plan(backend="cuda"), cp.asarray(noise((64, 64)))
    expected, image = plan(source).array.get(), cp.zeros_like(source)
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=non_blocking):
        slow_fill(source, image)
        maps = plan(image)
    assert_same_bits(maps.array.get(), expected)


def test_calls_from_several_threads(cp):
    shared, images = tg.Plan(backend="cuda"), [noise((200 + seed, 300), seed=seed) for seed in range(48)]
    expected = [shared(image).array for image in images]

    def run(index):
        plan = shared if index % 3 else tg.Plan(backend="cuda")
        with cp.cuda.Stream(non_blocking=True):
            return cp.asnumpy(plan(cp.asarray(images[index]) if index % 2 else images[index]).array)

    with ThreadPoolExecutor(8) as threads:
        for found, wanted in zip(threads.map(run, range(48)), expected, strict=True):
            assert_same_bits(found, wanted)


@pytest.mark.parametrize("settings", [{}, {"levels_per": "image", "value_range": "minmax"}], ids=str)
def test_tables_from_several_threads(cp, settings):
    from texturegpu.backends.cuda.regions import _xlogx_table

    images = [noise((200, 300), seed=seed) * (seed + 1.0) for seed in range(48)]
    labels = np.indices((200, 300)).sum(axis=0) // 50

    def run(index):
        _xlogx_table.cache_clear()  # so that each call is like a first one
        with cp.cuda.Stream(non_blocking=True) if index % 3 else cp.cuda.Stream.null:
            image = cp.asarray(images[index]) if index % 2 else images[index]
            return np.array([*tg.region_table(image, labels, backend="cuda", **settings).values()])

    expected = list(map(run, range(48)))
    with ThreadPoolExecutor(8) as threads:
        np.testing.assert_array_equal(list(threads.map(run, range(48))), expected)


def test_a_table_holds_its_logarithms_though_the_cache_drops_them(cp, monkeypatch):
    from texturegpu.backends.cuda import regions

    image, launch, taken = noise((200, 300)), regions.CudaKernels._launch, []

    def launch_once_freed_memory_is_overwritten(*arguments):
        taken.append(cp.zeros(XLOGX_TABLE_SIZE))
        launch(*arguments)

    cp.get_default_memory_pool().free_all_blocks()
    monkeypatch.setattr(regions, "_xlogx_table", regions._xlogx_table.__wrapped__)
    monkeypatch.setattr(regions.CudaKernels, "_launch", launch_once_freed_memory_is_overwritten)
    found, exact = (tg.region_table(image, features="entropy", backend=name) for name in ("cuda", "reference"))
    np.testing.assert_allclose(found["entropy"], exact["entropy"], 1e-5)


def test_a_volume_that_fills_the_card_has_the_bits_of_its_small_parts(cp):
    volume, plan = noise((400, 12, 300)), tg.Plan(tg.Spec(window=(5, 5, 5)), "cuda")
    whole = plan(cp.asarray(volume))
    assert check_maps(whole, volume, samples=20).passed
    assert_same_bits(plan(volume[:9]).array[:, :7], whole.array[:, :7].get())


def test_device_picks_a_card(cp):
    count, image = cp.cuda.runtime.getDeviceCount(), noise((20, 20))
    for index in range(count):
        plan = tg.Plan(backend="cuda", device=index)
        assert check_maps(plan(image), image).passed
        with cp.cuda.Device(index):
            assert plan(cp.asarray(image)).array.device.id == index
    with pytest.raises(tg.BackendError, match=f"there is no device {count}"):
        tg.Plan(backend="cuda", device=count)


def test_moments_reduced_on_the_card_are_those_of_the_maps():
    engine, image, mask = Engine(tg.Spec(), "cuda"), real("mosaic", 500, 490), holes((500, 490))
    for band, found in zip(maps_of(engine, image, mask).array, moments_of(engine, image, mask), strict=True):
        assert_moments_of(band, found)


@pytest.mark.parametrize("settings", [{}, {"valid_range": (30, 220)}, {"step": 3}])
def test_a_repeated_call_takes_its_own_mask_and_pixels(cp, settings):
    spec = tg.Spec(**settings)
    plan, images = tg.Plan(spec, "cuda"), noise((4, 70, 300))
    for image, mask in zip(images, [holes((70, 300)), ~holes((70, 300)), None, None], strict=True):
        for _ in range(2):
            maps = plan(cp.asarray(image), None if mask is None else cp.asarray(mask))
            assert_same_bits(maps.array.get(), on_card(spec, image, mask))


def test_a_repeated_call_has_the_bits_and_the_warnings_of_the_first(cp):
    plan, images = tg.Plan(backend="cuda"), noise((3, 2, 70, 300))
    results = [plan(cp.asarray(image)) for image in images]
    plan(cp.asarray(images[0]), out=results[0])
    assert_same_bits(cp.stack([each.array for each in results]).get(), plan(images).array)
    images[0, 1] //= 64
    with pytest.warns(tg.TextureWarning, match="plane 1.*one level"):
        plan(cp.asarray(images[0]))
