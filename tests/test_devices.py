"""Several devices and processes train as one device does."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from reference_data import ROOT
from test_training import CONFIG, rows, train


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
        printed, _ = process.communicate(timeout=240)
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


@pytest.mark.parametrize("parallel", ["jit", "pmap"])
def test_four_devices_resume_one_devices_checkpoint_and_agree(parallel, alone, tmp_path):
    folder = shutil.copytree(alone[0], tmp_path / "run")
    (folder / "results.json").unlink()
    shutil.rmtree(folder / "checkpoints/12")
    results = finish(start(folder, f"machine.parallel={parallel}", devices=4))
    assert (results["devices"], results["resumed_from_step"]) == (4, 8)
    assert_same_run(folder, results, alone)


def test_two_processes_on_loopback_agree(alone, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        flags = [f"machine.coordinator=127.0.0.1:{free.getsockname()[1]}", "machine.processes=2"]
    flags.append("data.placement=stream")
    processes = [start(tmp_path, *flags, f"machine.process_id={k}") for k in (0, 1)]
    try:
        results = [finish(process) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert results[0]["devices"] == 2
    assert_same_run(tmp_path, results[1], alone)
    assert train(tmp_path, train__steps=14)["resumed_from_step"] == 12
