"""What a Spec accepts and refuses, and the bands that it gives."""

import json
import pickle

import numpy as np
import pytest
from cases import CASES, MOST_OFFSETS

from texturegpu import TextureWarning
from texturegpu.spec import Spec
from texturegpu.spec.bands import band_names


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": ["contrst"]}, "features='contrst'.*did you mean 'contrast'"),
        ({"features": []}, r"features=\[\]"),
        ({"features": [3]}, r"features=\[3\]"),
        ({"window": 1}, "window=1 .*2 to 1024"),
        ({"window": 1025}, "window=1025 .*2 to 1024"),
        ({"window": 100001}, "window=100001 .*2 to 1024"),
        ({"window": (5, 0)}, r"window=\(5, 0\)"),
        ({"window": (5, 5, 5, 5)}, r"window=\(5, 5, 5, 5\)"),
        ({"window": 7.5}, r"window=7\.5"),
        ({"window": "7"}, "window='7'"),
        ({"window": float("nan")}, "window=nan"),
        ({"windows": []}, r"windows=\[\]"),
        ({"windows": [5, 2000]}, "windows=2000 .*2 to 1024"),
        ({"levels": 1}, "levels=1 .*2 to 65536"),
        ({"levels": 65537}, "levels=65537 .*2 to 65536"),
        ({"levels": 10**6}, "levels=1000000 .*2 to 65536"),
        ({"levels": 10**5000}, "levels=.*2 to 65536"),
        ({"levels": 257, "features": "difference_histogram"}, "levels=257 .*256"),
        ({"value_range": (5, 1)}, r"value_range=\(5, 1\)"),
        ({"value_range": (0, np.inf)}, r"value_range=\(0, inf\)"),
        ({"value_range": 255}, "value_range=255"),
        ({"value_range": "p98:p2"}, "value_range='p98:p2'"),
        ({"value_range": "p2:p101"}, "value_range='p2:p101'"),
        ({"value_range": "batch"}, "value_range='batch'.*minmax"),
        ({"quantize": "log"}, "quantize='log'.*linear, equal"),
        ({"bin_width": 0}, "bin_width=0 .*above 0"),
        ({"bin_width": np.inf}, "bin_width=inf"),
        ({"bin_width": 2, "quantize": "equal"}, "bin_width=2.*equal"),
        ({"distances": [0]}, r"distances=\[0\]"),
        ({"distances": [7]}, r"distances=\(7,\).*fits no pair"),
        ({"distances": [4], "windows": [9, 4]}, r"distances=\(4,\).*fits no pair"),
        ({"distances": range(1, 66), "window": 99}, "distances=.*256"),
        ({"distances": [3], "angles": [0], "window": (3, 9), "features": "orientation"}, "distances=.*fits no pair"),
        ({"angles": [30]}, r"angles=\[30\].*multiples of 45"),
        ({"angles": [np.pi / 4]}, r"angles=\[0\.78.*degrees"),
        ({"angles": []}, r"angles=\[\]"),
        ({"offsets": [(0, 0)]}, r"offsets=\[\(0, 0\)\]"),
        ({"offsets": []}, r"offsets=\[\]"),
        ({"offsets": [(0, 1.5)]}, r"offsets=\[\(0, 1\.5\)\]"),
        ({"offsets": [(-5, 0)], "window": (5, 9)}, r"offsets=.*\(-5, 0\) fits no pair"),
        ({"offsets": [*MOST_OFFSETS, (9, 9)], "window": 10}, "offsets=.*256"),
        ({"symmetric": "no"}, "symmetric='no'.*true or false"),
        ({"combine": "sum"}, "combine='sum'.*mean, max, min, range, merged, none"),
        ({"border": "wrap"}, "border='wrap'.*clip, reflect, fill"),
        ({"fill_value": 1e39}, r"fill_value=1e\+39.*float32"),
        ({"step": 0}, "step=0"),
        ({"step": True}, "step=True"),
        ({"convention": "matlab"}, "convention='matlab'.*skimage, ibsi"),
        ({"windw": 5}, "windw=5.*did you mean 'window'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_argument_the_value_and_what_is_allowed(settings, message):
    with pytest.raises(ValueError, match=message):
        Spec.from_dict(settings)


def test_the_limits_themselves_are_allowed():
    spec = Spec(window=(2, 1024), levels=65536, offsets=[(1, -1023)] * 256)
    assert (spec.window, spec.levels, len(spec.all_offsets)) == ((2, 1024), 65536, 256)


def test_all_is_the_28_and_none_of_those_asked_for_by_name():
    features = Spec(features="ALL").features
    assert len(set(features)) == 28
    assert not {"difference_histogram", "orientation", "anisotropy"} & set(features)


def test_offsets_are_every_angle_at_each_distance():
    expected = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, 3), (-3, 3), (-3, 0), (-3, -3))
    assert Spec(distances=(1, 3)).all_offsets == expected
    assert Spec(angles=(180, 225, 270, 315, -45, 360)).all_offsets == ((0, -1), (1, -1), (1, 0), (1, 1), (1, 1), (0, 1))


