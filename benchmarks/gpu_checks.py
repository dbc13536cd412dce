"""The checks of `gpu_report.py`, which runs this file once for each of them.

A check yields its figures as it gets them, and raises an exception if it fails.
"""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import train_speed
from contenders import our_loop

import scl_jax
from data_builders.drawings.generator import drawing
from scl_jax.config import settings_of
from scl_jax.core.geometry import STANDARD
from scl_jax.data.patches import PatchNumbering, PatchTables
from scl_jax.data.pictures import draw_sheet
from scl_jax.files.paths import without_folders
from scl_jax.models import MODELS, SCL
from scl_jax.models.scl.fast.patch_encoder import Patches
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.storage.weights import find_weights
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.training.encoders import distance
from scl_jax.training.loop import Interrupted
from scl_jax.training.stepper import make_stepper

Figures = Iterator[tuple[str, Any]]

RESULT = "result.json"
BUILT_IN = [name for name, model in MODELS.items() if model.module.__module__.startswith("scl_jax")]
# Relative errors of the scores, the statistics and the worst part's gradient. From Ampere on,
# float32 products are TF32, and keep only as many digits as float16.
TOLERANCES = {
    "float32": (1e-2, 2e-3, 0.15),
    "float16": (1e-2, 2e-3, 0.15),
    "bfloat16": (5e-2, 1e-2, 0.3),
}


@dataclasses.dataclass(frozen=True)
class Size:
    """How much the checks do.

    Attributes:
      default_run: The settings in which the default model's run differs from the default.
      least_accuracy: What that run must score. Chance is 0.125.
      side, batch, problems_per_layout, seconds: For the timings of `scl`.
      whole: The problems for each layout in the last timing.
      steps: For each of the other models.
    """

    default_run: dict[str, Any]
    least_accuracy: float
    side: int
    batch: int
    problems_per_layout: int
    seconds: float
    whole: int
    steps: int


_RUN = {"data.problems_per_layout": 1000, "train.steps": 3000, "train.eval_every": 1000}
_TINY_RUN = {
    "data.layouts": "Center",
    "data.problems_per_layout": 3000,
    "data.image_size": 48,
    "train.steps": 400,
    "train.eval_every": 100,
    "train.learning_rate": 0.006,
}
SIZES = {
    "full": Size(
        _RUN, 0.5, side=160, batch=128, problems_per_layout=250, seconds=6, whole=10_000, steps=12
    ),
    "tiny": Size(
        _TINY_RUN, 0.3, side=32, batch=4, problems_per_layout=10, seconds=0.1, whole=10, steps=1
    ),
}


class Skipped(Exception):
    """A check does not apply to this machine."""


def device(size: Size, folder: Path) -> Figures:
    """JAX has a GPU, unless this is a rehearsal."""
    yield from machine.describe().items()
    yield "precision", machine.choose_precision("auto", jax.devices()[0])
    _require(jax.default_backend() == "gpu" or size is SIZES["tiny"], "JAX sees no GPU")


def default_model(size: Size, folder: Path) -> Figures:
    """It trains on generated problems, stops at a signal, resumes, and tests well above chance."""
    config = scl_jax.load_config("configs/raven.py", size.default_run)

    def stop(step: int, variables: Any) -> dict[str, float]:
        os.kill(os.getpid(), signal.SIGTERM)
        return {}

    with contextlib.suppress(Interrupted):
        scl_jax.train(config, folder / "run", [stop])
    results = scl_jax.train(config, folder / "run")
    yield from ((key, results[key]) for key in ("resumed_from_step", "steps", "final_loss"))
    yield "problems a second", round(results["problems_per_second"])
    accuracy = results["test"]["accuracy"]
    yield "test accuracy", accuracy
    _require(0 < results["resumed_from_step"] < results["steps"], "the run did not resume")
    _require(accuracy >= size.least_accuracy, f"the accuracy is below {size.least_accuracy}")


