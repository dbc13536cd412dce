"""The Scattering Compositional Learner, as its authors built it."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from einops import rearrange, repeat
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.models.layers import MLP, Residual
from scl_jax.models.outputs import Head, Outputs, Panels
from scl_jax.models.scattering import Scattering
from scl_jax.models.scl.encoder import PlainEncoder
from scl_jax.models.scl.fast import native_encoder
from scl_jax.models.scl.fast.banded_encoder import BandedEncoder
from scl_jax.models.scl.fast.native_heads import native_attributes, native_relations
from scl_jax.models.scl.fast.patch_encoder import PatchEncoder, Patches
from scl_jax.models.scl.fast.split_relations import split_relations
from scl_jax.models.scl.start import tiled_start, with_joint_step
from scl_jax.models.settings import check_choices, check_positive


def _fused_encoder(*arguments: Any, **options: Any) -> nn.Module:
    """Pallas is slow to import, and only this form needs it."""
    from scl_jax.models.scl.fast.fused_encoder import FusedEncoder

    return FusedEncoder(*arguments, **options)


ENCODERS: dict[str, Callable[..., nn.Module]] = {
    "plain": PlainEncoder,
    "banded": BandedEncoder,
    "native": native_encoder.NativeEncoder,
    "fused": _fused_encoder,
}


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
            if (heads := getattr(self, name)) < 1 or self.features % heads:
                raise UserError(f"model.{name} must divide {self.features} features, not {heads}.")
        super().__post_init__()

    @nn.compact
    def __call__(self, panels: Panels | Patches, train: bool = False) -> Outputs:
        """Takes grey values as stored, with white as 255: the context, then the candidates.

        Training gives it the panels' distinct patches in their place, where that is faster.
        """
        if isinstance(panels, Patches):
            maps = PatchEncoder(self.dtype, self.axis_name, name="encoder")(panels, train)
        else:
            encoder = ENCODERS[self.encoder](self.dtype, self.axis_name, name="encoder")
            maps = encoder(jnp.asarray(panels), train)
        if self._has_native_heads(maps.shape[1]):
            features = self._native_attributes(maps)
        else:
            features = self._attributes(self._objects(maps))
        if self._has_fast_relations():
            relations = self._fast_relations(features)
        else:
            relations = self._relations(features)
        scores = MLP((128, 1), name="scorer")(self._merged(relations))[..., 0]
        if self.is_initializing() and self.start == "tiled":
            self._start_tiled()
        return Outputs(scores, features, relations)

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
        x = self._merged(outputs.relations)[0, jnp.array([better, worse])]
        first, last = (variables["params"]["scorer"][f"dense_{k}"] for k in (0, 1))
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

    @nn.nowrap
    def _merged(self, relations: Array) -> Float[Array, "batch candidate outputs"]:
        return rearrange(
            relations if self.variant == "appendix" else nn.softmax(relations),
            "batch candidate head relation -> batch candidate (head relation)",
        )

    def _objects(
        self, maps: Float[Array, "batch panel channel location"]
    ) -> Float[Array, "batch panel objects"]:
        dense = MLP((self.features,), self.dtype, name="objects")
        if self.variant == "appendix":
            flat = rearrange(maps, "... channel location -> ... (channel location)")
            return Residual(appendix=True, name="object_residual")(nn.relu(dense(flat)))
        return rearrange(
            dense(maps), "... channel (head d) -> ... (head channel d)", head=self.object_heads
        )

    def _attributes(
        self, objects: Float[Array, "batch panel objects"]
    ) -> Float[Array, "batch panel feature"]:
        appendix = self.variant == "appendix"
        widths = (128, self.features // self.object_heads)
        network = _Head(widths, not appendix, self.dtype, parent=None)
        attributes = Scattering(network, self.object_heads, self.shared, name="attributes")(objects)
        return Residual(appendix, name="feature_residual")(attributes)

    def _relations(
        self, features: Float[Array, "batch panel feature"]
    ) -> Float[Array, "batch candidate head relation"]:
        context, candidates = jnp.split(features, [self.geometry.context], axis=1)
        context = repeat(context, "batch panel f -> batch k f panel", k=candidates.shape[1])
        matrices = jnp.concatenate([context, candidates[..., None]], axis=-1)
        network: nn.Module
        if self.variant == "appendix":
            network = _Head((64, 32, self.relations), False, self.dtype, parent=None)
        else:
            network = _Experts(self.relations, self.dtype, parent=None)
        outputs = Scattering(network, self.attribute_heads, self.shared, name="relations")(
            rearrange(matrices, "batch candidate f panel -> batch candidate (f panel)")
        )
        return rearrange(outputs, "... (head r) -> ... head r", r=self.relations)

    def _start_tiled(self) -> None:
        key, authors = self.make_rng("params"), self.variables["params"]
        for name, params in tiled_start(key, authors, self.object_heads, self.relations).items():
            self.put_variable("params", name, params)

    def _has_native_heads(self, panels: int) -> bool:
        """The C kernels have the authors' network built in, but for the number of relations."""
        fixed = ("variant", "features", "object_heads", "attribute_heads", "shared", "dtype")
        is_theirs = all(getattr(self, name) == getattr(SCL, name) for name in (*fixed, "geometry"))
        is_usual = is_theirs and panels == STANDARD.panels
        if self.encoder != "native" or not is_usual or self.is_initializing():
            return False
        return native_encoder.library() is not None

    def _native_attributes(
        self, maps: Float[Array, "batch panel channel location"]
    ) -> Float[Array, "batch panel feature"]:
        network: Any = self.get_variable("params", "attributes")["network"]
        outputs = native_attributes(self.get_variable("params", "objects"), network["mlp"], maps)
        attributes = _residual(network, outputs)
        return Residual(name="feature_residual")(
            rearrange(attributes, "... head d -> ... (head d)")
        )

    def _has_fast_relations(self) -> bool:
        """They take the authors' shared networks, with one feature for each head."""
        is_theirs = self.variant == "code" and self.shared and self.attribute_heads == self.features
        return is_theirs and self.encoder != "plain" and not self.is_initializing()

    def _fast_relations(
        self, features: Float[Array, "batch panel feature"]
    ) -> Float[Array, "batch candidate head relation"]:
        network: Any = self.get_variable("params", "relations")["network"]
        experts = [network[f"expert_{k}"] for k in range(self.relations)]
        # On a lone value, a residual block only adds a constant.
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *experts)
        shifts = jax.vmap(lambda expert: _residual(expert, jnp.zeros(1)))(stacked)
        mlps = [expert["mlp"] for expert in experts]
        if self._has_native_heads(features.shape[1]):
            outputs = native_relations(mlps, features)
        else:
            outputs = split_relations(mlps, features, self.geometry.context + 1, self.dtype)
        return outputs + shifts[None, None, None, :, 0]


def _residual(head: Any, x: Float[Array, "*batch outputs"]) -> Any:
    """Applies the residual block from the parameters of a `_Head`."""
    return Residual(parent=None).apply({"params": head["residual"]}, x)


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
