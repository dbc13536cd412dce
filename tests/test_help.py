"""`--help` has examples that parse, and every setting with the default that it really has."""

import re
import shlex
import subprocess
import sys

import pytest

from scl_jax.cli.commands import COMMANDS
from scl_jax.cli.flags import parse
from scl_jax.cli.manual import settings_tables
from scl_jax.config import default_config, load_config, resolve
from scl_jax.main import main
from scl_jax.settings import flatten


def help_of(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    assert stop.value.code == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_examples_of_itself_with_valid_settings(command, capsys):
    examples = re.findall(r"^  scl-jax (.*)", help_of(command, capsys), re.M)
    assert examples
    for example in examples:
        flags = parse(shlex.split(example), COMMANDS, None)
        assert flags.command == command
        if flags.config:
            resolve(load_config(flags.config, flags.overrides))


def test_train_lists_every_setting(capsys):
    text = help_of("train", capsys)
    entries = " ".join(re.findall(r"^ {2,4}\S.*", text, re.M))
    named = set(re.findall(r"[\w.]+", entries))
    assert {name for name, _ in flatten(default_config().to_dict())} <= named
    assert "train.batch_size (scl_plus: 32; scl: 128)\n      The number of problems" in text
    assert "](" not in text


def real_defaults(title):
    """Returns the settings that a column of the page is about, if it is about one model."""
    model = "scl_plus" if title == "Setting" else title.removeprefix("Setting of ")
    if model not in ("scl", "scl_plus", "scl_objects"):
        return {}
    return dict(flatten(resolve(load_config("raven.py", {"model.name": model})).to_dict()))


def test_the_defaults_on_the_page_are_the_real_ones():
    checked = 0
    for header, rows in settings_tables():
        for column, title in enumerate(header[1:-1], 1):
            real = real_defaults(header[0] if title == "Default" else title)
            for row in rows:
                for name, cell in zip(row[0].split(", "), row[column].split(", "), strict=False):
                    if real.get(name) not in (None, "", ()) and " " not in cell:
                        value = f"{real[name]:g}" if type(real[name]) is float else str(real[name])
                        assert cell.replace(",", "") == value, name
                        checked += 1
    assert checked > 70


def test_help_imports_no_jax():
    code = "import sys, atexit; atexit.register(lambda: print('jax' in sys.modules));"
    code += "from scl_jax.main import main; main(['train', '--help'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("False\n")
