"""The wheel holds every package, which an editable install would not show."""

import configparser

from reference_data import ROOT


def test_setup_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    files = [x for top in ("scl_jax", "data_builders") for x in (ROOT / top).rglob("*.py")]
    found = {".".join(x.parent.relative_to(ROOT).parts) for x in files}
    assert found - set(setup["options"]["packages"].split()) == set()
