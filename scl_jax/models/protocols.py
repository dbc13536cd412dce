"""What a model may offer beyond its scores. It does so by having the members named here."""

from typing import Any, Protocol, runtime_checkable

import optax
from jaxtyping import Array

from scl_jax.core.geometry import Geometry
from scl_jax.models.outputs import Head, Outputs, Panels

PRETRAINED = "pretrained"  # The collection of variables that training leaves as they are.


@runtime_checkable
class HasFrontEnd(Protocol):
    """Training never changes its first stage, and so computes it just once for each problem.

    Its `__call__` must run `front_end` and `reason` in turn.
    """

    def front_end(self, panels: Panels) -> Any:
        """Returns descriptors: an array or a pytree, whose first axes are batch and panel."""

    def reason(self, descriptors: Any, train: bool = False) -> Any:
        """Returns what the model does, given the descriptors."""


@runtime_checkable
class HasPretrainedStage(Protocol):
    """It contains another model, which was trained before.

    Its field is set to that model's variables. It keeps a copy as its only entry in the
    collection `PRETRAINED`, so that its own weights are complete.
    """

    pretrained: Any

    def pretrained_stage(self) -> tuple[str, str]:
        """Returns that model's name in the table, and where its weights are."""


@runtime_checkable
class Explains(Protocol):
    """It can split a score among its heads, for `solve --explain`."""

    def contributions(self, variables: Any, panels: Panels, better: Any, worse: Any) -> Array:
        """Splits the gap between two candidates' scores in one problem, as (head, relation)."""

    def heads(self) -> list[Head]:
        """Names the rows of `contributions`."""


@runtime_checkable
class FindsObjects(HasFrontEnd, Explains, Protocol):
    """Its descriptors are the `Scenes` of `scl_objects`, from which `solve` reads the rules."""

    def findings(self, variables: Any, scenes: Any, count: Any) -> tuple[Outputs, Array]:
        """Returns one problem's outputs, and `contributions` for its best two candidates.

        Only the first `count` candidates take part in that.
        """


@runtime_checkable
class AdaptsOptimizer(Protocol):
    """It changes how its weights are updated."""

    def adapt_optimizer(self, optimizer: optax.GradientTransformation) -> Any:
        """Returns the optimiser that training uses."""


@runtime_checkable
class HasEncoders(Protocol):
    """It has the forms of `machine.encoder`, which share their weights."""

    def with_encoder(self, form: str) -> Any:
        """Returns the same model in that form."""


@runtime_checkable
class TakesGeometry(Protocol):
    """Its field is set to the data's geometry. Any other model gets only the standard one."""

    geometry: Geometry
