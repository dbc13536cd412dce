"""Whatever a file, a setting or the machine can cause ends in a refusal that names the cause."""

import os
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from processes import limited
from tiny_runs import CONFIG, PUZZLE

from scl_jax import UserError
from scl_jax.config import default_config, override, resolve
from scl_jax.main import main
from scl_jax.models import SCL
from scl_jax.models.scl.fast.heads import native_relations
from scl_jax.runtime.devices import Devices
from scl_jax.settings import flatten


def cut(path):
    os.truncate(path, path.stat().st_size // 2 - 3)


@pytest.mark.parametrize("name", ["results.json", "predictions.csv", "config.json"])
def test_a_cut_file_of_a_run_is_named_and_training_mends_it(name, trained, run, refused):
    expected = run("compare", trained)
    cut(trained / name)
    assert name in refused("compare", trained)
    run(CONFIG, f"--workdir={trained}")
    assert run("compare", trained) == expected


@pytest.mark.parametrize("line", ['{"step": 4, "sec', "[4]\n", '{"loss": 1}\n', "\0\0\0\n"])
def test_damaged_curves_are_named_and_drawn_up_to_there(line, trained, run):
    first = (trained / "metrics.jsonl").read_text().splitlines(keepends=True)[0]
    (trained / "metrics.jsonl").write_text(first + line)
    run("compare", trained, f"--plot={trained}/curves.png")
    assert "metrics.jsonl is damaged at line 2" in run.messages
    assert (trained / "curves.png").exists()


@pytest.mark.parametrize(
    "name", ["dataset_info.json", "features.json", "metadata.json", "*-test.*"]
)
def test_a_cut_file_of_a_dataset_is_named(name, finished, tmp_path, run, refused):
    folder = Path(run("prepare", CONFIG, f"--config.data.dir={tmp_path}")["path"])
    cut(path := next(folder.glob(name)))
    command = ("eval", CONFIG, f"--model={finished}")
    assert path.name in refused(*command, f"--config.data.dir={tmp_path}")
    prepared = ("--config.data.layouts=", "--config.data.problems_per_layout=None")
    assert path.name in refused(*command, f"--source={folder}", *prepared)


def test_none_is_a_settings_default_or_is_refused_by_name(subtests):
    usual = resolve(default_config())
    for name, _ in flatten(default_config().to_dict()):
        with subtests.test(name):
            try:
                assert resolve(override(default_config(), {name: None})) == usual
            except UserError as error:
                assert name in str(error)


@pytest.mark.parametrize("name", ["seed", "data.seed", "train.log_every", "train.micro_batches"])
def test_a_setting_that_needs_a_value_refuses_none(name, tmp_path, refused):
    error = refused(CONFIG, f"--config.{name}=None", f"--workdir={tmp_path}")
    assert f"{name} cannot be None" in error
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_running_out_of_memory_names_the_settings_that_help(tmp_path):
    flags = ("--config.train.batch_size=65536", "--config.model.width=4096")
    status, messages = limited(CONFIG, *flags, f"--workdir={tmp_path}", data=4 << 30)
    assert status == 2, messages
    assert "The memory ran out.\nDouble train.micro_batches" in messages


def test_an_error_in_a_users_code_gives_its_line(tmp_path, refused, monkeypatch):
    code = Path(CONFIG.removeprefix("--config=")).read_text().replace('"tiny"', '"broken"')
    (path := tmp_path / "broken.py").write_text(code.replace("jnp.arange", "jnp.arrange"))
    line = code[: code.index("jnp.arange")].count("\n") + 1
    flags = [f"--config={path}", f"--workdir={tmp_path}/run"]
    assert f"{path}, line {line}: AttributeError" in refused(*flags)
    monkeypatch.setenv("SCL_JAX_TRACEBACK", "1")
    with pytest.raises(AttributeError):
        main(flags)


@pytest.mark.parametrize(
    "start", ["import slow_to_load", "weakref.finalize(set(), signal.raise_signal, 2)"]
)
def test_ctrl_c_waits_for_an_import_and_is_not_lost_in_a_callback(start, tmp_path):
    (tmp_path / "slow_to_load.py").write_text(
        "import signal\nsignal.raise_signal(2)\nprint('loaded')"
    )
    lines = ["import signal, sys, time, weakref"]
    lines += [
        f"sys.path.append({str(tmp_path)!r})",
        start,
        "for _ in range(3000): time.sleep(0.01)",
    ]
    (tmp_path / "config.py").write_text("\n".join(lines))
    status, messages = limited("prepare", f"--config={tmp_path}/config.py")
    assert (status, messages) == (130, "loaded\n" * ("import" in start) + "Stopped.\n")


def test_another_programs_checkpoint_is_told_apart(clean, tmp_path, refused):
    torch = pytest.importorskip("torch")
    saved = {"model": {"vision.net.0.weight": torch.ones(2)}, "best": np.float64(0.9)}
    torch.save(saved, path := tmp_path / "theirs.pth")
    error = refused("solve", f"--model={path}", clean / PUZZLE)
    assert "such as vision.net.0.weight" in error
    assert "github.com/dhh1995/SCL" in error


def test_tracking_without_attributes_is_refused_before_training(source, tmp_path, refused):
    for path in source.rglob("*.xml"):
        path.unlink()
    flags = (f"--config.data.source={source}", "--config.data.layouts=Center")
    error = refused(CONFIG, *flags, "--config.train.track_composition", f"--workdir={tmp_path}/run")
    assert "train.track_composition" in error
    assert not (tmp_path / "run/metrics.jsonl").exists()


@pytest.mark.slow
def test_more_shards_than_the_limit_on_open_files_can_be_read(tmp_path, run, monkeypatch):
    monkeypatch.setattr("data_builders.pgm.builder.Pgm.SPAN", 1)
    flags = ("--config.data.name=pgm", "--config.data.layouts=", "--config.train.augment=")
    size = ("--config.data.problems_per_layout=150", f"--config.data.dir={tmp_path}")
    folder = Path(run("prepare", CONFIG, *flags, *size)["path"])
    assert len(list(folder.glob("*-train.*"))) == 120
    status, messages = limited(CONFIG, *flags, *size, f"--workdir={tmp_path}/run", nofile=80)
    assert status == 0, messages


@pytest.mark.parametrize("panels", [9, 12, 20])
def test_the_c_kernels_are_never_given_another_number_of_panels(panels):
    grey = np.random.default_rng(0).integers(0, 256, (1, 16, 32, 32), np.uint8)
    params = jax.eval_shape(SCL().init, jax.random.key(0), grey)["params"]
    experts = [expert["mlp"] for expert in params["relations"]["network"].values()]
    with pytest.raises(ValueError, match="The C kernel takes"):
        jax.eval_shape(native_relations, experts, np.zeros((1, panels, 80), np.float32))


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/memory.max": "1000", "slurm/job/step/memory.max": "max"},
        ),
        ("4:cpu,memory:/job", {"cpu,memory/job/memory.limit_in_bytes": "1000"}),
        ("4:memory:/hidden", {"memory/memory.limit_in_bytes": "1000"}),
    ],
)
def test_the_limit_of_any_control_group_is_respected(membership, limits, tmp_path, monkeypatch):
    for name, text in (limits | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr("scl_jax.runtime.memory._MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr("scl_jax.runtime.memory._CGROUPS", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2000))
    assert Devices(1).memory() == 1000
