"""The Scattering Compositional Learner, as its authors built it."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import optax
from einops import rearrange, repeat
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.models.layers import MLP, Residual
from scl_jax.models.outputs import Head, Outputs, Panels
from scl_jax.models.registry import check_choices, check_positive
from scl_jax.models.scattering import Scattering
from scl_jax.models.scl.fast import ENCODERS
from scl_jax.models.scl.fast import heads as fast_heads
from scl_jax.models.scl.fast.patch_encoder import PatchEncoder, Patches
from scl_jax.models.scl.recipe import tiled_start, with_joint_step

Maps = Float[Array, "batch panel channel location"]
Features = Float[Array, "batch panel feature"]
Relations = Float[Array, "batch candidate head relation"]


class SCL(nn.Module):
    """Scores each candidate by composing object, attribute and relation networks.

    The defaults are the network of the authors' code, with 137,286 parameters at side 160.

    Reference: Wu, Dong, Grosse and Ba 2020, "The Scattering Compositional Learner:
    Discovering Objects, Attributes, Relationships in Analogical Reasoning".

    Attributes:
      variant: `code` is the authors' network, and `appendix` that of the paper's Appendix A.
      features: The number of features of a panel.
      object_heads: The number of heads that share the attribute network. It must divide `features`.
      attribute_heads: The same, for the relation networks.
      relations: The number of relation outputs of each head.
      shared: False gives each head its own networks.
      start: The first weights: `authors`, or our `tiled` ones.
      joint_step: True adds an optimiser step that the scorer takes for all features together.
      encoder: The form of the convolutions: `plain`, `banded`, `fused` or `native`.
      dtype: The type of the large products. Weights, statistics and scores are float32.
      axis_name: The axis of `pmap`, if any.
      geometry: A relation network reads one value from each cell of the matrix.
    """

    variant: str = "code"
    features: int = 80
    object_heads: int = 10
    attribute_heads: int = 80
    relations: int = 5
    shared: bool = True
    encoder: str = "plain"
    dtype: DTypeLike = jnp.float32
    axis_name: str | None = None
    start: str = "authors"
    joint_step: bool = False
    geometry: Geometry = STANDARD

    def __post_init__(self) -> None:
        check_choices(self, variant=("code", "appendix"), start=("authors", "tiled"))
        if self.start == "tiled" and self.variant == "appendix":
            raise UserError("model.start=tiled needs model.variant=code, whose heads see places.")
        check_positive(self, "features", "relations")
        for name in ("object_heads", "attribute_heads"):
            heads = getattr(self, name)
            if heads < 1 or self.features % heads:
                raise UserError(f"model.{name} must divide {self.features} features, not {heads}.")
        super().__post_init__()

    @nn.compact
    def __call__(self, panels: Panels | Patches, train: bool = False) -> Outputs:
        """Takes grey values as stored, with white as 255: the context, then the candidates.

        Training gives it the panels' distinct patches in their place, where that is faster.
        """
        maps = self._encode(panels, train)
        features = self._features(maps)
        relations = self._relations(features)
        scores = MLP((128, 1), name="scorer")(self._scorer_inputs(relations))[..., 0]
        if self.is_initializing() and self.start == "tiled":
            self._start_tiled()
        return Outputs(scores, features, relations)

    def _encode(self, panels: Panels | Patches, train: bool) -> Maps:
        """The convolutional network, which sees each panel alone."""
        if isinstance(panels, Patches):
            return PatchEncoder(self.dtype, self.axis_name, name="encoder")(panels, train)
        encoder = ENCODERS[self.encoder](self.dtype, self.axis_name, name="encoder")
        return encoder(jnp.asarray(panels), train)

    def _features(self, maps: Maps) -> Features:
        """Objects, then their attributes, and a residual block over all of those."""
        if fast_heads.are_native(self, panels=maps.shape[1]):
            attributes = fast_heads.attributes(self, maps)
        else:
            attributes = self._attributes(self._objects(maps))
        return Residual(self.variant == "appendix", name="feature_residual")(attributes)

    def _objects(self, maps: Maps) -> Float[Array, "batch panel objects"]:
        """The object networks, with the outputs of each head side by side."""
        dense = MLP((self.features,), self.dtype, name="objects")
        if self.variant == "appendix":
            flat = rearrange(maps, "... channel location -> ... (channel location)")
            return Residual(appendix=True, name="object_residual")(nn.relu(dense(flat)))
        return rearrange(
            dense(maps), "... channel (head d) -> ... (head channel d)", head=self.object_heads
        )

    def _attributes(self, objects: Float[Array, "batch panel objects"]) -> Features:
        """The attribute network, scattered over the objects."""
        widths = (128, self.features // self.object_heads)
        network = _Head(widths, self.variant == "code", self.dtype, parent=None)
        return Scattering(network, self.object_heads, self.shared, name="attributes")(objects)

    def _relations(self, features: Features) -> Relations:
        """The relation networks, scattered over the features of each completed matrix."""
        if fast_heads.has_fast_relations(self):
            return fast_heads.relations(self, features)
        context, candidates = jnp.split(features, [self.geometry.context], axis=1)
        context = repeat(context, "batch cell f -> batch k f cell", k=candidates.shape[1])
        matrices = jnp.concatenate([context, candidates[..., None]], axis=-1)
        network: nn.Module
        if self.variant == "appendix":
            network = _Head((64, 32, self.relations), False, self.dtype, parent=None)
        else:
            network = _Experts(self.relations, self.dtype, parent=None)
        outputs = Scattering(network, self.attribute_heads, self.shared, name="relations")(
            rearrange(matrices, "batch candidate f cell -> batch candidate (f cell)")
        )
        return rearrange(outputs, "... (head r) -> ... head r", r=self.relations)

    @nn.nowrap
    def _scorer_inputs(self, relations: Relations) -> Float[Array, "batch candidate inputs"]:
        """In the authors' code, the relations of one head compete in a softmax."""
        if self.variant == "code":
            relations = nn.softmax(relations)
        return rearrange(relations, "... head relation -> ... (head relation)")

    def _start_tiled(self) -> None:
        key, authors = self.make_rng("params"), self.variables["params"]
        for name, params in tiled_start(key, authors, self.object_heads, self.relations).items():
            self.put_variable("params", name, params)

    @nn.nowrap
    def with_encoder(self, form: str) -> "SCL":
        """Returns the same model in another form."""
        return self.clone(encoder=form)

    @nn.nowrap
    def adapt_optimizer(
        self, optimizer: optax.GradientTransformation
    ) -> optax.GradientTransformation:
        """Returns the optimiser that training uses."""
        return with_joint_step(optimizer, self.relations) if self.joint_step else optimizer

    @nn.nowrap
    def contributions(
        self, variables: Any, panels: Panels, better: Any, worse: Any
    ) -> Float[Array, "head relation"]:
        """Splits the gap between two candidates' scores in one problem, exactly.

        Between the two, each of the scorer's ReLUs counts as the straight line that joins them.
        """
        outputs: Any = self.apply(variables, panels)
        x = self._scorer_inputs(outputs.relations)[0, jnp.array([better, worse])]
        scorer = variables["params"]["scorer"]
        first, last = scorer["dense_0"], scorer["dense_1"]
        a, b = x @ first["kernel"] + first["bias"][None]
        slopes = jnp.where(a == b, a > 0, (nn.relu(a) - nn.relu(b)) / (a - b))
        weights = first["kernel"] @ (slopes * last["kernel"][:, 0])
        return (weights * (x[0] - x[1])).reshape(-1, self.relations)

    @nn.nowrap
    def heads(self) -> list[Head]:
        """Names the rows of `contributions`."""
        if self.attribute_heads == self.features:
            return [Head(f"feature {k}", k) for k in range(self.features)]
        return [Head(f"head {k}") for k in range(self.attribute_heads)]


class _Head(nn.Module):
    """An MLP, followed in the authors' code by a residual block."""

    widths: tuple[int, ...]
    residual: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        y = MLP(self.widths, self.dtype, name="mlp")(x).astype(jnp.float32)
        return Residual(name="residual")(y) if self.residual else y


class _Experts(nn.Module):
    """Separate relation networks, each with one output."""

    count: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch relation"]:
        experts = [
            _Head((64, 32, 1), True, self.dtype, name=f"expert_{k}") for k in range(self.count)
        ]
        return jnp.concatenate([expert(x) for expert in experts], axis=-1)
