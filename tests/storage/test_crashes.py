"""A kill or a full disk loses nothing but the steps since the last checkpoint."""

import errno
import os
import random
import re
import resource
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from processes import PROCESSES
from tiny_runs import CONFIG, arrays, rows, train

from scl_jax.core.errors import UserError
from scl_jax.main import main
from scl_jax.storage import checkpoints
from scl_jax.storage.metrics import MetricsLog

LONG = {"train__steps": 120, "train__eval_every": 20, "train__checkpoint_every": 2}


def command(folder, settings, largest_file=resource.RLIM_INFINITY):
    with open(f"{folder}.log", "w", buffering=1) as sys.stderr:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, resource.RLIM_INFINITY))
        flags = [f"--config.{name.replace('__', '.')}={x}" for name, x in settings.items()]
        os._exit(main([CONFIG, f"--workdir={folder}", *flags]))


def saved(folder):
    return max((int(p.name) for p in folder.glob("checkpoints/*") if p.name.isdecimal()), default=0)


@pytest.mark.slow
def test_twenty_kills_at_random_moments_change_nothing(tmp_path):
    train(tmp_path / "calm", **LONG)
    folder, rng, in_saves = tmp_path / "killed", random.Random(0), 0
    for kill in range(20):
        before, litter = saved(folder), set(folder.glob("checkpoints/*-tmp*"))
        process = PROCESSES.Process(target=command, args=(folder, LONG))
        process.start()
        # Half fall in a save. The others fall anywhere after the next one, or while starting.
        while process.is_alive() and kill % 10 != 9:
            is_saving = set(folder.glob("checkpoints/*checkpoint-tmp*")) - litter
            if is_saving if kill % 2 == 0 else saved(folder) > before:
                break
            time.sleep(0.003)
        time.sleep(rng.uniform(0, 0.01 if kill % 2 == 0 else 0.1))
        process.kill()
        process.join()
        log = Path(f"{folder}.log").read_text()
        assert process.exitcode == -9, log
        in_saves += bool(set(folder.glob("checkpoints/*-tmp*")) - litter)
        if before and kill % 10 != 9:
            assert re.search(rf"from step {before}\.", log), log
    print(f"{in_saves} of the kills fell in a save; the last left step {saved(folder)}")
    last = saved(folder)
    assert in_saves >= 3
    assert train(folder, **LONG)["resumed_from_step"] == last >= 16
    np.testing.assert_equal(arrays(folder), arrays(tmp_path / "calm"))
    assert rows(folder) == rows(tmp_path / "calm")
    assert sorted(path.name for path in (folder / "checkpoints").iterdir()) == ["118", "120"]


@pytest.mark.slow
def test_a_save_that_the_system_refuses_keeps_the_last_checkpoint(tmp_path):
    folder, wide = tmp_path / "run", {"model__width": 512}
    train(folder, **wide, train__steps=4)
    before = arrays(folder)
    process = PROCESSES.Process(target=command, args=(folder, wide, 50_000))
    process.start()
    process.join()
    assert process.exitcode == 2
    assert "Cannot save step 8" in Path(f"{folder}.log").read_text()
    np.testing.assert_equal(arrays(folder), before)
    assert train(folder, **wide)["resumed_from_step"] == 4


def test_a_step_that_cannot_be_saved_again_keeps_its_checkpoint(tmp_path, monkeypatch):
    """A loop of one's own saves its last step twice: itself, and then in `trainer.finish`."""

    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def save(value):
        progress = checkpoints.Progress(step=5)
        checkpoints.save(tmp_path, checkpoints.Checkpoint({"x": np.full(1, value)}, progress))

    save(1)
    save(2)
    monkeypatch.setattr(checkpoints.ocp.Checkpointer, "save", full)
    with pytest.raises(UserError, match="last checkpoint is intact"):
        save(3)
    assert checkpoints.restore(tmp_path).arrays["x"] == 2


def test_events_that_a_full_disk_refuses_are_an_error(tmp_path):
    log = MetricsLog(tmp_path, 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))  # The row fits, but not its events.
    try:
        with pytest.raises(OSError, match="too large"):
            log.write({"step": 1, "seconds": 1.0, "train/loss": 2.0})
            log.sync()
    finally:
        log.close()
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["metrics", "checkpoint", "foreseen"])
def test_a_full_disk_is_called_that(where, tmp_path, monkeypatch, refused):
    def full(*arguments, **options):
        if where == "metrics":
            raise OSError(28, os.strerror(28))
        raise ValueError("RESOURCE_EXHAUSTED: Failed to write")  # As TensorStore words it.

    train(tmp_path, train__steps=4)
    if where == "metrics":
        monkeypatch.setattr("scl_jax.storage.metrics.MetricsLog.write", full)
    elif where == "foreseen":
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=10**9, free=999))
    else:
        monkeypatch.setattr(checkpoints.ocp.Checkpointer, "save", full)
    assert "the disk is full" in refused(CONFIG, f"--workdir={tmp_path}")
    assert saved(tmp_path) == 4
