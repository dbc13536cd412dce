"""The functions that take a config. Each resolves it once, and hands typed settings down."""

import os
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from scl_jax.config import settings_of
from scl_jax.data.building import build_dataset, generate_files
from scl_jax.data.dataset import Dataset
from scl_jax.runtime.devices import connect
from scl_jax.runtime.messages import show_messages
from scl_jax.tasks.task import Callback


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
    settings = settings_of(config)
    connect(settings.machine)
    if settings.train.track_composition:
        from scl_jax.analysis.tracking import CompositionTracker

        callbacks = [*callbacks, CompositionTracker(settings)]
    from scl_jax.training.session import run_session  # `prepare` need not wait for Orbax.

    return run_session(settings, workdir, callbacks)


def prepare(config: ConfigDict) -> Dataset:
    """Builds the dataset that a config describes, unless it exists, and opens it."""
    return build_dataset(settings_of(config).data)


def generate(config: ConfigDict, out: str) -> dict[str, object]:
    """Writes generated problems in their original file format, and says what it wrote."""
    return generate_files(settings_of(config).data, out)