def solve(size: Size, folder: Path) -> Figures:
    """It answers and explains pictures of generated problems, one of each layout."""
    panels, targets = train_speed.problems(7, 160)
    answers, seconds = [], []
    for index, problem in enumerate(panels):
        path = folder / f"{index}.png"
        path.write_bytes(draw_sheet(problem, STANDARD))
        started = time.perf_counter()
        answers.append(scl_jax.solve(path, explain=True))
        seconds.append(time.perf_counter() - started)
    right = int((targets == [x.answer for x in answers]).sum())
    yield "right", f"{right} of {len(targets)}"
    yield "seconds for the first and the last", [round(seconds[0], 2), round(seconds[-1], 2)]
    _require(right >= len(targets) - 1, "too many answers are wrong")
    _require(any(x.rules for x in answers), "no answer has an explanation")


def form(name: str, size: Size, folder: Path) -> Figures:
    """A form of `scl` agrees with the plain form on the CPU, and trains at some rate."""
    card = jax.devices()[0]
    if name == "fused" and not machine.can_run_kernel(card):
        raise Skipped("it needs a Hopper GPU and jax 0.11")
    precision = machine.choose_precision("auto", card)
    errors = errors_of(name, precision)
    yield "errors of scores, statistics and gradient", [float(f"{x:.2g}") for x in errors]
    config = train_speed.settings(size)
    config.machine.encoder = name
    train = our_loop(config)
    train(2)
    steps, seconds = 1, 0.0
    while seconds < size.seconds / 2:
        steps, started = 2 * steps, time.perf_counter()
        train(steps)
        seconds = time.perf_counter() - started
    yield "problems a second", round(size.batch * steps / seconds)
    _require(np.less(errors, TOLERANCES[precision]).all(), "it differs from the plain form")


def pytorch(contender: str, size: Size, folder: Path) -> Figures:
    """`train_speed.py` meets its targets against one of PyTorch's loops."""
    if not importlib.util.find_spec("torch"):
        raise Skipped("PyTorch is not installed")
    return _train_speed(size, size.problems_per_layout, contender, "scl-jax")


def whole_set(size: Size, folder: Path) -> Figures:
    """`scl` keeps its rate with all 42,000 problems on the card, whose tables are longer."""
    return _train_speed(size, size.whole, "scl-jax")


def model(name: str, size: Size, folder: Path) -> Figures:
    """It takes some steps, with a finite loss, and its weights move."""
    settings = {"model.name": name, "train.batch_size": 4, "machine.encoder": "banded"}
    config = settings_of(
        scl_jax.load_config("configs/raven.py", settings | {"train.warmup_steps": 0})
    )
    data, assets = _four_examples(name, config.data.image_size)
    devices = Devices(1)
    stepper = make_stepper(config, devices, 100, 100, assets)
    if isinstance(stepper.task, PuzzleTask):
        data = stepper.task.on_host(data)
    data = devices.replicate(machine.jit(stepper.task.preprocess)(data))
    state = stepper.init(0, data)
    rows = np.tile(np.arange(4), (1, size.steps, 1))
    (later,), metrics = stepper.on_resident([state], data, rows)
    loss = metrics["loss"][-1].item()
    yield "last loss", loss
    moved = distance(later.variables["params"], state.variables["params"])
    _require(np.isfinite(loss) and 0 < moved < 1, f"the weights moved by {moved:.2g}")


CHECKS: dict[str, Callable[[Size, Path], Figures]] = {
    "device": device,
    "default-model": default_model,
    "solve": solve,
    **{f"form:{x}": functools.partial(form, x) for x in ("patches", "banded", "fused", "plain")},
    **{x: functools.partial(pytorch, x) for x in ("torch-eager", "torch-tuned")},
    **{f"model:{x}": functools.partial(model, x) for x in BUILT_IN if x not in ("scl", "scl_plus")},
    "whole-set": whole_set,
}


