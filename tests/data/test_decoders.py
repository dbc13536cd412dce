"""Worker processes give the batches that the training process would read itself."""

import gc
import os
import shutil
import signal
import sys

import jax
import numpy as np
import psutil
import pytest
from tiny_runs import TINY

import scl_jax
from scl_jax.data import decoders, feeds
from scl_jax.data.dataset import Dataset
from scl_jax.data.feeds import Feed
from scl_jax.data.split import Split
from scl_jax.runtime.devices import Devices


@pytest.fixture(scope="module")
def dataset():
    return scl_jax.prepare(scl_jax.load_config(TINY))


def feed(split, **options):
    return Feed(split, lambda batch: batch, Devices(1), **options)


def reporting(is_portable=True):
    """Returns a split whose rows say who read them."""

    def read(rows):
        facts = {"process": os.getpid(), "has_jax": "jax" in sys.modules}
        return {key: np.full(len(rows), x) for key, x in facts.items()}

    return Split("reporting", 8, read, is_portable)


def readers(feed, steps=4):
    batches = jax.device_get(list(feed.stream(0, 0, steps, 4)))
    return {int(process) for batch in batches for process in batch["process"]}


@pytest.mark.slow
def test_workers_give_the_same_batches(dataset, monkeypatch):
    monkeypatch.setattr(decoders, "_SLOT_BYTES", 8000)  # A batch is several parts, the last short.
    split = dataset.masked().split("all", 12).thinned(41)
    here, there = feed(split, workers=1), feed(split, workers=2)
    for batches in (lambda x: x.stream(3, 5, 40, 7), lambda x: x.in_order(16)):
        expected, found = (jax.device_get(list(batches(x))) for x in (here, there))
        jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found, expected)
    resident = feed(split, placement="device", workers=2).resident
    np.testing.assert_array_equal(resident["panels"], split.read(np.arange(41))["panels"])


@pytest.mark.slow
def test_workers_have_no_jax_outlast_signals_and_end_with_their_feed():
    streaming = feed(reporting(), workers=2)
    workers = [psutil.Process(process) for process in readers(streaming) - {os.getpid()}]
    assert workers
    for worker in workers:
        worker.send_signal(signal.SIGTERM)
        worker.send_signal(signal.SIGINT)
    assert not any(batch["has_jax"].any() for batch, _ in streaming.in_order(2))
    del streaming
    gc.collect()
    assert not psutil.wait_procs(workers, timeout=60)[1]


@pytest.mark.slow
def test_workers_start_only_for_much_reading_of_a_portable_split(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    monkeypatch.setattr(feeds, "_BYTES_PER_WORKER", 200)
    assert readers(feed(reporting()), steps=4) == {os.getpid()}
    assert readers(feed(reporting(is_portable=False)), steps=40) == {os.getpid()}
    assert os.getpid() not in readers(feed(reporting()), steps=40)


@pytest.mark.slow
def test_a_shard_that_a_worker_cannot_read_is_named(dataset, tmp_path):
    copy = shutil.copytree(dataset.path, tmp_path / "copy")
    streaming = feed(Dataset(copy).split("all"), workers=2)
    shard = next(copy.glob("*-test.array_record*"))
    shard.unlink()
    with pytest.raises(scl_jax.UserError, match=shard.name):
        list(streaming.in_order(8))
