"""From an experiment and a budget to a list of runs."""

import contextlib
import copy
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_builders.common.regimes import ALL
from scl_jax.config import default_config, model_name, override, resolve
from scl_jax.core.errors import UserError, unknown
from scl_jax.data.registry import GENERATOR_SETTINGS, find_dataset
from scl_jax.experiments.catalogue import BUDGETS, EXPERIMENTS, Experiment
from scl_jax.files.sharing import shareable_setting
from scl_jax.models.registry import MODELS, find_model
from scl_jax.storage.migrations import first_defaults
from scl_jax.storage.run_files import read_record
from scl_jax.storage.run_folder import binding_settings
from scl_jax.storage.sources import find_weights


@dataclasses.dataclass(frozen=True)
class Job:
    """One training run, with a resolved config.

    Attributes:
      digest: If `model` names weights that are only to be tested, a digest of them.
      start: The run whose best weights it starts from.
    """

    model: str
    variant: str
    config: ConfigDict
    digest: str = ""
    start: "Job | None" = None

    @property
    def is_trained(self) -> bool:
        """Whether its weights are given."""
        return bool(self.digest)

    @property
    def folder(self) -> str:
        """Its name in the work folder. Experiments that need the same run share it."""
        is_usual = self.config.train.precision == find_model(self._network).recipe.precision
        return self._stem if is_usual else f"{self._stem}-{self.config.train.precision}"

    def folder_in(self, workdir: Path) -> Path:
        """Returns its folder. The first release gave runs of every precision the same name."""
        precision = self.config.train.precision
        with contextlib.suppress(UserError, OSError):
            found = read_record(workdir / self._stem)["config"]["train"].get("precision")
            return workdir / (self._stem if found == precision else f"{self._stem}-{precision}")
        return workdir / self.folder

    @property
    def _network(self) -> str:
        return self.config.model.name

    @property
    def _stem(self) -> str:
        model = find_model(self._network).settings
        model |= {k: x for k, x in first_defaults(self._network).items() if k in model}
        usual = default_config().to_dict() | {"model": model}
        own, defaults = binding_settings(self.config.to_dict()), binding_settings(usual)
        # Defaults are left out, so that a release with more settings finds the same folders.
        changed = {name: x for name, x in own.items() if x != defaults.get(name)}
        train = self.config.train
        size = [self.config.data.source, train.steps, train.epochs]
        size += [train.most_epochs] if train.most_epochs else []
        size += [regime] if (regime := self.config.data.regime) not in ("", ALL) else []
        size += [self.start.folder] if self.start else []
        size += [train.init_from] if train.init_from else []
        digest = hashlib.sha256(json.dumps([changed, size], sort_keys=True).encode())
        return f"{self.digest or self._network}-{digest.hexdigest()[:10]}"


@dataclasses.dataclass(frozen=True)
class Plan:
    """The runs of one table. `conditions` says in words how they are trained."""

    name: str
    experiment: Experiment
    jobs: list[Job]
    conditions: str
    is_equal_time: bool = False


def plan(
    name: str,
    budget: str = "paper",
    overrides: Mapping[str, Any] | None = None,
    models: Sequence[str] = (),
    only: Sequence[str] = (),
    base: ConfigDict | None = None,
) -> Plan:
    """Lists an experiment's runs, and checks every one's settings.

    Args:
      name: A key of `EXPERIMENTS`.
      budget: A key of `BUDGETS`.
      overrides: Settings for every run. They win over the budget's and the experiment's.
      models: These in place of the experiment's. The default is `base`'s model, if it is given.
        An experiment that `takes_weights` also takes whatever `load` does.
      only: The variants to run. None named means all.
      base: The config that each run starts from.
    """
    for kind, value, known in (("experiment", name, EXPERIMENTS), ("budget", budget, BUDGETS)):
        if value not in known:
            raise unknown(kind, value, known)
    experiment, overrides = EXPERIMENTS[name], dict(overrides or {})
    for variant in set(only) - experiment.variants.keys():
        raise unknown(f"variant of {name}:", variant, experiment.variants)
    for setting in overrides.keys() & {k for x in experiment.variants.values() for k in x}:
        raise UserError(f"{name} varies {setting} itself. Choose among its variants with --only.")
    if "model.name" in overrides:
        if models:
            raise UserError("Give --models or model.name, not both.")
        models = [overrides.pop("model.name")]
    models = models or ([model_name(base)] if base is not None else experiment.models)
    jobs = []
    for model, variant in itertools.product(dict.fromkeys(models), experiment.variants):
        if variant in only or not only:
            config = copy.deepcopy(base) if base is not None else default_config()
            is_trained = experiment.takes_weights and model not in MODELS
            weights = find_weights(model) if is_trained else None
            network = weights.model["name"] if weights else model
            override(config, _settings(experiment, budget, network, config, overrides))
            override(config, overrides | dict(experiment.variants[variant]))
            if config.train.init_from and experiment.withholds_rules:
                raise UserError(
                    f"{name} keeps rules from training, and train.init_from may have learned them."
                )
            if weights:
                digest = f"weights-{weights.digest()[:10]}"
                jobs.append(Job(model, variant, resolve(config), digest))
                continue
            for seed in resolve(config).seeds or [config.seed]:
                seeded = override(config, {"seed": seed, "seeds": ()})
                start = _start(experiment, model, variant, seeded)
                jobs.append(Job(model, variant, resolve(seeded), start=start))
    changes = ", ".join(f"{key}={shareable_setting(key, x)}" for key, x in overrides.items())
    conditions = f"Budget {budget}: {BUDGETS[budget].description}."
    return Plan(name, experiment, jobs, conditions + f" Changed: {changes}." * bool(changes))


def check_index(index: int | None, jobs: Sequence[Job]) -> None:
    """Refuses an `--index` that names none of the runs."""
    if index is not None and index not in range(len(jobs)):
        raise UserError(f"--index must be from 0 to {len(jobs) - 1}, not {index}.")


def _start(experiment: Experiment, model: str, variant: str, config: ConfigDict) -> Job | None:
    if variant not in experiment.starts:
        return None
    return Job(model, "", resolve(override(copy.deepcopy(config), experiment.starts[variant])))


def _settings(
    experiment: Experiment, budget: str, model: str, base: ConfigDict, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns what comes before the user's overrides, less what those make pointless."""
    settings = {**experiment.settings, "model.name": model}
    settings |= experiment.by_model.get(model, {})
    settings |= {**BUDGETS[budget].settings, **BUDGETS[budget].by_model.get(model, {})}
    valid = find_dataset(settings.get("data.name", base.data.name)).augmentations
    if not set(settings.get("train.augment", ())) <= set(valid):
        settings["train.augment"] = valid[:1]  # A budget's own are for RAVEN's rules.
    dropped = ["seeds"] * ("seed" in overrides) + ["train.steps"] * ("train.epochs" in overrides)
    if overrides.get("data.source") or base.data.source:  # The files have their own answers.
        dropped += [f"data.{name}" for name in GENERATOR_SETTINGS]
    return {key: value for key, value in settings.items() if key not in dropped}
