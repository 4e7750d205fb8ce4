"""Folders of many files, which go through worker processes and share calls of the back end."""

import signal
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import psutil
import pytest
from command_line import assert_maps_of, call, contents, files_in, finish, noise, save, start, wait_until, y4m
from PIL import Image

import texturegpu as tg
from texturegpu.batch import pool
from texturegpu.batch.tables import MeasureRegions
from texturegpu.batch.workers import LEAST_INPUTS, Workers

resource = pytest.importorskip("resource", reason="workers need a POSIX system")

ALONE, TOGETHER = ("--threads", 1), ("--threads", 2)
KILLER = """
import os, pathlib, signal
from texturegpu.readers import png

decode = png.PngReader._decode
def decode_or_die(self, data):
    if self.path.name == "fatal.png":
        os.kill(os.getpid(), signal.SIGKILL)
    return decode(self, data)
png.PngReader._decode = decode_or_die
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def started(monkeypatch):
    """The workers that this process starts."""
    workers, create = [], pool._Worker
    monkeypatch.setattr(pool, "_Worker", lambda: workers.append(create()) or workers[-1])
    return workers


def pictures(folder, count=LEAST_INPUTS, shape=(12, 17)):
    return [save(folder / f"{number:04}.png", noise(number, shape)) for number in range(count)]


def mixed_folder(folder):
    """Several shapes and depths, each with labels, beside a flat picture, a damaged one and a video."""
    for number in range(48):
        shape = [(12, 17), (20, 9)][number % 3 == 0]
        pixels = noise(number, shape, 900 + 9 * number, np.uint16) if number % 4 == 0 else noise(number, shape)
        save(folder / "in" / f"{number:02}.png", pixels)
        save(folder / "labels" / f"{number:02}.png", noise(100 + number, shape, top=2 + number % 5))
    for name in "flat", "bad", "clip":
        save(folder / "labels" / f"{name}.png", noise(7, top=3))
    save(folder / "in" / "flat.png", noise(0, top=2))
    (folder / "in" / "bad.png").write_bytes((folder / "in" / "01.png").read_bytes()[:-30])
    (folder / "in" / "clip.y4m").write_bytes(y4m([noise(3), noise(4)]))


@pytest.mark.parametrize("where", ["in the workers", "in the parent", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "words",
    [
        "run in --out {}",
        "run in --mask labels --levels-per image --out {}",
        "stats in --mask labels --out {}/t.csv",
        "stats in --bin-width 40 --out {}/t.csv",
        "regions in --out {}/t.csv",
        "regions in --labels labels --features glcm,glszm,gldzm,intensity --levels 16 --out {}/t.csv",
        "regions in --labels labels --value-range minmax --out {}/t.csv",
    ],
)
def test_results_and_messages_do_not_depend_on_which_files_share_a_call(words, where, tmp_path, started, monkeypatch):
    mixed_folder(tmp_path)
    backend = "cuda" if where == "cuda" else "cpu"
    if where == "in the parent":  # as beside a card
        monkeypatch.setattr(Workers, "_may_use_card", True)
    monkeypatch.setattr(pool, "_CHUNK_SECONDS", 100)
    alone = call(*words.format("alone").split(), *ALONE, status=1, backend=backend)
    assert not started
    together = call(*words.format("together").split(), *TOGETHER, status=1, backend=backend)
    assert started
    assert contents(tmp_path / "together") == contents(tmp_path / "alone")
    assert together.splitlines()[-1].startswith(f"{backend}: 51 done, 0 skipped, 1 failed")
    for kind in "error:", "warning:", "note: the inputs":
        assert together.count(kind) == alone.count(kind)
    assert "0 done, 51 skipped" in call(*words.format("together").split(), *TOGETHER, status=1, backend=backend)


def test_a_few_files_start_no_worker(tmp_path, started):
    pictures(tmp_path / "in", LEAST_INPUTS - 1)
    assert tg.batch.run("in", "out", backend="cpu", threads=2).done == LEAST_INPUTS - 1
    assert not started


def test_a_worker_that_dies_fails_only_its_input(tmp_path, monkeypatch):
    images = pictures(tmp_path / "in")
    save(tmp_path / "in" / "fatal.png", images[0])
    (tmp_path / "sitecustomize.py").write_text(KILLER)
    monkeypatch.syspath_prepend(tmp_path)
    said = call("run", "in", "--out", "out", *TOGETHER, status=1)
    assert "in/fatal.png: the process that was working on it died (Killed" in said
    assert files_in(tmp_path / "out") == [f"{number:04}.texture.tif" for number in range(len(images))]
    assert_maps_of(tmp_path / "out" / "0031.texture.tif", images[31])


def test_workers_keep_within_a_low_limit_of_open_files(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    pictures(tmp_path / "in", 200)
    pictures(tmp_path / "masks", 200)
    assert "200 done" in finish(start("run", "in", "--mask=masks", "--out=out", *TOGETHER, preexec_fn=limit))


def test_workers_that_cannot_start_leave_the_work_to_threads(tmp_path, monkeypatch):
    for number in range(LEAST_INPUTS):
        save(tmp_path / "in" / f"{number}.png", noise(number, top=1000 + number, dtype=np.uint16))
    call("regions", "in", "--out", "alone/t.csv", *ALONE)
    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(3)")
    monkeypatch.syspath_prepend(tmp_path)
    call("regions", "in", "--out", "together/t.csv", *TOGETHER)
    assert contents(tmp_path / "together") == contents(tmp_path / "alone")


def test_a_luma_serves_as_the_mask_of_many_files(tmp_path):
    images, drawn = pictures(tmp_path / "in"), noise(99, top=2)
    picture = Image.fromarray(drawn, "P")
    picture.putpalette([255, 0, 0, 0, 0, 255])
    picture.save("mask.png")
    for name, mask in ("read", tg.read_luma("mask.png")), ("made", tg.Luma(drawn)):
        tg.batch.run("in", name, mask=mask, backend="cpu", threads=2)
        assert_maps_of(tmp_path / name / "0005.texture.tif", images[5], mask=drawn > 0)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_run_leaves_no_process_and_goes_on_later(number, status, tmp_path):
    images = pictures(tmp_path / "in", 400, (96, 96))
    words = "run", "in", "--out", "out", *TOGETHER
    command = start(*words)
    wait_until(lambda: any((tmp_path / "out").glob("*.tif")))
    children = psutil.Process(command.pid).children()
    command.send_signal(number)
    finish(command, status)
    assert len(children) > 2
    wait_until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in children), 20)
    stored = files_in(tmp_path / "out")
    assert all(name.endswith(".texture.tif") for name in stored)
    assert f"{400 - len(stored)} done, {len(stored)} skipped" in call(*words)
    assert_maps_of(tmp_path / "out" / stored[-1], images[int(stored[-1][:4])])


def test_a_call_that_is_interrupted_or_refused_leaves_no_process(tmp_path, started):
    class Interrupting(tg.batch.Listener):
        def advance(self, outcome):
            raise KeyboardInterrupt

    pictures(tmp_path / "in", 2 * LEAST_INPUTS)
    with pytest.raises(KeyboardInterrupt):
        tg.batch.run("in", "out", backend="cpu", threads=2, listener=Interrupting())
    with pytest.raises(ValueError, match="xlsx"):
        tg.batch.stats("in", "t.xlsx", backend="cpu", threads=2)
    assert len(started) == 4
    assert all(worker._process.poll() is not None for worker in started)
    assert all(name.endswith(".texture.tif") for name in files_in(tmp_path / "out"))


def test_a_script_needs_no_guard_and_can_call_from_its_own_processes(tmp_path):
    pictures(tmp_path / "in")
    script = """
        import multiprocessing
        import texturegpu as tg

        def measure(name):
            return tg.batch.regions("in", f"{name}.csv", backend="cpu", threads=2).done

        if __name__ == "__main__":
            print("started", measure("main"), flush=True)
            for method in "spawn", "fork":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(method, pool.apply(measure, [method]), flush=True)
        """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    said = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=200)
    assert said.stdout.split() == ["started", "32", "spawn", "32", "fork", "32"], said.stderr
    assert (tmp_path / "fork.csv").read_bytes() == (tmp_path / "spawn.csv").read_bytes()


def test_one_thread_measures_one_frame_at_a_time(tmp_path, monkeypatch):
    measure, threads = MeasureRegions.measure, set()

    def noting_its_thread(*arguments):
        threads.add(threading.get_ident())
        time.sleep(0.05)  # so that any other thread would take the next frame
        return measure(*arguments)

    monkeypatch.setattr(MeasureRegions, "measure", noting_its_thread)
    for seed in range(4):
        save(tmp_path / f"in/{seed}.png", noise(seed))
    assert tg.batch.regions(tmp_path / "in", tmp_path / "t.csv", backend="cpu", threads=1).done == 4
    assert len(threads) == 1
