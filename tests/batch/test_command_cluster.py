"""`--scheduler`, against a real Dask scheduler and worker processes on loopback."""

import os
import subprocess
import sys

import pytest
from command_line import call, contents, files_in, finish, noise, save, start, wait_until, y4m

distributed = pytest.importorskip("distributed", reason="needs the dask extra")


@pytest.fixture(scope="module")
def scheduler():
    settings = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **settings) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def workers(scheduler, tmp_path_factory):
    """Two processes that nothing restarts, in a working folder that is not the command's."""
    folder = tmp_path_factory.mktemp("workers")
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
    flags = (
        "--host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard --dashboard-address 127.0.0.1:0 --local-directory ."
    )
    processes = [subprocess.Popen([*command, *flags.split()], cwd=folder, stderr=subprocess.DEVNULL) for _ in range(2)]
    try:
        wait_until(lambda: len(scheduler.scheduler.workers) == 2)
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_does_what_one_machine_does(scheduler, workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a.png", "a.bmp", "sub/b.png"]):
        save(tmp_path / "in" / name, noise(seed, top=200))
    save(tmp_path / "mask.png", noise(9, top=5))
    (tmp_path / "in" / "clip.y4m").write_bytes(y4m([noise(3), noise(4)]))
    (tmp_path / "in" / "bad.png").touch()
    flags = "in", "--mask", "mask.png", "--value-range", "batch"
    remote = "--scheduler", scheduler.scheduler_address
    for folder, where in ("local", ()), ("remote", remote):
        said = call("run", *flags, *where, "--out", folder, status=1)
        assert "bad.png: the file is empty" in said
        assert "cpu: 5 done, 0 skipped, 1 failed" in said
        call("stats", *flags, *where, "--out", f"{folder}/stats.csv", status=1)
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")
    assert "0 done, 5 skipped, 1 failed" in call("run", *flags, *remote, "--out", "remote", status=1)


def test_equal_levels_of_a_batch(scheduler, workers, tmp_path):
    for seed in range(3):
        save(tmp_path / "in" / f"{seed}.png", noise(seed, top=50 + 100 * seed))
    flags = "run", tmp_path / "in", "--quantize", "equal", "--value-range", "batch", "--out"
    call(*flags, tmp_path / "local")
    call(*flags, tmp_path / "remote", "--scheduler", scheduler.scheduler_address)
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")


def test_a_worker_dies_midway(scheduler, workers, tmp_path):
    for seed in range(40):
        save(tmp_path / "in" / f"{seed}.png", noise(seed, (200, 200)))
    call("run", tmp_path / "in", "--out", tmp_path / "local")
    out = tmp_path / "remote"
    process = start("run", tmp_path / "in", "--out", out, "--scheduler", scheduler.scheduler_address)
    wait_until(lambda: len(list(out.glob("*.tif"))) >= 4)
    workers[0].kill()
    assert len(files_in(out)) < 40
    assert " 0 failed" in finish(process)
    assert len(scheduler.scheduler.workers) == 1
    assert contents(out) == contents(tmp_path / "local")


def test_wrong_address(tmp_path):
    save(tmp_path / "a.png", noise(1))
    said = call("run", tmp_path, "--out", tmp_path / "out", "--scheduler", "nonsense://", status=2)
    assert "no Dask scheduler answers at nonsense://" in said


def test_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    save(tmp_path / "a.png", noise(1))
    assert "[dask]" in call("run", tmp_path, "--out", tmp_path / "out", "--scheduler", os.devnull, status=2)
