"""Folders are locked on file systems that have no `flock`, and a dead holder blocks no one."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from data_builders.raven.builder import Raven
from scl_jax.core.errors import Busy, UserError
from scl_jax.files import locks

LEASE = 1.5
GENERATE = ("--config=configs/raven.py", "--config.data.problems_per_layout=1")
HOLDER = f"""
import fcntl, os, pathlib, socket, sys
from scl_jax.files import locks
def flock(*_):
    raise OSError(524, "Unknown error 524")
fcntl.flock, locks.LEASE_SECONDS = flock, {LEASE}
socket.gethostname = lambda: "another-host"
with locks.locked(pathlib.Path(sys.argv[1]), ""):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def code():
    return 524


@pytest.fixture(autouse=True)
def without_flock(code, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE)


@pytest.fixture
def builder(tmp_path):
    builder = Raven(layouts=["Center"], problems_per_layout=3, image_size=16, data_dir=tmp_path)
    builder.folder.parent.mkdir(parents=True)
    return builder


@pytest.fixture
def holder(builder):
    """A process on another host, which holds the lock of the builder's dataset."""
    command = [sys.executable, "-c", HOLDER, builder.folder.parent]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"held\n"
        assert "another-host" in builder.folder.with_name(".lock").read_text()
        yield process
        process.kill()


@pytest.mark.parametrize("code", [524, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_files_are_generated_and_prepared_without_flock(tmp_path, run):
    run("generate", *GENERATE, f"--out={tmp_path}/files")
    source = (f"--config.data.source={tmp_path}/files", f"--config.data.dir={tmp_path}/data")
    assert run("prepare", GENERATE[0], *source)["splits"] == {"train": 7}
    assert not list(tmp_path.rglob(".lock*"))


@pytest.mark.slow
def test_a_living_holder_keeps_its_folder_for_longer_than_a_lease(builder, holder):
    with pytest.raises(Busy, match="In use"):
        locks.locked(builder.folder.parent, "In use.")
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(builder.download_and_prepare)
        is_waiting = not wait([build], 3 * LEASE).done
        holder.stdin.close()
        build.result()
    assert is_waiting
    assert builder.is_prepared()


def test_a_build_takes_over_from_a_dead_process_on_another_host(builder, holder):
    holder.kill()
    holder.wait()
    builder.download_and_prepare()
    assert len(builder.as_data_source("train")) == 3


def test_a_holder_that_wakes_after_it_was_taken_for_dead_stops(builder, holder):
    holder.send_signal(signal.SIGSTOP)
    with locks.locked(builder.folder.parent, "In use."):
        holder.send_signal(signal.SIGCONT)
        assert holder.wait() == 2


@pytest.mark.slow
@pytest.mark.parametrize("code", [errno.ENOSYS])
def test_a_marker_that_is_no_lease_is_refused_with_its_path_and_the_cure(builder):
    (marker := builder.folder.with_name(".lock")).write_text("4242\nanother-host\n")
    with pytest.raises(UserError, match="delete the file") as refusal:
        builder.download_and_prepare()
    assert str(marker) in str(refusal.value)
    marker.unlink()
    builder.download_and_prepare()
    assert builder.is_prepared()
