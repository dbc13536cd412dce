"""`train`, with the callbacks that the settings ask for. The loop itself knows no analysis."""

import os
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from scl_jax.config import resolve
from scl_jax.data.devices import connect
from scl_jax.messages import show_messages
from scl_jax.training import run
from scl_jax.training.loop import Callback


def train(
    config: ConfigDict, workdir: str | os.PathLike[str], callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    """Prepares the data, trains or resumes, and tests the best-validated weights.

    Args:
      config: As `load_config` or `default_config` returns it.
      workdir: The run folder. With `config.seeds`, it gets one run folder for each.
      callbacks: Each is called at every validation with the step and the variables, and
        returns numbers to log.

    Returns:
      What `results.json` holds.
    """
    show_messages()
    config = resolve(config)
    connect(config.machine)
    if config.train.track_composition:
        from scl_jax.analysis.tracking import CompositionTracker

        callbacks = [*callbacks, CompositionTracker(config)]
    return run.train_and_test(config, workdir, callbacks)
