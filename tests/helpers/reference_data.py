"""Finds the reference files, which are not part of the repository. See docs/development.md."""

import functools
import os
from pathlib import Path

import pytest

from data_builders.common import sources
from data_builders.raven import npz as raven_npz
from data_builders.raven import xml as raven_xml

ROOT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("SCL_JAX_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
ARCHIVES = {
    "i-raven": "i-raven.tar.xz",
    "raven": "raven.tar.xz",
    "raven-fair": "raven-fair.tar.gz",
    "published": "raven-10000-sample.zip",
}

needed = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"no reference data in {FOLDER}")


@functools.cache
def problems(kind):
    """Returns (problem, panels) for each file of an archive that has XML."""
    files = {member.name: member.data for member in sources.members(FOLDER / ARCHIVES[kind])}
    found = []
    for name in sorted(files):
        if name.endswith(".xml"):
            example = raven_npz.read_problem(files[name.replace(".xml", ".npz")])
            found.append(
                (raven_xml.read_problem(files[name], example["target"]), example["panels"])
            )
    return found
