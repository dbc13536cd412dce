"""`--help` has examples that parse. It and the reference describe every setting."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from reference_data import ROOT

from scl_jax.cli.commands import COMMANDS
from scl_jax.cli.flags import parse
from scl_jax.config import default_config, load_config, resolve
from scl_jax.main import main
from scl_jax.models import MODELS
from scl_jax.settings import flatten

REFERENCE = ROOT / "docs/reference.md"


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
    words = " ".join(help_of("train", capsys).split())
    named = set(re.findall(r"[\w.]+", words))
    assert {name for name, _ in flatten(default_config().to_dict())} <= named
    assert "train.batch_size (scl_plus: 32; scl: 128) The number of problems" in words
    assert "data.answers=i-raven How wrong answers" in words


def test_the_reference_is_current(tmp_path):
    """If it fails, run `python -m scl_jax.cli.manual docs/reference.md`."""
    page = shutil.copy(REFERENCE, tmp_path)
    # Other tests have registered models in this process.
    subprocess.run([sys.executable, "-m", "scl_jax.cli.manual", page], cwd=ROOT, check=True)
    assert REFERENCE.read_text() == (tmp_path / REFERENCE.name).read_text()


def test_the_reference_describes_every_setting_of_ours():
    ours = [x for x in MODELS.values() if x.module.__module__.startswith("scl_jax.")]
    names = {f"model.{name}" for model in ours for name in model.settings}
    names |= {x for x, _ in flatten(default_config().to_dict()) if not x.startswith("model.")}
    listed = re.findall(r"^- `([\w.]+)\S*`: \S", REFERENCE.read_text(), re.M)
    in_table = re.findall(r"^\| `([\w.]+)` \|.* \S+ \|$", REFERENCE.read_text(), re.M)
    assert names - {*listed, *in_table} == set()


@pytest.mark.parametrize("command", [[], ["solve"]])
def test_help_imports_no_jax(command):
    code = "import sys, atexit; atexit.register(lambda: print('jax' in sys.modules));"
    code += f"from scl_jax.main import main; main({[*command, '--help']})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("False\n")
