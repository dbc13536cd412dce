"""A finished loop of one's own stays as it is, and an edited one is refused."""

import pytest
from tiny_runs import TINY, train

import scl_jax
from scl_jax.core.errors import UserError

pytestmark = pytest.mark.usefixtures("brief")

LOOP = """
import time
import scl_jax

LAST = 6
began, history = time.time(), []

def changed(batch):
    history.append(time.time() - began)
    return batch

trainer = scl_jax.make_trainer(scl_jax.load_config(TINY, {"train.steps": 12}))
with trainer.open(folder) as run:
    state = run.state
    for batch in trainer.batches(state):
        state, metrics = trainer.step(state, changed(batch))
        if state.step % 2 == 0:
            run.record(state, metrics, trainer.evaluate(state.variables))
            run.save()
        if state.step == cut:
            raise KeyboardInterrupt
        if state.step >= LAST:
            break
    results = trainer.finish(run, state)
"""


def run_loop(folder, old="", new="", cut=None):
    assert old in LOOP
    names = {"TINY": TINY, "folder": folder, "cut": cut, "__name__": "__main__"}
    exec(LOOP.replace(old, new), names)
    return names["results"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def finished(tmp_path):
    return run_loop(tmp_path), contents(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("    state = run.state", "    # A comment.\n\n    state = (\n        run.state)"),
        ("finish(run, state)\n", "finish(run, state)\nprint(results)\n"),
        ("LAST = 6", "other = 1\nLAST = 6"),
    ],
    ids=["the same", "layout", "after the block", "an unused name"],
)
def test_a_loop_that_stopped_early_stays_as_it_is(old, new, finished, tmp_path):
    assert finished[0]["steps"] == 6
    assert (run_loop(tmp_path, old, new), contents(tmp_path)) == finished


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("step % 2", "step % 3"),
        ("LAST = 6", "LAST = 8"),
        ("return batch", "return batch | {'panels': 255 - batch['panels']}"),
    ],
    ids=["the block", "a constant", "a function"],
)
def test_an_edited_loop_is_refused(old, new, finished, tmp_path):
    with pytest.raises(UserError, match="code of your loop has changed"):
        run_loop(tmp_path, old, new)
    assert contents(tmp_path) == finished[1]


def test_an_interrupted_loop_resumes_and_a_finished_one_can_be_lengthened(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_loop(tmp_path, cut=5)
    assert run_loop(tmp_path)["resumed_from_step"] == 4
    assert run_loop(tmp_path, '"train.steps": 12', '"train.steps": 14')["steps"] == 7


def test_a_loop_that_failed_before_it_saved_can_be_mended(tmp_path):
    with pytest.raises(NameError):
        run_loop(tmp_path, "return batch", "return btach")
    assert run_loop(tmp_path)["steps"] == 6


def test_a_loop_with_its_own_batches_cannot_train_a_finished_run_on(tmp_path):
    edit = "trainer.batches(state)", "trainer.feed('train').stream(0, 0, 12, 8)"
    run_loop(tmp_path, *edit)
    before = contents(tmp_path)
    with pytest.raises(UserError, match="finished at step 6"):
        run_loop(tmp_path, *edit)
    assert contents(tmp_path) == before


def test_our_loop_and_ones_own_do_not_pass_for_each_other(tmp_path):
    run_loop(tmp_path / "own")
    with pytest.raises(UserError, match="trained by a loop of your own"):
        scl_jax.train(scl_jax.load_config(TINY, {"train.steps": 12}), tmp_path / "own")
    train(tmp_path / "ours")
    with pytest.raises(UserError, match="trained by the loop of scl-jax"):
        run_loop(tmp_path / "ours")
