"""Every name, argument, flag, setting and preset of the first release is still there.

`stored/v1/interface.json` lists them, as read from that release's code. Never remake it.
"""

import importlib
import inspect
import json
import operator

import pytest
from reference_data import ROOT

from scl_jax.config import default_config, load_config, resolve
from scl_jax.main import main
from scl_jax.settings import flatten

OFFERED = json.loads((ROOT / "tests/stored/v1/interface.json").read_text())


def as_json(config):
    return dict(flatten(json.loads(json.dumps(config.to_dict()))))


def assert_takes(function, parameters):
    """A parameter that begins with a star was never positional."""
    signature = inspect.signature(function)
    positional = [name for name in parameters if not name.startswith("*")]
    now = [name for name in signature.parameters if name != "self"]
    assert now[: len(positional)] == positional
    own = {"self": None} if "self" in signature.parameters else {}
    signature.bind(**own, **{name.lstrip("*"): None for name in parameters})


@pytest.mark.parametrize("module", OFFERED["names"])
def test_a_module_has_its_names_and_they_take_their_arguments(module, subtests):
    for name, parameters in OFFERED["names"][module].items():
        with subtests.test(name):
            found = operator.attrgetter(name)(importlib.import_module(module))
            if parameters:
                assert_takes(found, parameters.split())


@pytest.mark.parametrize("command", OFFERED["flags"])
def test_a_command_has_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    words = capsys.readouterr().out.split()
    assert {"--config", "--json", *OFFERED["flags"][command]} <= set(words)


def test_every_setting_has_its_default():
    config = default_config()
    config.model.name = resolve(config).model.name  # It is unset, for `train.init_from` to give.
    assert OFFERED["settings"].items() <= as_json(config).items()


@pytest.mark.parametrize("preset", OFFERED["presets"])
def test_a_preset_resolves_to_its_values(preset):
    assert OFFERED["presets"][preset].items() <= as_json(resolve(load_config(preset))).items()
