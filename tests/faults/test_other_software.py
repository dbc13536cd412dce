"""What we assume of TensorBoard, JAX's service for several hosts, fonts and the names of files."""

import logging
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image
from reference_data import ROOT
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c
from tiny_runs import CONFIG, TINY

from scl_jax.analysis.plots import plot_accuracy, plot_curves
from scl_jax.files.figures import save_figure
from scl_jax.storage.metrics import MetricsLog, read_rows

# TensorBoard


class Watcher:
    """Reads as TensorBoard does: it holds a file open, and goes on only to later names."""

    def __init__(self, folder):
        self.folder, self.name, self.file, self.unread = folder, "", None, b""
        self.points, self.has_started = [], False

    def curve(self, tag="train/loss"):
        self._read()
        for path in sorted(self.folder.glob("*tfevents*")):
            if path.name > self.name:
                self.name, self.unread = path.name, b""
                self.file = os.open(path, os.O_RDONLY)
                self._read()
        return [(step, value) for name, step, value in self.points if name == tag]

    def _read(self):
        self.unread += os.read(self.file, 1 << 24) if self.file else b""
        while len(self.unread) >= 12:
            end = 12 + struct.unpack_from("<Q", self.unread)[0]
            message = self.unread[12:end]
            if self.unread[end : end + 4] != struct.pack("<I", masked_crc32c(message)):
                return
            event, self.unread = Event.FromString(message), self.unread[end + 4 :]
            if event.session_log.status == SessionLog.START:
                if self.has_started:
                    self.points = [point for point in self.points if point[1] < event.step]
                self.has_started = True
            self.points += [(x.tag, event.step, x.simple_value) for x in event.summary.value]


def log(folder, start, steps, loss):
    metrics = MetricsLog(folder, start)
    for step in steps:
        metrics.write({"step": step, "seconds": step, "train/loss": loss})
    metrics.close()


def test_watched_curves_go_on_and_show_no_step_twice(tmp_path):
    log(tmp_path, 0, [1, 2, 3, 4], 1.0)
    watcher = Watcher(tmp_path)
    assert len(watcher.curve()) == 4
    log(tmp_path, 2, [3, 4, 5], 2.0)  # The last checkpoint was of step 2.
    expected = [(1, 1.0), (2, 1.0), (3, 2.0), (4, 2.0), (5, 2.0)]
    assert watcher.curve() == Watcher(tmp_path).curve() == expected


