"""Makes the suite strict, offline and self-contained."""

import json
import os
import shutil
import tempfile

import pytest
import shape_checks

# Subprocesses and parallel workers inherit these, and so share compiled programs.
# A folder that the caller names is kept, which makes the next run faster.
MAKES_CACHE = "SCL_JAX_TEST_CACHE" not in os.environ
if MAKES_CACHE:
    os.environ["SCL_JAX_TEST_CACHE"] = tempfile.mkdtemp(prefix="scl-jax-tests-")
os.environ["XDG_CACHE_HOME"] = os.environ["SCL_JAX_TEST_CACHE"]
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"

shape_checks.install("scl_jax", "data_builders")

import jax

from data_builders.raven.builder import Raven
from data_builders.raven.generator import RavenGenerator
from scl_jax.main import main
from scl_jax.runtime import machine


def pytest_configure(config):
    """`-m gpu` runs the GPU's tests on it. All others stay on the CPU, wherever they run."""
    if config.option.markexpr != "gpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
        jax.config.update("jax_platforms", "cpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        if item.config.option.markexpr == "gpu" and (card := machine.unseen_card()):
            pytest.fail(f"JAX cannot see this machine's {card}")
        pytest.skip("needs a GPU, and pytest -m gpu")


def pytest_unconfigure(config):
    if MAKES_CACHE:
        shutil.rmtree(os.environ["SCL_JAX_TEST_CACHE"], ignore_errors=True)


@pytest.fixture(scope="session", autouse=True)
def data_dir(tmp_path_factory):
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tfds"))


@pytest.fixture(scope="module")
def brief():
    """For tests whose programs hardly run: compiles them without optimising."""
    jit = machine.jit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "jit", lambda f, brief=True, **options: jit(f, True, **options))
        yield


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """Twenty generated problems as files, ten of Center and ten of O-IG. Do not change it."""
    folder = tmp_path_factory.mktemp("clean")
    Raven(RavenGenerator(seed=5), layouts=["Center", "O-IG"], problems_per_layout=10).write_files(
        folder
    )
    return folder


@pytest.fixture
def source(clean, tmp_path):
    """A copy of `clean` to change."""
    return shutil.copytree(clean, tmp_path / "source")


@pytest.fixture
def run(capsys):
    """Runs a command that must succeed, and returns its JSON."""

    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        run.messages = printed.err
        return json.loads(printed.out)

    return run


@pytest.fixture
def refused(capsys):
    """Runs a command that must end in a short error, and returns the error."""

    def refused(*arguments):
        assert main([*map(str, arguments)]) == 2
        printed = capsys.readouterr()
        error = printed.err[printed.err.index("Error: ") :]
        assert printed.out == ""
        assert len(error.splitlines()) <= 2
        return error

    return refused
