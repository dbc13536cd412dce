"""The tables of models and of users' optimisers, and the building of a model from its settings."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import flax.linen as nn
import optax
from jaxtyping import Array, Float, Shaped

from scl_jax.core import limits, user_code
from scl_jax.core.errors import UserError, unknown
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.models.protocols import HasEncoders, HasPretrainedStage, TakesGeometry
from scl_jax.settings import OUR_OPTIMIZERS

# Each takes the model's `Outputs`, or its dict if it returns one, and the batch.
Loss = Callable[[Any, Mapping[str, Array]], Float[Array, ""] | Mapping[str, Float[Array, ""]]]
Measures = Callable[[Any, Mapping[str, Array]], Mapping[str, Shaped[Array, " batch"]]]

PUZZLES = ("puzzles", "raven", "pgm")  # The task stands for all its datasets.

# Fields that say how a module runs on the machine at hand, and not what it computes.
_MACHINE_FIELDS = ("dtype", "axis_name")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a model is trained unless a config says otherwise. The defaults are SCL's authors'.

    `image_size` becomes `data.image_size`, and each other field the `train` setting of its name.
    """

    image_size: int = 80
    epochs: float = 300.0
    steps: int | None = None
    batch_size: int = 128
    optimizer: str = "adamw"
    learning_rate: float = 0.005
    weight_decay: float = 0.01
    decay_all: bool = True
    warmup_steps: int = 0
    cooldown: float = 0.0
    clip_norm: float = 0.0
    augment: tuple[str, ...] = ()
    eval_every: int | None = None
    precision: str = "auto"
    most_epochs: float | None = None


# What this project's own models start from.
FAST = Recipe(
    batch_size=32,
    optimizer="soap",
    learning_rate=0.004,
    weight_decay=0.1,
    decay_all=False,
    warmup_steps=50,
    cooldown=1.0,
    clip_norm=1.0,
    eval_every=1000,
    precision="float32",
)


@dataclasses.dataclass(frozen=True)
class Model:
    """An entry of the table. `register` explains the fields."""

    module: type[nn.Module]
    recipe: Recipe
    loss: Loss | None
    task: Callable[..., Any] | None
    datasets: tuple[str, ...]
    scores_alone: bool = False
    metrics: Measures | None = None
    sees_colour: bool = False

    @property
    def takes_precision(self) -> bool:
        """Whether the module has the field `dtype`. Without it, `train.precision` is unused."""
        return "dtype" in inspect.signature(self.module).parameters

    @property
    def code(self) -> dict[str, Any]:
        """What a run records of a user's own module, loss, metrics and task."""
        digests = user_code.digests(self.module, self.loss, self.task, self.metrics)
        return {"python": user_code.PYTHON, "digests": digests}

    @property
    def settings(self) -> dict[str, Any]:
        """The module's own settings, with their defaults."""
        hidden = {*_MACHINE_FIELDS, "parent", "name"}
        if issubclass(self.module, HasEncoders):
            hidden.add("encoder")
        return {
            name: parameter.default
            for name, parameter in inspect.signature(self.module).parameters.items()
            if name not in hidden and isinstance(parameter.default, (bool, int, float, str, tuple))
        }


MODELS: dict[str, Model] = {}


def register(
    name: str,
    module: type[nn.Module],
    recipe: Recipe | None = None,
    loss: Loss | None = None,
    *,
    task: Callable[..., Any] | None = None,
    datasets: tuple[str, ...] = PUZZLES,
    scores_alone: bool = False,
    metrics: Measures | None = None,
    sees_colour: bool = False,
) -> None:
    """Makes a module available as `model.name`.

    Args:
      name: The name in configs, run folders and exported weights.
      module: Called with uint8 panels (batch, panel, side, side) and `train`. It returns
        `Outputs`, just the scores, or a dict that has `scores`. Its fields become settings
        under `model`.
      recipe: Its training defaults.
      loss: Takes the outputs and the batch with all its labels. None is cross-entropy.
        It may return a dict of terms, which are added up, and each logged.
      task: For another kind of task. It takes the module, the dataset's assets and the
        augmentations, and returns a `Task`.
      datasets: The values of `data.name` that the model can learn from, or their tasks.
      scores_alone: Promises that no candidate's score depends on another candidate, outside
        training. A solver then takes any number of them.
      metrics: Takes what the loss takes, and returns a dict of arrays with a number for each
        problem. Their means are logged in training, and are part of every report.
      sees_colour: On a dataset in colour, its panels get a last axis for red, green and blue.
        Otherwise they are turned grey.
    """
    MODELS[name] = Model(
        module, recipe or Recipe(), loss, task, datasets, scores_alone, metrics, sees_colour
    )


