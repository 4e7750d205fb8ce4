"""Region tables on each fast back end, against the reference and against what must hold between rows."""

import os
import threading
import weakref
from functools import partial

import numpy as np
import pytest
from cases import OF_LEVELS, holes, noise, real
from engines import table_of
from skimage import measure
from table_cases import FAMILIES, TABLE_CASES, TableCase, as_for_many_regions, shapes
from tiers import tiered

import texturegpu as tg
from texturegpu.backends.cpu import regions as cpu_regions
from texturegpu.engine import Engine
from texturegpu.spec.axes import for_image


@pytest.mark.parametrize("case", TABLE_CASES, ids=lambda case: case.name)
def test_agrees_with_the_reference(fast_backend, case):
    case.check(case.table(fast_backend))


@tiered("case", TABLE_CASES, usually="masked|3d-mean")
def test_the_card_s_kernels_agree_with_the_reference_on_the_cpu(shim, case):
    case.check(shim.run(case.spec, (case.image, case.labels), case.mask, method="table").result)


@pytest.mark.parametrize("case", TABLE_CASES, ids=lambda case: case.name)
def test_threads_and_their_shares_change_no_bit(monkeypatch, case):
    def table(threads):
        return table_of(Engine(case.spec, "cpu", threads=threads), case.image, case.labels, case.mask, print)

    expected = table(1)
    for least_share, most_listed, most_cells, threads in (8, 2**22, 2**18, 3), (50, 300, 2**18, 8), (999, 2**22, 64, 2):
        monkeypatch.setattr(cpu_regions, "_ITEMS_IN_A_CELL", 0)
        monkeypatch.setattr(cpu_regions, "_MOST_CELLS", most_cells)
        monkeypatch.setattr(cpu_regions, "_LEAST_SHARE", least_share)
        monkeypatch.setattr(cpu_regions, "_LEAST_SIDE_BY_SIDE", least_share)
        monkeypatch.setattr(cpu_regions, "_MOST_LISTED", most_listed)
        np.testing.assert_equal(table(threads), expected)


@pytest.mark.parametrize("levels", [2, 32])
def test_zones_that_span_the_threads_shares_are_scikit_image_s(fast_backend, levels):
    volume = noise((60, 70, 80), 0, levels)
    sizes = np.bincount(measure.label(volume + 1).ravel())[1:]
    spec = tg.Spec(window=None, features="glszm", levels=levels, value_range=(0, levels))
    engine = Engine(for_image(spec, 3), fast_backend, threads=8)
    for _ in range(3):
        table = table_of(engine, volume, volume >= 0, None, print)
        np.testing.assert_allclose(table["glszm_percentage"], len(sizes) / volume.size, 1e-12)
        np.testing.assert_allclose(table["glszm_large_zone_emphasis"], np.mean(sizes**2), 1e-12)


@pytest.mark.gpu
@pytest.mark.parametrize("case", TABLE_CASES, ids=lambda case: case.name)
def test_the_card_s_ways_for_many_regions_change_no_bit(monkeypatch, case):
    expected = case.table("cuda")
    as_for_many_regions(monkeypatch.setattr)
    np.testing.assert_equal(case.table("cuda"), expected)


@tiered("case", TABLE_CASES, usually="thin")
def test_the_card_s_ways_for_many_regions_change_no_bit_on_the_cpu(shim, case):
    run = partial(shim.run, case.spec, (case.image, case.labels), case.mask, method="table")
    expected = run().result
    try:
        np.testing.assert_equal(run(set_up=as_for_many_regions).result, expected)
    finally:
        shim.close()  # since its worker keeps the changes


def test_rows_keep_their_bits_among_more_regions_and_levels_than_32_bits_can_number(fast_backend):
    image, labels = noise((300, 360), 0, 4, np.uint16) * 21845, np.arange(18000).reshape(150, 120) + 1
    labels = np.kron(labels, np.ones((2, 3), int))
    settings = {"features": FAMILIES, "levels": 65536, "value_range": (0, 65536), "backend": fast_backend}
    together = tg.region_table(image, labels, **settings)
    last = tg.region_table(image[-4:], labels[-4:], **settings)
    np.testing.assert_equal(last, {name: column[-240:] for name, column in together.items()})


@pytest.mark.parametrize("dtype", [">u2", "f2", "i1", "u8", "?"])
def test_the_type_and_order_of_the_arrays_change_no_bit(fast_backend, dtype):
    image = noise((4, 34, 47), 0, 2).astype(dtype)
    labels = np.pad(np.stack([shapes(30, 41) % 100] * 2), [(1, 1), (3, 1), (2, 4)])
    settings = {"features": FAMILIES, "value_range": (0, 2), "backend": fast_backend}
    expected = tg.region_table(image.astype(np.uint8), labels, **settings)
    np.testing.assert_equal(tg.region_table(image, labels.astype(">i2"), **settings), expected)
    np.testing.assert_equal(tg.region_table(*map(np.asfortranarray, (image, labels)), **settings), expected)


@pytest.mark.exhaustive
def test_the_card_s_kernels_take_large_and_small_regions_together_on_the_cpu(shim):
    labels = np.full((23, 23, 23), 2)
    labels[0], labels[-1, :2, :3] = 1, 3
    settings = {"features": ("entropy", "imc1", "glrlm"), "combine": "merged"}
    case = TableCase("mixed", noise(labels.shape), labels, settings)
    case.check(shim.run(case.spec, (case.image, labels), method="table").result)


