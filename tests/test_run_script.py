"""run.py picks JAX's build, makes an environment that starts, and names what it cannot run on."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import run as script


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Empties PATH, and returns a function that puts an nvidia-smi with a given reply there."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def fake(reply, status=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{reply}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return fake


@pytest.fixture
def installs(tmp_path, monkeypatch, nvidia_smi):
    """Makes real environments, without pip. Lists the extras of each `pip install`."""
    environment, asked, really_run = tmp_path / "venv", [], subprocess.run

    def run(command, **options):
        if "install" in command:
            return asked.append(command[-1].removeprefix(str(script.ROOT)))
        if "ensurepip" in command:
            return None
        return really_run([*command, "--without-pip"] if "venv" in command else command, **options)

    monkeypatch.setattr(script, "ENVIRONMENT", environment)
    monkeypatch.setattr(script, "PYTHON", str(environment / "bin/python"))
    monkeypatch.setattr(subprocess, "run", run)
    return asked


@pytest.mark.parametrize(
    ("cards", "extras"),
    [
        ("580.82.07, 7.5", "[dev,cuda13]"),
        ("595.45, 12.0", "[dev,cuda13]"),
        ("575.57.08, 9.0", "[dev,cuda12]"),
        ("525.60.13, 8.0", "[dev,cuda12]"),
        ("580.82.07, 9.0\n580.82.07, 7.0", "[dev,cuda12]"),  # CUDA 13 dropped the V100.
    ],
)
def test_the_build_suits_the_driver_and_every_card(cards, extras, nvidia_smi, installs):
    nvidia_smi(cards)
    script.set_up(["dev"])
    assert installs == [extras]


@pytest.mark.parametrize(
    ("reply", "status", "cause"),
    [
        ("520.61.05, 8.0", 0, "this machine has 520"),
        ("NVIDIA-SMI has failed", 9, "NVIDIA-SMI has failed"),
    ],
)
def test_a_card_that_cannot_be_used_is_explained(reply, status, cause, nvidia_smi, capsys):
    nvidia_smi(reply, status)
    assert script.cuda_build() == ""
    assert cause in capsys.readouterr().err


def test_it_installs_again_only_when_the_build_changes(nvidia_smi, installs):
    own = script.ENVIRONMENT / "own-package"
    script.set_up([])
    script.set_up([])
    own.touch()
    nvidia_smi("550.54.15, 7.5")
    script.set_up([])
    assert own.exists()
    nvidia_smi("580.82.07, 7.5")
    script.set_up([])
    assert not own.exists()
    assert installs == ["", "[cuda12]", "[cuda13]"]


def test_the_environment_links_to_the_real_python(installs, tmp_path, monkeypatch):
    real = Path(sys.executable).resolve()
    (tmp_path / "python3").symlink_to(real)
    monkeypatch.setattr(sys, "_base_executable", str(tmp_path / "python3"))
    script.set_up([])
    assert os.path.islink(script.PYTHON)
    assert str(tmp_path / "python3") not in (script.ENVIRONMENT / "pyvenv.cfg").read_text()


def test_an_environment_whose_python_is_gone_is_made_again(installs):
    script.set_up([])
    os.unlink(script.PYTHON)
    os.symlink("removed-by-an-upgrade", script.PYTHON)
    script.set_up([])
    assert os.path.exists(script.PYTHON)
    assert len(installs) == 2


@pytest.mark.parametrize(
    ("system", "machine", "advice"), [("Windows", "AMD64", "WSL"), ("Darwin", "x86_64", "Colab")]
)
def test_an_unsupported_system_gets_one_sentence(system, machine, advice, installs, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr(sys, "argv", ["run.py", "setup"])
    monkeypatch.setattr(os, "execv", None)
    with pytest.raises(SystemExit, match=advice) as stop:
        script.main()
    assert ". " not in str(stop.value)
    assert not script.ENVIRONMENT.exists()


@pytest.mark.parametrize(("cards", "runs"), [("580.82.07, 9.0", ["gpu", "rest"]), ("", ["rest"])])
def test_the_gpus_tests_run_where_there_is_a_card(cards, runs, nvidia_smi, tmp_path, monkeypatch):
    nvidia_smi(cards)
    log, python = tmp_path / "log", tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\ncase "$*" in *"-m gpu") echo gpu;; *) echo rest;; esac >> {log}\n'
    )
    python.chmod(0o755)
    monkeypatch.setattr(script, "PYTHON", str(python))
    monkeypatch.setattr(script, "set_up", lambda extras: None)
    monkeypatch.setattr(sys, "argv", ["run.py", "test"])
    monkeypatch.setattr(os, "execv", lambda _, command: subprocess.run(command))
    monkeypatch.chdir(tmp_path)
    script.main()
    assert log.read_text().split() == runs
