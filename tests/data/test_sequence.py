"""`scl_jax.dataset` is a plain sequence, which PyTorch and Grain can read."""

import pickle
import subprocess
import sys

import grain
import numpy as np
import pytest

import scl_jax


def test_examples_are_arrays_with_a_text_id_and_index_as_in_a_list(clean):
    problems = scl_jax.dataset(clean, "test", image_size=160)
    assert len(problems) == len(list(problems)) == 4
    first = problems[0]
    assert first.pop("id") == "center_single/RAVEN_8_test.npz"
    assert all(isinstance(x, np.ndarray) and x.flags.writeable for x in first.values())
    original = np.load(clean / "center_single/RAVEN_8_test.npz")
    np.testing.assert_array_equal(first["panels"], original["image"])
    assert (first["target"], first["target"].dtype) == (original["target"], np.int64)
    ids = [example["id"] for example in problems]
    assert [x["id"] for x in problems[::-2]] == ids[::-2]
    assert problems[np.int64(-1)]["id"] == ids[-1]
    with pytest.raises(IndexError):
        problems[4]
    np.testing.assert_equal(list(pickle.loads(pickle.dumps(problems))), list(problems))


def test_a_prepared_dataset_keeps_its_kind_and_its_side():
    settings = {"data.problems_per_layout": 10, "data.image_size": 24}
    config = scl_jax.load_config("configs/pgm.py", settings)
    folder = scl_jax.prepare(config).path
    np.testing.assert_equal(scl_jax.dataset(folder, "all")[9], scl_jax.dataset(config, "test")[0])
    assert scl_jax.dataset(folder, image_size=12)[0]["panels"].shape == (16, 12, 12)


def test_mistakes_are_named(clean):
    with pytest.raises(scl_jax.UserError, match=r"Did you mean 'data\.image_size'"):
        scl_jax.dataset(clean, image_side=40)
    with pytest.raises(scl_jax.UserError, match="only train, val, test"):
        scl_jax.dataset(clean, "validation")


def test_grain_reads_every_example_once_and_can_resume(clean):
    problems = scl_jax.dataset(clean, "train")
    batches = grain.MapDataset.source(problems).shuffle(0).batch(5).to_iter_dataset()
    ids = [name for batch in batches for name in batch["id"]]
    assert sorted(ids) == sorted(example["id"] for example in problems)

    def loader():
        sampler = grain.samplers.IndexSampler(12, grain.sharding.NoSharding(), True, 1, 0)
        return iter(grain.DataLoader(data_source=scl_jax.dataset(clean), sampler=sampler))

    first, second = loader(), loader()
    next(first)
    second.set_state(first.get_state())
    assert next(second)["id"] == next(first)["id"]


IN_A_FORK = """
import os, sys
import scl_jax
from scl_jax.files import shard_reading

problems = scl_jax.dataset(sys.argv[1], "all", dir="data")
wanted = problems[0]["panels"]
if not os.fork():
    shard_reading.ArrayRecordReader = None  # In a fork, it would crash once in some hundred times.
    assert (problems[0]["panels"] == wanted).all()
    os.system("rm data/raven/*/*/raven-test.*")
    try:
        problems[-1]
    except scl_jax.UserError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


def test_a_forked_process_has_a_fresh_one_read_for_it_and_names_a_lost_shard(clean, tmp_path):
    command = [sys.executable, "-c", IN_A_FORK, clean]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert "is damaged or missing" in done.stdout, done.stderr


IN_TORCH = """
import sys
import torch
from jax._src.xla_bridge import backends_are_initialized
import scl_jax

if __name__ == "__main__":
    stored = scl_jax.dataset(sys.argv[1], "train")
    endless = scl_jax.dataset("configs/raven.py", endless=True, problems_per_layout=10)[:12]
    for problems in (stored, endless):
        wanted = list(problems)  # Its files are open before the fork.
        for method in ("fork", "spawn"):
            options = {"num_workers": 2, "multiprocessing_context": method}
            batches = list(torch.utils.data.DataLoader(problems, 5, **options))
            assert [name for x in batches for name in x["id"]] == [x["id"] for x in wanted]
            panels = torch.cat([x["panels"] for x in batches]).numpy()
            assert all((a == b["panels"]).all() for a, b in zip(panels, wanted, strict=True))
            torch.nn.functional.cross_entropy(torch.zeros(5, 8), batches[0]["target"])
    assert not backends_are_initialized()
"""


@pytest.mark.slow
def test_pytorchs_workers_read_it_under_fork_and_spawn_and_jax_never_starts(clean, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "script.py").write_text(IN_TORCH)
    command = [sys.executable, "script.py", clean]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
