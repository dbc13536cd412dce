"""Shows that each baseline can learn: it must fit 64 generated Center problems to 90%.

    python benchmarks/fit_baselines.py [MODEL ...]

Each keeps its own loss and optimiser. To be quick, the panels are small and the rate is raised.
Accuracy is on the same 64 problems, in evaluation mode. The exit status is 1 if any falls short.
"""

import sys
import time

import numpy as np

from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, draw
from scl_jax.config import load_config, resolve
from scl_jax.core.panels import resize
from scl_jax.data.feeds import batch_rows
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.training.stepper import make_stepper

# The side, and the rate.
MODELS = {
    "lstm": (48, 3e-3),
    "cnn_mlp": (48, 1e-3),
    "wren": (32, 3e-4),
    "resnet18": (32, 3e-4),
    "copinet": (16, 1e-3),
    "predrnet": (16, 1e-3),
    "len": (32, 1e-2),
    "t_len": (32, 1e-2),
    "mxgnet": (32, 1e-3),
    "wild_resnet": (16, 3e-4),
    "sran": (8, 1e-4),
}
_COUNT, _BATCH, _MOST_STEPS = 64, 16, 600


def fit(name: str) -> float:
    """Trains one model until it fits, prints a row of Markdown, and returns its accuracy."""
    start, (side, rate) = time.perf_counter(), MODELS[name]
    problems = [RavenGenerator().problem(LAYOUTS[0], k) for k in range(_COUNT)]
    panels = np.stack([resize(draw(p.layout, p.scenes), side) for p in problems])
    target = np.array([p.target for p in problems], np.int32)
    settings = {"model.name": name, "train.learning_rate": rate, "train.augment": ()}
    config = resolve(load_config("configs/raven.py", settings))
    stepper = make_stepper(config, Devices(1), _MOST_STEPS, steps_per_epoch=_MOST_STEPS)
    state, predict = stepper.init(0, {"panels": panels[:1]}), machine.jit(stepper.task.predict)
    for step, rows in enumerate(batch_rows(0, 0, _MOST_STEPS, _BATCH, _COUNT), start=1):
        batch = {"panels": panels[rows], "target": target[rows]}
        (state,), _ = stepper.on_batches([state], [batch])
        if step % 12 == 0:
            scores = predict(state.variables, {"panels": panels})["log_probabilities"]
            if (accuracy := float(np.mean(scores.argmax(-1) == target))) >= 0.9:
                break
    seconds = time.perf_counter() - start
    print(f"| `{name}` | {side} | {step} | {100 * accuracy:.0f} | {seconds:.0f} |", flush=True)
    return accuracy


if __name__ == "__main__":
    machine.keep_freed_memory()
    accuracies = [fit(name) for name in sys.argv[1:] or MODELS]
    sys.exit(min(accuracies) < 0.9)
