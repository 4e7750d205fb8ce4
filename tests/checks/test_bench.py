import json

from command_line import call
from typer.testing import CliRunner

from texturegpu.cli.app import app


def test_bench_reports_each_stage_and_checks_its_output(fast_backend):
    command = ["bench", "--backend", fast_backend, "--size", "200", "--repeats", "3"]
    found = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    stages = ["call", "upload", "kernels", "download"] if fast_backend == "cuda" else ["call"]
    assert list(found["seconds"]) == stages
    assert all(each["least"] <= each["median"] <= each["most"] for each in found["seconds"].values())
    assert (found["backend"], found["pixels"], found["output_correct"]) == (fast_backend, 200 * 200, True)
    assert "first call" in CliRunner().invoke(app, command).stdout


def test_a_configs_preprocessing_does_not_fail_the_check(tmp_path):
    (tmp_path / "a.toml").write_text("nodata = 100\nvalid_range = [10, 200]")
    assert "wrong" not in call("bench", "--size", 64, "--repeats", 1, "--config", tmp_path / "a.toml")
