"""`train.init_from` starts a run from other weights, and says what did not fit."""

import dataclasses
import logging

import jax
import numpy as np
import pytest
from tiny_runs import train

from data_builders.common.errors import UserError
from scl_jax.storage.sources import find_weights
from scl_jax.storage.weights import Weights, write_weights
from scl_jax.training import transfer

pytestmark = pytest.mark.usefixtures("brief")
STILL = {"train__learning_rate": 1e-30, "train__steps": 1}


def test_a_run_starts_from_the_weights_and_resumes_only_with_the_same(tmp_path):
    train(tmp_path / "first")
    first, path = find_weights(tmp_path / "first"), tmp_path / "start.safetensors"
    write_weights(first, path)
    train(tmp_path / "second", seed=5, train__init_from=str(path), **STILL)
    second = find_weights(tmp_path / "second").variables["params"]
    jax.tree.map(np.testing.assert_allclose, second, first.variables["params"])

    train(tmp_path / "second", seed=5, train__init_from=str(tmp_path / "first"), **STILL)
    path.unlink()
    doubled = jax.tree.map(lambda x: 2 * x, first.variables)
    write_weights(dataclasses.replace(first, variables=doubled), path)
    for source in (str(path), ""):
        with pytest.raises(UserError, match="started from other weights"):
            train(tmp_path / "second", seed=5, train__init_from=source, **STILL)


def test_what_does_not_fit_is_named_and_starts_afresh(caplog, monkeypatch):
    monkeypatch.setattr(transfer, "logger", logging.getLogger("transfer"))
    fresh = {"params": {name: np.zeros(2) for name in ("kept", "wider", "new")}}
    theirs = {"params": {"kept": np.ones(2), "wider": np.ones(3), "gone": np.ones(2)}}
    found = transfer.transferred(fresh, Weights({"name": "m"}, 8, theirs), "there")["params"]
    assert {name: x.tolist() for name, x in found.items()} == {
        "kept": [1, 1],
        "wider": [0, 0],
        "new": [0, 0],
    }
    assert [message.rpartition(": ")[2] for message in caplog.messages] == [
        "wider.",
        "new.",
        "gone.",
    ]


def test_weights_of_which_nothing_fits_are_refused(tmp_path):
    with pytest.raises(UserError, match="nothing of iraven fits"):
        train(tmp_path, train__init_from="iraven")