def test_other_spellings_give_an_equal_spec():
    plain = Spec(features=["asm", "mean"], window=(5, 5), offsets=[(0, 1)], combine="max")
    other = Spec(features="ASM, Mean,asm", window=np.int64(5), offsets=np.array([[0, 1]]), combine="Max")
    assert plain == other
    assert hash(plain) == hash(other)
    assert plain != Spec(features=["mean", "asm"], window=5, offsets=[(0, 1)], combine="max")


def test_a_spec_cannot_be_changed():
    with pytest.raises(AttributeError):
        Spec().levels = 8


def test_every_spec_of_the_table_survives_json_pickle_and_repr():
    for spec in {case.spec for case in CASES}:
        assert Spec.from_dict(json.loads(json.dumps(spec.to_dict(), allow_nan=False))) == spec
        assert pickle.loads(pickle.dumps(spec)) == spec
        assert eval(repr(spec)) == spec


def test_bands_go_by_feature_then_window_then_offset():
    spec = Spec(features=["mean", "orientation"], windows=[3, (5, 9)], angles=[0, 135], combine="none")
    assert band_names(spec, 32) == (
        "mean_w3_dy0_dx1",
        "mean_w3_dy-1_dx-1",
        "mean_w5x9_dy0_dx1",
        "mean_w5x9_dy-1_dx-1",
        "orientation_w3",
        "orientation_w5x9",
    )


def test_band_names_are_distinct():
    for spec in {case.spec for case in CASES}:
        names = band_names(spec, spec.levels)
        assert len(set(names)) == len(names)


def test_a_set_of_features_has_one_order():
    assert Spec(features={"mean", "contrast", "asm"}).features == ("asm", "contrast", "mean")


def test_more_bands_than_the_limit_are_refused():
    with pytest.raises(ValueError, match="over 131072 bands"):
        Spec(features="difference_histogram", levels=256, windows=range(40, 60), distances=range(1, 9), combine="none")


@pytest.mark.parametrize(
    ("idle", "cause"),
    [
        ({"window": 7}, {"windows": [5]}),
        ({"angles": [0]}, {"offsets": [(0, 1)]}),
        ({"distances": [2]}, {"offsets": [(0, 1)]}),
        ({"levels": 32}, {"bin_width": 2}),
        ({"value_range": "p2:p98"}, {"quantize": "equal"}),
        ({"fill_value": 0}, {"border": "clip"}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_setting_with_no_effect_is_warned_of_but_not_when_it_is_read_back(idle, cause):
    with pytest.warns(TextureWarning, match=f"{next(iter(idle))} has no effect beside {next(iter(cause))}") as caught:
        spec = Spec(**idle, **cause)
    assert caught[0].filename == __file__
    assert Spec.from_dict(spec.to_dict()) == pickle.loads(pickle.dumps(spec)) == spec


def test_the_order_of_nodata_values_does_not_matter():
    assert Spec(nodata=[255, "nan", 0]) == Spec(nodata=[0, 255, "nan"])
    assert Spec(nodata=[255, 0, 0]).nodata == (0, 255)
