"""Exported weights know only the names of their data and detector, and never take others."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
from tiny_runs import CONFIG, train

import scl_jax
from scl_jax.experiments.tables import plan
from scl_jax.storage.weights import find_weights, write_weights

pytestmark = pytest.mark.usefixtures("brief")


def test_eval_without_a_source_scores_the_same_data_or_asks(source, run, refused, monkeypatch):
    monkeypatch.chdir(source.parent)
    results = train("run", data__source="source", data__layouts=(), train__steps=1)
    run("export", "--model=run", "--out=w.safetensors")
    assert run("eval", "--model=w.safetensors")["accuracy"] == results["test"]["accuracy"]

    (source / "center_single/RAVEN_8_test.npz").unlink()
    for model in ("w.safetensors", "run"):
        assert "other problems than the model learned from" in refused("eval", f"--model={model}")
    shutil.move(source, "moved")
    assert "./source, which is not here. Pass --source" in refused("eval", "--model=w.safetensors")
    assert run("eval", "--model=w.safetensors", "--source=moved")["count"] == 3


def test_training_goes_on_from_an_exported_file_with_its_own_detector(tmp_path):
    shipped, path = find_weights("iraven-objects"), tmp_path / "w.safetensors"
    model = {**shipped.model, "detector": "/elsewhere/mine.safetensors"}
    write_weights(dataclasses.replace(shipped, model=model), path)
    settings = {"data.layouts": "Center", "data.problems_per_layout": 10, "train.batch_size": 2}
    settings |= {"model.name": "scl_objects", "train.init_from": str(path)}
    state = scl_jax.make_trainer(scl_jax.load_config("configs/raven.py", settings)).init()
    stages = state.variables["pretrained"], shipped.variables["pretrained"]
    jax.tree.map(np.testing.assert_array_equal, *stages)


def test_an_experiments_conditions_name_no_folder():
    conditions = plan("table6", "tiny", {"data.source": "/home/ann/RAVEN"}, ["scl"]).conditions
    assert conditions.endswith("Changed: data.source=./RAVEN.")


def test_a_wrong_name_is_refused_before_anything_is_written(finished, tmp_path, refused):
    assert "would be a folder" in refused("generate", CONFIG, f"--out={tmp_path}/problems.zip")
    assert "would be a folder" in refused("compare", finished, f"--out={tmp_path}/table.csv")
    flags = (f"--out={tmp_path}/tables", f"--plot={tmp_path}/x.txt")
    assert "--plot extension" in refused("compare", finished, *flags)
    assert ".csv" in refused("eval", "--model=absent", f"--predictions={tmp_path}/new/x.xlsx")
    assert not list(tmp_path.iterdir())