def test_watched_curves_go_on_in_a_folder_of_the_release(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/v1/run", tmp_path / "run")
    watcher = Watcher(folder)
    (first,) = watcher.curve()
    log(folder, 2, [3], 1.0)
    assert watcher.curve() == Watcher(folder).curve() == [first, (3, 1.0)]


def test_curves_match_the_rows_after_any_crashes_and_cuts(tmp_path):
    random, watcher, reached = np.random.default_rng(0), Watcher(tmp_path), 0
    for attempt in range(40):
        start = int(random.integers(max(reached - 3, 0), reached + 1))
        reached = start + int(random.integers(1, 5))
        log(tmp_path, start, range(start + 1, reached + 1), float(attempt))
        expected = [(row["step"], row["train/loss"]) for row in read_rows(tmp_path)]
        assert Watcher(tmp_path).curve() == expected
        if random.random() < 0.3:
            newest = max(tmp_path.glob("*tfevents*"))
            data = newest.read_bytes()
            zeros = bytes(int(random.choice([0, 64])))
            newest.write_bytes(data[: -random.integers(1, 90)] + zeros)
        else:
            assert watcher.curve() == expected


# Several hosts

SLOW_START = f"""
import os, pathlib, runpy, time
import scl_jax.training.splits

def build_slowly(data):
    pathlib.Path(f"{{os.getpid()}}.ready").touch()
    while pathlib.Path("wait").exists():
        time.sleep(0.05)
    pathlib.Path(f"{{os.getpid()}}.survived").touch()
    os._exit(0)

scl_jax.training.splits.build_dataset = build_slowly
get_config = runpy.run_path({TINY!r})["get_config"]
"""


@pytest.mark.slow
def test_sigterm_ends_several_hosts_while_they_prepare_the_data(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_START)
    (tmp_path / "wait").touch()
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        coordinator = f"--config.machine.coordinator=127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "scl_jax.main", "--config=slow.py", coordinator]
    command += ["--config.machine.processes=2", "--config.machine.process_id"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    hosts = [subprocess.Popen([*command, k], cwd=tmp_path, env=environment) for k in "01"]
    try:
        while len(list(tmp_path.glob("*.ready"))) < 2:
            assert all(host.poll() is None for host in hosts)
            time.sleep(0.05)
        for host in reversed(hosts):
            host.terminate()
        (tmp_path / "wait").unlink()
        assert [host.wait() for host in hosts] == [-signal.SIGTERM] * 2
    finally:
        for host in hosts:
            host.kill()


# Names that promise a format


@pytest.mark.parametrize(
    ("command", "flag", "name", "cure"),
    [
        ("export", "--out", "m.onnx", "End its name in .safetensors"),
        ("export", "--out", "m.PTH", "End its name in .safetensors"),
        ("eval", "--predictions", "x.xlsx", "End its name in .csv"),
        ("eval", "--predictions", "x.json", "End its name in .csv"),
        ("eval", "--predictions", "x.csv.gz", "End its name in .csv"),
        ("analyze", "--out", "report.html", "Name a folder"),
        ("inspect", "--out", "x.pdf", "Name an .html file"),
    ],
)
def test_a_name_that_promises_another_format_is_refused(
    command, flag, name, cure, finished, tmp_path, refused
):
    model = [] if command == "inspect" else [f"--model={finished}"]
    assert cure in refused(command, CONFIG, *model, f"{flag}={tmp_path / name}")
    assert not list(tmp_path.iterdir())


def test_a_name_that_promises_nothing_is_taken(finished, tmp_path, run):
    run("export", f"--model={finished}", f"--out={tmp_path}/rate-0.5.v2")
    (tmp_path / "made.pdf").mkdir()
    assert run("inspect", CONFIG, f"--out={tmp_path}/made.pdf")["path"].endswith("index.html")


@pytest.mark.parametrize("name", ["x.txt", "x.pgf"])
def test_a_plot_must_have_the_extension_of_a_picture(name, finished, tmp_path, refused):
    assert "--plot extension" in refused("compare", finished, f"--plot={tmp_path / name}")


# Fonts

NAME = "模型"


@pytest.fixture
def system_fonts(monkeypatch):
    """The system's fonts are those in this list, which is empty at first."""
    fonts = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: fonts)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    return fonts


def font_of_blocks(path):
    """Writes a font that has only the characters of `NAME`, each as a solid block."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in (0, 900), (1000, 900), (1000, 0):
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "block"])
    builder.setupCharacterMap({ord(x): "block" for x in NAME})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "block": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "block": (1000, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": "Blocks", "styleName": "Regular", "psName": "Blocks"})
    builder.setupOS2(usWeightClass=500)
    builder.setupPost()
    builder.save(path)
    return str(path)


def figure_with(place, name):
    if place == "legend":
        return plot_curves({name: [{"step": 1, "val/accuracy": 0.5}], "b": []})
    score = {"accuracy": 0.5, "count": 10}
    return plot_accuracy(score | {"by_layout": {name: score}})


def drawn(figure, path):
    """Returns the pixels and the logged messages. A raw warning is an error."""
    messages, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    loggers = [logging.getLogger(name) for name in ("matplotlib", "scl_jax.files")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            save_figure(figure, path.with_suffix(".pdf"))
            save_figure(figure, path)
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
    return np.array(Image.open(path).convert("L")), messages


@pytest.mark.parametrize("place", ["legend", "axis"])
def test_chinese_names_are_drawn_in_a_font_of_the_system(place, system_fonts, tmp_path):
    (tmp_path / "damaged.ttf").write_text("Not a font.")
    system_fonts += [str(tmp_path / "damaged.ttf"), font_of_blocks(tmp_path / "blocks.ttf")]
    pixels, messages = drawn(figure_with(place, NAME), tmp_path / "a.png")
    assert not messages
    assert (np.lib.stride_tricks.sliding_window_view(pixels, (8, 20)).max((2, 3)) < 64).any()
    assert b"Blocks" in (tmp_path / "a.pdf").read_bytes()


@pytest.mark.parametrize("place", ["legend", "axis"])
def test_without_a_font_they_are_spelled_out_with_one_message(place, system_fonts, tmp_path):
    pixels, (message,) = drawn(figure_with(place, NAME), tmp_path / "a.png")
    assert "Install a font" in message
    spelled, _ = drawn(figure_with(place, r"\u6a21\u578b"), tmp_path / "b.png")
    np.testing.assert_array_equal(pixels, spelled)