def test_an_error_on_any_thread_reaches_the_caller():
    def work(part):
        if part == 5:
            raise MemoryError

    kernels = cpu_regions.CpuKernels(4)
    with pytest.raises(MemoryError):
        kernels._map(lambda _: kernels._map(work, range(8)), range(3))


def test_a_helper_that_comes_late_keeps_no_array_alive():
    release = threading.Event()
    cpu_regions._helpers(1, os.getpid()).submit(release.wait)
    scratch = np.zeros(8)
    alive = weakref.ref(scratch)
    cpu_regions.CpuKernels(2)._map(np.asarray, [scratch, scratch])
    del scratch
    is_kept = alive() is not None
    release.set()
    assert not is_kept


def test_settings_that_come_again_are_still_checked_and_warned_of():
    image = noise((4, 5))
    for _ in range(2):
        with pytest.warns(tg.TextureWarning, match="window has no effect"):
            tg.region_table(image, image >= 0, window=3, distances=1, backend="reference")
    with pytest.raises(ValueError, match="distances"):
        tg.region_table(image, image >= 0, window=3, distances=True, backend="reference")


@pytest.mark.parametrize(
    "settings",
    [
        {"bin_width": 3},
        {"quantize": "equal"},
        {"levels_per": "region"},
        {"levels_per": "image", "value_range": "minmax"},
    ],
)
def test_a_row_keeps_its_bits_among_other_labels(fast_backend, settings):
    image, labels = noise((30, 41), 0, 900, np.float64) * np.linspace(0.01, 1, 41), shapes(30, 41)
    together = tg.region_table(image, labels, features=FAMILIES, backend=fast_backend, **settings)
    for row in 0, 3, -1:
        only = labels == together["label"][row]
        alone = tg.region_table(image, only, features=FAMILIES, backend=fast_backend, **settings)
        np.testing.assert_equal(
            {name: alone[name][0] for name in alone}, {k: v[row] for k, v in together.items()} | {"label": 1}
        )


@pytest.mark.parametrize("window", [(5, 6), (3, 3, 4)])
def test_a_cell_of_a_map_is_the_row_of_its_window(backend, window):
    image = real("brick", 60, 12).reshape((5, -1, 12)[-len(window) :])
    settings = {"features": ("glcm", "glrlm", *OF_LEVELS), "mask": holes(image.shape), "levels": 32, "backend": backend}
    maps = tg.texture_maps(image, window=window, step=window, **settings)
    cells = maps.array.shape[1:]
    labels = np.kron(np.arange(np.prod(cells)).reshape(cells) + 1, np.ones(window, int))
    table = tg.region_table(image, np.pad(labels, [(0, n) for n in np.subtract(image.shape, labels.shape)]), **settings)
    for name in maps.names:
        power = 2 if name == "imc2" else 1
        np.testing.assert_allclose(maps[name].ravel() ** power, table[name] ** power, 1e-5, 1e-5, err_msg=name)


@pytest.mark.gpu
def test_arrays_on_the_card_give_the_bits_of_those_on_the_host_every_time():
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    image, labels = real("brick", 300, 410), np.kron(shapes(30, 41), np.ones((10, 10), int))
    expected = tg.region_table(image, labels, features=FAMILIES, backend="cuda")
    for move in (lambda array: cupy.asarray(array.T).T), (lambda array: torch.as_tensor(array).cuda()):
        for _ in range(5):
            np.testing.assert_equal(tg.region_table(move(image), move(labels), features=FAMILIES), expected)
    for name, column in tg.region_table(image, labels, features=FAMILIES, backend="cpu").items():
        np.testing.assert_allclose(expected[name], column, 1e-9, 1e-9, err_msg=name)


def test_a_small_region_and_a_large_one_keep_their_bits_beside_each_other(fast_backend):
    image, labels = np.tile(real("gravel", 100, 190), (2, 1)), np.ones((200, 190), int)
    labels[:9, :9] = 2
    settings = {"features": ("entropy", "imc2", "homogeneity"), "combine": "merged", "backend": fast_backend}
    together = tg.region_table(image, labels, **settings)
    for label in 1, 2:
        alone = tg.region_table(image, labels * (labels == label), **settings)
        assert all(alone[name].item() == column[label - 1] for name, column in together.items())


@pytest.mark.parametrize(("side", "combine"), [(181, "mean"), (183, "mean"), (150, "merged")])
def test_counts_on_both_sides_of_the_last_tabulated_logarithm(fast_backend, side, combine):
    image = np.zeros((side, side), np.uint8)
    image[5:9, 5:9] = 255
    case = TableCase("nearly-flat", image, image >= 0, {"features": "glcm", "combine": combine})
    case.check(case.table(fast_backend))


def test_orientation_steps_as_far_as_its_distance_beside_shorter_offsets(fast_backend):
    settings = {"features": ("directional", "contrast"), "offsets": [(0, 1)], "distances": 3}
    case = TableCase("far", real("gravel", 30, 41), shapes(30, 41), settings)
    case.check(case.table(fast_backend))


def test_an_offset_longer_than_a_region_has_no_pair_in_it(backend):
    volume = noise((3, 4, 5))
    table = tg.region_table(volume, volume >= 0, features=("contrast", "orientation"), distances=6, backend=backend)
    assert np.isnan([table["contrast"], table["orientation"]]).all()
