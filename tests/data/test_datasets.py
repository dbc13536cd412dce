"""A dataset owns its settings and its breakdown. So does a user's, through public names alone."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import scl_jax
from scl_jax.data import raven
from scl_jax.data.registry import DATASETS
from scl_jax.main import main

DOTS = '''
import dataclasses

import numpy as np

from scl_jax import UserError
from scl_jax.config import from_preset
from scl_jax.data import Geometry, PuzzleSettings, generated, register_dataset, setting


@dataclasses.dataclass(frozen=True)
class DotSettings(PuzzleSettings):
    """Attributes of the docstring describe the settings.

    Attributes:
      grid: The rows and columns,
        as in `2x2`.
      choices: The number of candidates.
      inks: The greys to draw with.
    """

    grid: str = "2x2"
    choices: int = setting(4, positive=True, most=8)
    inks: tuple[int, ...] = (0, 100)
    offset: float = -1.0

    def __post_init__(self):
        if "x" not in self.grid:
            raise UserError(f"data.grid is written as 2x2, not {self.grid}.")


def geometry(data):
    return Geometry(*map(int, data.grid.split("x")), data.choices)


def problem(rng, grid, choices, inks):
    rows, columns = map(int, grid.split("x"))
    panels = rng.choice(inks, (rows * columns - 1 + choices, 8, 8))
    return {"panels": panels, "target": rng.integers(choices)}


register_dataset("dots", generated(problem, geometry), DotSettings)


def get_config():
    settings = {"data.name": "dots", "data.problems_per_layout": 20, "data.image_size": 8}
    settings |= {"model.name": "candidates_only", "model.width": 4, "model.features": 2}
    return from_preset({"": settings | {"train.steps": 1, "train.batch_size": 4}}, "")
'''


@pytest.fixture(autouse=True)
def dots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dots.py").write_text(DOTS)
    with mock.patch.dict(DATASETS):
        yield


def test_a_users_settings_shape_its_problems():
    assert scl_jax.dataset("dots.py")[0]["panels"].shape == (7, 8, 8)
    panels = scl_jax.dataset("dots.py", grid="2x3", choices="6", inks="7,9")[0]["panels"]
    assert panels.shape == (11, 8, 8)
    assert set(panels.ravel()) == {7, 9}


def test_each_value_of_a_users_setting_is_prepared_anew_even_if_it_changes_few_problems(run):
    flags = "prepare", "--config=dots.py"
    assert run(*flags)["path"] != run(*flags, "--config.data.offset=2")["path"]


@pytest.mark.slow
def test_a_run_records_a_users_settings_and_is_scored_and_resumed_by_them(run, refused, brief):
    flags = "--config=dots.py", "--config.data.choices=3"
    results = run(*flags, "--workdir=run")
    recorded = json.loads(Path("run/config.json").read_text())["config"]["data"]
    assert (recorded["choices"], recorded["inks"]) == (3, [0, 100])
    assert "mesh" not in recorded
    assert run("eval", "--model=run")["accuracy"] == results["test"]["accuracy"]
    more = "--config.data.problems_per_layout=30", "--split=all"
    assert run("eval", *flags, *more, "--model=run")["left_out_as_trained_on"] == 12
    assert "made with data.choices=3, not 4" in refused("--config=dots.py", "--workdir=run")


@pytest.mark.parametrize(
    "flags", [["--config=dots.py", "-h"], ["train", "-h", "--config", "dots.py"]]
)
def test_help_shows_a_users_settings(flags, capsys):
    with pytest.raises(SystemExit):
        main(flags)
    words = " ".join(capsys.readouterr().out.split())
    assert "Dataset dots: data.grid=2x2 The rows and columns, as in 2x2." in words
    assert "data.inks=0,100 The greys to draw with." in words
    assert "data.offset=-1" in words


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["choices=9"], "data.choices must be at most 8"),
        (["choices=many"], "data.choices takes a whole number"),
        (["grid=big"], "data.grid is written as 2x2"),
        (["choises=3"], "Did you mean 'data.choices'"),
        (["mesh=True"], "data.mesh is for raven, not dots"),
        (["name=raven", "choices=3"], "data.choices is for dots, not raven"),
        (["name=pgm", "regime=neutral"], "data.source, but none is set"),
        (["name=drawings", "mask_context=True"], "or assorted or dots, not drawings"),
    ],
)
def test_a_setting_is_checked_by_the_dataset_that_owns_it(settings, cause, refused):
    flags = [f"--config.data.{setting}" for setting in settings]
    assert cause in refused("prepare", "--config=dots.py", *flags)


def test_a_prepared_dataset_cannot_be_changed_by_a_users_setting(run, refused):
    source = "--config.data.source=" + run("prepare", "--config=dots.py")["path"]
    flags = "prepare", "--config=dots.py", source, "--config.data.problems_per_layout=None"
    assert run(*flags)["splits"]["train"] == 12
    assert "data.choices cannot change it" in refused(*flags, "--config.data.choices=3")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("offset: float = -1.0", "columns: int = 3", "data.columns is a setting of raven"),
        ("offset: float = -1.0", "offset: dict | None = None", "data.offset must be a bool"),
        ("@dataclasses.dataclass(frozen=True)", "", "under @dataclasses.dataclass"),
    ],
)
def test_settings_that_a_config_cannot_hold_are_refused(old, new, cause, refused):
    Path("dots.py").write_text(DOTS.replace(old, new))
    assert cause in refused("prepare", "--config=dots.py")


def test_an_attribute_that_cannot_vary_has_no_rule_and_a_strange_layout_is_unknown():
    rules = np.full((3, 2, 5), -1)
    rules[:, 0] = 0  # Constant, on every attribute of the first component.
    labels = {"layout": np.array([1, 5, 99]), "rules": rules}  # 2x2, O-IC, and neither.
    groups = {name: chosen.tolist() for _, name, chosen in raven.breakdown(labels)}
    assert groups["color/Constant"] == groups["number/Constant"] == [True, False, True]
    assert groups["size/Constant"] == [True, True, True]
    assert groups["unknown"] == [False, False, True]
