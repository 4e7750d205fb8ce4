import json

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