def find_model(name: str) -> Model:
    """Returns the table's entry for a name."""
    if name not in MODELS:
        cure = "For a model of your own, pass its config file as --config."
        raise UserError(f"{unknown('model', name, MODELS)}\n{cure}")
    return MODELS[name]


def changed_code(recorded: Mapping[str, Any] | None, model: Model) -> list[str]:
    """Returns the user's functions and classes that are not as an earlier `model.code` has them."""
    if not recorded or recorded["python"] != user_code.PYTHON:
        return []
    then, now = recorded["digests"], model.code["digests"]
    return sorted(name for name in then.keys() | now.keys() if then.get(name) != now.get(name))


def build(
    settings: Mapping[str, Any],
    geometry: Geometry = STANDARD,
    encoder: str = "",
    pretrained: Any = None,
    **machine: Any,
) -> nn.Module:
    """Returns the module for `config.model`, with those of the machine's choices it takes."""
    model = find_model(settings["name"])
    own = {key: _frozen(value) for key, value in settings.items() if key != "name"}
    if strange := own.keys() - model.settings.keys():
        raise unknown(f"setting of the model {settings['name']}:", min(strange), model.settings)
    if model.module.__module__.startswith("scl_jax."):
        _check_sizes(own)
    fields = inspect.signature(model.module).parameters
    taken = {key: value for key, value in machine.items() if key in fields}
    module: Any = model.module(**own, **taken)
    if encoder and isinstance(module, HasEncoders):
        module = module.with_encoder(encoder)
    if isinstance(module, HasPretrainedStage):
        module = cast(nn.Module, module).clone(pretrained=pretrained)
    if geometry == STANDARD:
        return module
    if not isinstance(module, TakesGeometry):
        raise UserError(f"The model {settings['name']} is built for {STANDARD}, not {geometry}.")
    return cast(nn.Module, module).clone(geometry=geometry)


def _check_sizes(settings: Mapping[str, Any]) -> None:
    """Each whole number of our own models is a size, and shared weights may claim any."""
    for key, value in settings.items():
        if isinstance(value, int) and value > limits.MODEL_SETTING:
            raise UserError(f"model.{key} is past the limit of {limits.MODEL_SETTING:,}.")


def _frozen(value: Any) -> Any:
    """JSON turns tuples into lists, and a module must be hashable."""
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value


def check_positive(module: nn.Module, *names: str) -> None:
    """Refuses a size below 1."""
    for name in names:
        if getattr(module, name) < 1:
            raise UserError(f"model.{name} must be above 0, not {getattr(module, name)}.")


def check_choices(module: nn.Module, **choices: Sequence[str]) -> None:
    """Refuses a value that is not among a setting's choices."""
    for name, known in choices.items():
        if getattr(module, name) not in known:
            raise unknown(f"model.{name}", getattr(module, name), known)


OptimizerMaker = Callable[[optax.Schedule], optax.GradientTransformation]

OPTIMIZERS: dict[str, OptimizerMaker] = {}


def register_optimizer(name: str, make: OptimizerMaker) -> None:
    """Makes an Optax optimiser available as `train.optimizer`, and to a `Recipe`.

    Args:
      name: The name in configs and run folders.
      make: Takes the schedule of the learning rate, as `optax.lion` does. Gradients are clipped
        to `train.clip_norm` before they reach its optimiser. Any weight decay is its own affair.
    """
    if name in OUR_OPTIMIZERS:
        raise UserError(f"The optimiser {name} is built in. Give yours another name.")
    if not callable(make):
        raise UserError(
            f"The optimiser {name} must be a function of the learning rate, "
            "as in lambda rate: optax.lion(rate, b1=0.8)."
        )
    OPTIMIZERS[name] = make


def optimizer_code(name: str | None) -> dict[str, Any]:
    """Returns what a run records of a user's optimiser. For one of ours, that is nothing."""
    if name not in OPTIMIZERS:
        return {}
    return {"python": user_code.PYTHON, "digest": user_code.digest_of(OPTIMIZERS[name])}
