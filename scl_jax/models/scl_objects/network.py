"""`scl_objects`: objects, then attributes, then relations, wherever the objects are."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, Real

from scl_jax.core.errors import UserError
from scl_jax.models.outputs import TRANSPOSED, Head, Outputs, Panels
from scl_jax.models.protocols import PRETRAINED
from scl_jax.models.registry import check_positive
from scl_jax.models.scl_objects import lines, polar, sparse
from scl_jax.models.scl_objects.detector import Detector, find
from scl_jax.models.scl_objects.heads import MEASURES, Heads, gather, measure, names, part_names
from scl_jax.models.scl_objects.relations import Analogy, Motion
from scl_jax.models.scl_objects.scenes import OBJECTS, Scenes, arrange
from scl_jax.models.scl_plus.network import kinds_of
from scl_jax.models.scl_plus.relations import RowInvariants, SharedMLP, share_among_relations

# They bring each input of the attribute network to a spread of about 1.
_SHADE_GAIN, _HARMONIC_GAIN, _SIZE_GAIN = 4, 5, 4
_USUAL_SHADE, _USUAL_HARMONIC, _USUAL_RADIUS = 0.5, 0.15, 0.1
_FAINTEST = 0.001
_SIZE_COPIES = 3  # So that one number is heard beside 80.
_DECOYS, _WEIGHT_OF_DECOYS = 4, 3
_JUMBLE = np.array((5, 0, 7, 2, 6, 3, 1, 4, 11, 14, 8, 13, 15, 9, 12, 10))  # It keeps no row whole.

Shares = Float[Array, "candidate _ batch"]  # Of the score: each head's, and then the others.


class SCLObjects(nn.Module):
    """Scores each candidate alone, and knows of no layout.

    1. Objects: a pretrained detector finds them, and each is described in its own frame. The
       context's objects show where the slots are, and which slots form a part. Any lines are
       found first, and lifted off the shapes that they cross.
    2. Attributes: one network, shared by all objects, gives them. Each part pools its own.
    3. Relations: one network, shared by all features, scores each. The scores add up.

    With `carry_over`, three attributes start from fixed measures, the relations' gate is
    anonymous and is trained on decoys too, and `Analogy` takes the place of its rules on sets.

    Attributes:
      detector: The detector to train with: the shipped one, a run folder or an exported file.
      width: The width of the attribute network's two hidden layers.
      attributes: The number of features of each object.
      relations: The number of row invariants.
      noise: The standard deviation of the noise that training adds to the attribute network's
        inputs, whose own spread is about 1.
      columns: With True, it also looks for rules down the columns.
      parts: False pools all objects of a panel, and does not divide them into parts.
      relative_size: Whether an object's size is also given relative to its part's usual one.
      motion: Whether it follows objects around a part's slots, for progressions on position.
      pretrained: The detector's variables. Without them, `init` gives an untrained one.
      encoder: `native` is the fast path for a CPU. All other forms are the plain one.
      lines: Whether it looks for lines on a lattice, as well as for shapes.
      carry_over: True makes a rule that was learned on one attribute hold for the others, by
        treating all attributes alike. The preset `objects` sets it.
      even_start: The row invariants start evenly spread, which matters with little data. False
        starts them at random.
    """

    detector: str = "detector"
    width: int = 64
    attributes: int = 8
    relations: int = 16
    noise: float = 0.1
    columns: bool = False
    parts: bool = True
    relative_size: bool = True
    motion: bool = True
    pretrained: Any = None
    encoder: str = "plain"
    lines: bool = True
    carry_over: bool = False
    even_start: bool = True

    def __post_init__(self) -> None:
        check_positive(self, "width", "attributes", "relations")
        if not 0 <= self.noise < jnp.inf:
            raise UserError(f"model.noise must be 0 or more, not {self.noise}.")
        if self.carry_over and self.attributes < len(MEASURES):
            raise UserError(f"model.carry_over needs {len(MEASURES)} attributes or more.")
        super().__post_init__()

    def setup(self) -> None:
        self.own_detector = self.variable(PRETRAINED, "detector", self._first_detector)
        self.attribute = SharedMLP((self.width, self.width, self.attributes), last_scale=0.06)
        self.relation = RowInvariants(
            self.relations,
            set_rules=not self.carry_over,
            anonymous=self.carry_over,
            even_start=self.even_start,
        )
        self.steps = Motion(self.lines)
        self.analogy = Analogy()

    def __call__(self, panels: Panels, train: bool = False) -> Outputs:
        """Takes grey values as stored, with white as 255: the context, then the candidates."""
        return self.reason(self._scenes(self.own_detector.value, panels), train)

    @nn.nowrap
    def front_end(self, panels: Panels) -> Scenes:
        """Stage 1. Training never changes it, and so computes it once for each problem."""
        return self._scenes(self.pretrained, panels)

    def reason(self, descriptors: Scenes, train: bool = False) -> Outputs:
        """Stages 2 and 3."""
        scenes = descriptors.in_32_bits()
        attributes = self.attribute(self._inputs(scenes, train))
        if self.carry_over:
            attributes = attributes.at[: len(MEASURES)].add(measure(scenes))
        found = gather(scenes, attributes, self.lines)
        features = jnp.concatenate(found.kinds, axis=1)
        shares, matches = self._along_rows(found, features, scenes)
        if self.columns:
            across = jax.tree.map(lambda x: x[:, TRANSPOSED], scenes)
            down = self._along_rows(found, features[TRANSPOSED], across)
            shares, matches = _either((shares, matches), down)
        self.sow("intermediates", "shares", shares)
        scores = shares.sum(1)
        if train and self.carry_over:
            scores += self._decoys(features)
        return Outputs(
            scores.T,
            rearrange(features, "panel head batch -> batch panel head"),
            rearrange(matches, "relation candidate head batch -> batch candidate head relation"),
        )

    @nn.nowrap
    def contributions(
        self, variables: Any, panels: Panels, better: Any, worse: Any
    ) -> Float[Array, "head relation"]:
        """Splits the gap between two candidates' scores in one problem."""
        outputs, sown = self.apply(variables, panels, mutable="intermediates")
        return self._split(outputs, sown, better, worse)

    @nn.nowrap
    def findings(self, variables: Any, scenes: Scenes, count: Any) -> tuple[Outputs, Array]:
        """Returns one problem's outputs, and splits the gap between its best two candidates."""
        outputs, sown = self.apply(variables, scenes, method="reason", mutable="intermediates")
        scores = outputs.scores[0]
        best = jax.lax.top_k(jnp.where(np.arange(len(scores)) < count, scores, -jnp.inf), 2)[1]
        return outputs, self._split(outputs, sown, *best)

    @nn.nowrap
    def heads(self) -> list[Head]:
        """Names the rows of `contributions`."""
        parts, others = part_names(self.lines), []
        if self.motion:
            others += [f"motion, {part}" for part in parts]
        if self.carry_over:
            others += [f"analogy, {part}" for part in parts]
        if self.columns:
            others.append("rows or columns")
        attributes = list(MEASURES) if self.carry_over else []
        attributes += [f"attribute {k}" for k in range(len(attributes), self.attributes)]
        return names(attributes, self.lines) + [Head(x, has_relations=False) for x in others]

    @nn.nowrap
    def with_encoder(self, form: str) -> "SCLObjects":
        """Returns the same model in that form."""
        return self.clone(encoder=form)

    @nn.nowrap
    def pretrained_stage(self) -> tuple[str, str]:
        """Returns the detector's name in the table of models, and where its weights are."""
        return "detector", self.detector

    @nn.nowrap
    def _split(self, outputs: Any, sown: Any, better: Any, worse: Any) -> Array:
        shares, relations = sown["intermediates"]["shares"][0][..., 0], outputs.relations[0]
        gaps, others = jnp.split(shares[better] - shares[worse], [relations.shape[1]])
        parts = share_among_relations(gaps, relations[better] - relations[worse])
        return jnp.concatenate([parts, others[:, None] * jnp.eye(1, self.relations)])

    def _first_detector(self) -> Any:
        variables = self.pretrained or Detector(parent=None).new_variables(self.make_rng("params"))
        return jax.tree.map(jnp.asarray, nn.FrozenDict(variables).unfreeze())

    @nn.nowrap
    def _scenes(self, variables: Any, panels: Panels) -> Scenes:
        is_sparse = self.encoder == "native"
        each = sparse.for_wanted if is_sparse else polar.for_all

        def one(panels: Real[Array, "panel side side"]) -> Scenes:
            panels = polar.at_own_side(panels)
            edges = None
            if self.lines:
                edges, panels = lines.separate(panels)
            ink = polar.pyramids(panels)
            circles = find(Detector(parent=None), variables, panels, ink, each)[:, :OBJECTS]
            descriptors = polar.describe(ink, circles, each)
            return arrange(circles, descriptors, self.parts, edges).in_16_bits()

        # One problem at a time, a CPU keeps the maps in its cache, and skips what is absent.
        problems = jnp.asarray(panels)
        with jax.default_matmul_precision("highest"):  # With TF32, a GPU finds other circles.
            return jax.lax.map(one, problems) if is_sparse else jax.vmap(one)(problems)

    def _inputs(self, scenes: Scenes, train: bool) -> Float[Array, "input panel object batch"]:
        count = len(polar.RINGS)
        rings = rearrange(scenes.descriptor, "... (ring k) -> k ring ...", ring=count)
        size = _SIZE_GAIN * (scenes.size[None] - 1)
        if not self.relative_size:
            size = jnp.zeros_like(size)
        harmonics = jnp.sqrt(jnp.concatenate(rings[1:]) + _FAINTEST)  # The root lifts thin lines.
        inputs = [
            _SHADE_GAIN * (rings[0] - _USUAL_SHADE),
            _HARMONIC_GAIN * (harmonics - _USUAL_HARMONIC),
            jnp.log(scenes.circle[None, ..., 2].clip(1 / polar.SIDE) / _USUAL_RADIUS),
            *[size] * _SIZE_COPIES,
        ]
        x = jnp.moveaxis(jnp.concatenate(inputs), 1, -1)
        if train and self.noise:
            x += self.noise * _white_noise(self.make_rng("dropout"), x.shape)
        return jnp.concatenate([x, jnp.ones_like(x[:1])])

    def _decoys(
        self, features: Float[Array, "panel head batch"]
    ) -> Float[Array, "candidate batch"]:
        """Scores features with their panels jumbled. The gate learns to ignore what has no rule."""
        jumbled = features[_JUMBLE, :_DECOYS]
        kinds, peers = np.ones((1, _DECOYS), np.float32), np.zeros((1, _DECOYS), np.float32)
        return _WEIGHT_OF_DECOYS * self.relation(jumbled, kinds, peers)[0].sum(1)

    def _along_rows(
        self, found: Heads, features: Float[Array, "panel head batch"], scenes: Scenes
    ) -> tuple[Shares, Array]:
        by_head, matches = self.relation(features, kinds_of(found.kinds), found.peers)
        shares = by_head * found.weights[None]
        if self.motion:
            shares = jnp.concatenate([shares, self.steps(scenes)], axis=1)
        if self.carry_over:
            slots = found.kinds[-1].shape[1]
            by_analogy = self.analogy(features[:, -slots:] / 2, found.peers[:, -slots:])
            shares = jnp.concatenate([shares, by_analogy], axis=1)
        return shares, matches


def _either(rows: tuple[Shares, Array], columns: tuple[Shares, Array]) -> tuple[Shares, Array]:
    """The score is log(exp(rows) + exp(columns)): a weighted mean of the two, plus an entropy."""
    lead = (rows[0] - columns[0]).sum(1, keepdims=True)
    weight = nn.sigmoid(lead)
    entropy = nn.softplus(lead) - weight * lead
    shares = weight * rows[0] + (1 - weight) * columns[0]
    matches = weight[None] * rows[1] + (1 - weight[None]) * columns[1]
    return jnp.concatenate([shares, entropy], axis=1), matches


def _white_noise(key: Array, shape: tuple[int, ...]) -> Array:
    """Uniform, with a spread of 1. Single bytes are several times cheaper to draw than floats."""
    return (jax.random.bits(key, shape, jnp.uint8) / 255 - 0.5) * 12**0.5
