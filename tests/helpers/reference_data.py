"""Finds the reference files, which are not part of the repository. See docs/development.md."""

import functools
import os
from pathlib import Path

import pytest

from data_builders.raven import npz as raven_npz
from data_builders.raven import xml as raven_xml
from scl_jax.files import archives

ROOT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("SCL_JAX_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
ARCHIVES = {
    "i-raven": "i-raven.tar.xz",
    "raven": "raven.tar.xz",
    "raven-fair": "raven-fair.tar.gz",
    "published": "raven-10000-sample.zip",
}
MESH, REGIMES = "i-raven-mesh.tar.xz", "a-i-raven.tar.xz"

needed = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"no reference data in {FOLDER}")


def problems(kind):
    """Returns (problem, panels) for each file of an archive that has XML."""
    return list(by_name(ARCHIVES[kind]).values())


def files_in(archive):
    return {member.name: member.data for member in archives.members(FOLDER / archive)}


@functools.cache
def by_name(archive):
    """Returns the same by each problem's path, without its suffix."""
    files, found = files_in(archive), {}
    for stem in sorted(name.removesuffix(".xml") for name in files if name.endswith(".xml")):
        example = raven_npz.read_problem(files[f"{stem}.npz"])
        problem = raven_xml.read_problem(files[f"{stem}.xml"], example["target"])
        found[stem] = problem, example["panels"]
    return found
