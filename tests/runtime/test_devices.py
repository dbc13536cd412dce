"""Several devices and processes train as one device does."""

import json
import os
import platform
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest
from reference_data import ROOT
from tiny_runs import CONFIG, rows, train

import scl_jax
from scl_jax.runtime import devices, machine


def start(folder, *flags, devices=1):
    command = [sys.executable, "-m", "scl_jax.main", CONFIG, f"--workdir={folder}", "--json"]
    return subprocess.Popen(
        [*command, *(f"--config.{flag}" for flag in flags)],
        cwd=ROOT,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
    )


def finish(process):
    try:
        printed, _ = process.communicate()
    finally:
        process.kill()
    assert process.returncode == 0
    return json.loads(printed)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return folder, train(folder)


def assert_same_run(folder, results, alone):
    for found, expected in zip(rows(folder), rows(alone[0]), strict=True):
        assert found == pytest.approx(expected, rel=1e-4)
    assert results["test"]["by_layout"] == alone[1]["test"]["by_layout"]


@pytest.mark.slow
@pytest.mark.parametrize("parallel", ["jit", "pmap"])
def test_four_devices_resume_one_devices_checkpoint_and_agree(parallel, alone, tmp_path):
    folder = shutil.copytree(alone[0], tmp_path / "run")
    (folder / "results.json").unlink()
    shutil.rmtree(folder / "checkpoints/12")
    results = finish(start(folder, f"machine.parallel={parallel}", devices=4))
    assert (results["devices"], results["resumed_from_step"]) == (4, 8)
    assert_same_run(folder, results, alone)


@pytest.mark.slow
def test_two_processes_on_loopback_agree(alone, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        flags = [f"machine.coordinator=127.0.0.1:{free.getsockname()[1]}", "machine.processes=2"]
    flags.append("data.placement=stream")
    processes = [
        start(tmp_path, *flags, f"machine.process_id={k}", f"machine.local_process_id={k}")
        for k in (0, 1)
    ]
    try:
        results = [finish(process) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert results[0]["devices"] == 2
    assert_same_run(tmp_path, results[1], alone)
    assert train(tmp_path, train__steps=14)["resumed_from_step"] == 12


@pytest.fixture
def connect(monkeypatch):
    """Returns a function that gives the options with which a task would join the others."""

    def connect(visible, local_process_id):
        options = {}
        monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **x: options.update(x))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        machine = scl_jax.default_config().machine
        machine.update(coordinator="127.0.0.1:1", processes=8, process_id=6)
        machine.local_process_id = local_process_id
        devices.connect(machine)
        return options

    return connect


@pytest.mark.parametrize(
    ("visible", "local_process_id", "cards"),
    [
        (None, 2, [2]),
        ("4,5,6,7", 2, [2]),
        ("4,5,6,7", 0, [0]),
        ("2", 2, [0]),
        ("GPU-8f3c", 2, [0]),
        ("0,1,2,3", None, None),
    ],
)
def test_a_task_takes_its_own_card_whichever_it_sees(visible, local_process_id, cards, connect):
    options = connect(visible, local_process_id)
    assert options["local_device_ids"] == cards
    assert options["cluster_detection_method"] == "deactivate"


def test_a_task_with_no_card_or_no_coordinator_is_refused(connect, tmp_path, refused):
    with pytest.raises(scl_jax.UserError, match="only 2 cards"):
        connect("0,1", 2)
    flag = "--config.machine.local_process_id=0"
    assert "coordinator" in refused(CONFIG, f"--workdir={tmp_path}", flag)


def test_devices_are_in_the_order_of_their_processes_rows(monkeypatch):
    cards = [SimpleNamespace(process_index=index) for index in (0, 2, 1, 3)]
    monkeypatch.setattr(jax, "devices", lambda: cards)
    for name in ("Mesh", "NamedSharding"):
        monkeypatch.setattr(devices, name, lambda *_: None)
    assert [card.process_index for card in devices.Devices().all] == [0, 1, 2, 3]


@pytest.mark.parametrize(("given", "expected"), [(None, "false"), ("true", "true")])
def test_jax_takes_a_cards_memory_as_it_needs_it_unless_told_otherwise(given, expected):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    environment = {key: x for key, x in (os.environ | {name: given}).items() if x is not None}
    command = [sys.executable, "-c", f"import os, scl_jax; print(os.environ['{name}'])"]
    assert subprocess.check_output(command, env=environment, text=True).strip() == expected


def test_the_c_kernels_are_refused_on_a_gpu():
    with pytest.raises(scl_jax.UserError, match="only on a CPU"):
        machine.choose_encoder("native", SimpleNamespace(platform="gpu"))


def test_the_allocator_is_set_before_jax_starts_its_threads(tmp_path):
    """They would map a step's buffers afresh each time, which takes a third of its time."""
    script = f"""
import os, jax, scl_jax.main, scl_jax.runtime.machine as machine

def keep_freed_memory():
    jax.config.update("jax_num_cpu_devices", 3)  # It is refused once JAX has started.
    os._exit(10 * len(jax.devices()))

machine.keep_freed_memory = keep_freed_memory
scl_jax.main.main({[CONFIG, f"--workdir={tmp_path}"]})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 30


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is about glibc.")
def test_freed_memory_goes_back_once_the_process_has_grown():
    script = """
import numpy as np, psutil
from scl_jax.runtime import machine, memory
machine.keep_freed_memory()
trim = memory.Trimmer()
trim(), trim()
for megabytes in (100, 500):
    np.ones(megabytes << 20, np.uint8)
    before = psutil.Process().memory_info().rss
    trim()
    print((before - psutil.Process().memory_info().rss) >> 20)
"""
    small, large = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert small < 10 and large > 400
