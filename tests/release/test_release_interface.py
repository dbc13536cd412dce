"""Every name, flag, setting and preset that the last release's manual shows is still there.

`documented.json` lists them. What the changelog tells users to change is in `CHANGED`.
"""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest

from scl_jax.config import default_config, load_config, resolve
from scl_jax.main import main
from scl_jax.settings import flatten

DOCUMENTED = json.loads(Path(__file__).with_name("documented.json").read_text())
CHANGED = {"model.even_start": True}


def as_json(config):
    return dict(flatten(json.loads(json.dumps(config.to_dict()))))


@pytest.mark.parametrize("name", DOCUMENTED["names"])
def test_a_name_is_there_and_takes_its_arguments(name):
    found = pkgutil.resolve_name(name)
    if parameters := DOCUMENTED["names"][name].split():
        signature = inspect.signature(found)
        positional = [name for name in parameters if not name.startswith("*")]
        assert list(signature.parameters)[: len(positional)] == positional
        signature.bind(**{name.lstrip("*"): None for name in parameters})


@pytest.mark.parametrize("command", DOCUMENTED["flags"])
def test_a_command_has_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    offered = re.findall(r"--[\w-]+", capsys.readouterr().out)
    assert set(DOCUMENTED["flags"][command].split()) <= set(offered)


def test_every_setting_has_its_default():
    config = default_config()
    config.model.name = resolve(config).model.name  # It is unset, for `train.init_from` to give.
    assert DOCUMENTED["settings"].items() <= as_json(config).items()


@pytest.mark.parametrize("preset", DOCUMENTED["presets"])
def test_a_preset_resolves_to_its_values(preset):
    expected = {name: CHANGED.get(name, x) for name, x in DOCUMENTED["presets"][preset].items()}
    assert expected.items() <= as_json(resolve(load_config(preset))).items()
