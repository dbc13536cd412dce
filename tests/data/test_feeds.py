"""On a CPU, each core takes a batch through a model's front end."""

import threading

import jax
import loky
import numpy as np
import pytest

from scl_jax.data.feeds import Feed, batch_rows
from scl_jax.data.split import Split
from scl_jax.runtime.devices import Devices

NUMBERS = Split("numbers", 250, lambda rows: {"panels": rows.astype(np.int32)}, False)
pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="It is about CPUs.")


def doubled(batch):
    return {"descriptors": 2 * batch["panels"]}


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 4)


def test_the_batches_keep_their_order():
    feed = Feed(NUMBERS, jax.jit(doubled), Devices(1), "device")
    np.testing.assert_array_equal(feed.resident["descriptors"], 2 * np.arange(250))
    streamed = Feed(NUMBERS, jax.jit(doubled), Devices(1)).stream(3, 5, 60, 7)
    expected = 2 * batch_rows(3, 5, 55, 7, 250)
    np.testing.assert_array_equal([batch["descriptors"] for batch in streamed], expected)


def test_four_batches_are_in_the_front_end_at_once():
    meeting = threading.Barrier(4, timeout=60)

    def waiting(batch):
        if not isinstance(batch["panels"], jax.core.Tracer):
            meeting.wait()
        return doubled(batch)

    assert len(list(Feed(NUMBERS, waiting, Devices(1)).stream(0, 0, 8, 2))) == 8


@pytest.mark.parametrize("placement", ["device", "stream"])
def test_a_front_end_may_return_a_tree(placement):
    def as_tree(batch):
        return {"descriptors": {"once": batch["panels"], "more": (2 * batch["panels"], None)}}

    (batch,) = Feed(NUMBERS, as_tree, Devices(1), placement).stream(3, 0, 1, 7)
    (rows,) = batch_rows(3, 0, 1, 7, 250)
    np.testing.assert_equal(jax.device_get(batch), as_tree({"panels": rows}))