def errors_of(form: str, precision: str) -> list[float]:
    """Returns how far a form's scores, statistics and gradient are from the plain form's on a CPU.

    The weights are trained ones, and the problems generated.
    """
    weights = find_weights("iraven-scl")
    panels, _ = train_speed.problems(4, weights.image_size)
    network = SCL(encoder=form.replace("patches", "banded"), dtype=jnp.dtype(precision))
    inputs = patches_of(panels) if form == "patches" else panels
    gradients, outputs = training_pass(network, weights.variables, inputs)
    with jax.default_device(jax.devices("cpu")[0]):
        expected_gradients, expected = training_pass(SCL(), weights.variables, panels, jax.jit)
    of_parts = [distance(gradients[name], expected_gradients[name]) for name in gradients]
    return [*map(distance, outputs, expected), float(np.max(of_parts))]


def patches_of(panels: np.ndarray) -> Patches:
    """Returns the distinct patches of one batch."""
    numbering = PatchNumbering(panels.shape[-1])
    numbers = numbering(panels)
    tables = PatchTables(numbers, tuple(numbering.tables(numbers)), panels.shape[-1])
    tables = tables.sized_for(np.arange(len(panels))[None])
    return machine.jit(lambda x: x.select(x.numbers, 1)[0], brief=True)(tables)


def training_pass(network: SCL, variables: Any, inputs: Any, jit: Any = None) -> Any:
    """Returns the gradient of the mean score, and then the scores and the statistics.

    The loss would not do. It has hardly a gradient for problems that are solved, and for an
    untrained network its gradient is a small difference of large terms, which rounding swamps.
    """

    def mean_score(params: Any, inputs: Any) -> Any:
        own = {**variables, "params": params}
        outputs, stats = network.apply(own, inputs, True, mutable="batch_stats")
        return outputs.scores.mean(), (outputs.scores, stats)

    compiled = (jit or machine.jit)(jax.grad(mean_score, has_aux=True))
    return jax.device_get(compiled(variables["params"], inputs))


def _train_speed(size: Size, problems_per_layout: int, *contenders: str) -> Figures:
    flags = [f"--side={size.side}", f"--batch={size.batch}", f"--seconds={size.seconds}"]
    flags += [f"--problems-per-layout={problems_per_layout}", "--only", *contenders]
    command = [sys.executable, train_speed.__file__, *flags]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    lines = without_folders(done.stdout).splitlines()[1:]
    yield from ((f"line {k}", line) for k, line in enumerate(lines, 1))
    # A rehearsal's sizes are not those of the targets.
    is_excused = size is SIZES["tiny"] and "MISSED" in done.stdout
    _require(done.returncode == 0 or is_excused, "a target was missed, or a contender failed")


def _four_examples(name: str, side: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a batch for a model, and its dataset's assets."""
    if name == "detector":
        return {key: np.stack([drawing(0, k)[key] for k in range(4)]) for key in drawing(0, 0)}, {}
    if "raven" in MODELS[name].datasets:
        return dict(zip(("panels", "target"), train_speed.problems(4, side), strict=True)), {}
    tokens = np.random.default_rng(0).integers(3, 9, (2, 4, 6), np.int32)
    targets = tokens[1] if name == "can" else np.float32(tokens[1, :, :1] > 5)
    assets = {"vocabulary": {"kind": "words", "tokens": [""] * 9}, "labels": ["a"]}
    return {"inputs": tokens[0], "targets": targets}, assets | {"data": MODELS[name].datasets[-1]}


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def main(name: str, folder: str, size: str) -> None:
    """Runs a check, and writes its status with all the figures that it got to."""
    machine.use_compilation_cache()
    result: dict[str, Any] = {"status": "failed"}
    try:
        result.update(CHECKS[name](SIZES[size], Path(folder)))
        result["status"] = "passed"
    except Skipped as reason:
        result |= {"status": "skipped", "reason": str(reason)}
    except Exception as error:
        reason = without_folders(f"{type(error).__name__}: {error}")
        result["reason"] = reason.partition("\n")[0][:300]
        raise
    finally:
        Path(folder, RESULT).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
