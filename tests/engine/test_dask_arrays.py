"""A Dask array gives lazy maps, with the bits of the whole image."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import texturegpu as tg

da = pytest.importorskip("dask.array")
dask = pytest.importorskip("dask")

RNG = np.random.default_rng(3)
# The ramp gives each chunk a range of its own, which the levels must not follow.
IMAGE = (RNG.random((23, 29)) * 60 + 6 * np.arange(29)).astype(np.float32)
VALID = RNG.random(IMAGE.shape) > 0.2
UNEVEN = ((1, 2, 0, 13, 7), (3, 22, 4))


def assert_same_as_whole(image, chunks, mask=None, lazy_mask=None, **settings):
    lazy = tg.texture_maps(da.from_array(image, chunks), mask=mask if lazy_mask is None else lazy_mask, **settings)
    whole = tg.texture_maps(image, mask=mask, **settings)
    assert isinstance(lazy.array, da.Array)
    assert (lazy.names, lazy.array.shape, lazy.array.dtype) == (whole.names, whole.array.shape, np.float32)
    assert_array_equal(lazy.value_range, whole.value_range)
    assert_array_equal(lazy.array.compute(), whole.array, strict=True)


@pytest.mark.parametrize("step", [1, (2, 5), 25])
@pytest.mark.parametrize("border", ["clip", "reflect", "fill"])
def test_uneven_chunks(fast_backend, border, step):
    assert_same_as_whole(IMAGE, UNEVEN, VALID, border=border, step=step, backend=fast_backend)


@pytest.mark.parametrize("chunks", [1, (2, 3), -1])
def test_chunks_smaller_than_the_window(chunks):
    assert_same_as_whole(IMAGE[:5, :7].astype(np.uint8), chunks, windows=[7, (4, 12)], border="reflect")


@pytest.mark.parametrize(
    "settings", [{}, {"value_range": "p2:p98"}, {"quantize": "equal"}, {"bin_width": 9}, {"value_range": (0, 300)}]
)
def test_levels_are_those_of_each_whole_plane(settings):
    batch = np.stack([IMAGE, np.where(VALID, IMAGE / 2, np.nan), np.full_like(IMAGE, np.nan)])[None]
    assert_same_as_whole(batch, (1, 2, 12, 16), **settings)


@pytest.mark.parametrize(
    "mask", [VALID, VALID[None] * 2.5, np.stack([VALID, ~VALID]), np.ma.masked_array(VALID | 1, ~VALID)]
)
def test_masks_are_broadcast_and_rechunked(mask):
    batch = np.stack([IMAGE, IMAGE[::-1]])
    assert_same_as_whole(batch, (1, 12, 16), mask)
    assert_same_as_whole(batch, (2, 12, 16), mask, da.from_array(mask, 10))


def test_masked_chunks_bring_their_masks():
    assert_same_as_whole(np.ma.masked_greater(np.where(VALID, IMAGE, 1e6), 1e5), UNEVEN)


def test_a_lazy_mask_on_an_image_in_memory():
    lazy_mask = da.from_array(VALID, 10)
    assert_array_equal(tg.texture_maps(IMAGE, mask=lazy_mask).array, tg.texture_maps(IMAGE, mask=VALID).array)


@pytest.mark.parametrize(("value_range", "passes"), [((0, 300), 0), ("minmax", 1)])
def test_only_the_chunks_that_are_needed_are_read(value_range, passes):
    reads = []
    image = da.from_array(IMAGE, (23, 8))
    image = image.map_blocks(lambda block: reads.append(1) or block, meta=image._meta)
    maps = tg.texture_maps(image, value_range=value_range)
    assert "dask" in repr(maps)
    assert len(reads) == 4 * passes
    maps["asm"][:, :8].compute()
    assert len(reads) == 4 * passes + 2  # its own chunk, and the one that holds its halo


def test_different_calls_do_not_share_keys():
    image = da.from_array(IMAGE, 16)
    calls = [{}, {"border": "reflect"}, {"mask": VALID}, {"value_range": "p2:p98"}]
    together = dask.compute(*(tg.texture_maps(image, **call).array for call in calls))
    assert_array_equal(together, [tg.texture_maps(IMAGE, **call).array for call in calls])


def test_an_empty_batch():
    assert tg.texture_maps(da.zeros((0, 9, 9))).array.compute().shape == (0, 8, 9, 9)


def test_save_computes(tmp_path):
    path = tg.texture_maps(da.from_array(IMAGE, 16)).save(tmp_path / "maps.tif")
    assert_array_equal(tg.read_maps(path).array, tg.texture_maps(IMAGE).array)


def test_on_a_cluster_of_processes():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        assert_same_as_whole(IMAGE, 12, VALID, quantize="equal", backend="cpu")


def test_what_is_wrong_is_refused_at_once():
    image = da.from_array(IMAGE, 16)
    for arguments, message in [
        ({"image": da.zeros((10**5, 10**5, 3))}, "to_luma"),
        ({"image": image.astype(complex)}, "image of type complex"),
        ({"image": image[image[:, 0] > 9]}, "compute_chunk_sizes"),
        ({"image": image, "mask": VALID.T}, "mask of shape"),
        ({"image": image, "out": np.empty((8, 23, 29), np.float32)}, "out is not allowed"),
        ({"image": da.stack([image, image * 2]), "features": "difference_histogram", "bin_width": 9}, "bin_width"),
    ]:
        with pytest.raises(ValueError, match=message):
            tg.texture_maps(**arguments)
