import shutil

import pytest
from tiny_runs import train


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A run of the tiny model. Do not change it."""
    train(folder := tmp_path_factory.mktemp("finished"))
    return folder


@pytest.fixture
def trained(finished, tmp_path):
    """A copy of `finished` to change."""
    return shutil.copytree(finished, tmp_path / "run")
