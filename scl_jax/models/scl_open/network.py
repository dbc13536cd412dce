"""The network of `scl_open`: it learns attributes, and weighs every hypothesis.

A hypothesis says that in one view, one attribute follows one relation. The same small network reads
how well each fits the context, and gives its weight and its tolerance. A candidate pays for the
hypotheses that it breaks.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import einsum, rearrange
from jaxtyping import Array, Float

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.models.registry import check_positive
from scl_jax.models.scattering import over_heads
from scl_jax.models.scl_open import hypotheses
from scl_jax.models.scl_open.fitting import NOISE, Fits
from scl_jax.models.scl_open.hypotheses import FORMULAS, Hypotheses
from scl_jax.models.scl_open.relations import DIRECTIONS, TURNS, Relation
from scl_jax.models.scl_open.views import VIEWS, Views

# The rules that can be named. They and the `TOPICS` are in the order of the label `holds`.
RULES = (
    *("Constant", "Distribute", "Alternation", "Progression", "Sum", "Difference", "Union"),
    *("Intersection", "ExclusiveOr", "Removal", "Partition", "SameChange"),
)
KINDS = (*RULES, "Even", "Analogy", "Familiar")  # Those of all relations.
# What a person would say that a hypothesis is about.
TOPICS = (
    *("outline", "parts", "presence", "size", "angle", "mirroring", "flipping", "place"),
    *("count", "hatching", "filling", "shade", "line_width", "dash", "hue"),
)
NEVER = -30.0  # As log odds.

_VALUES = 4  # The length of a learned attribute's vector.
_SHARPNESS = 4  # Of the step from keeping a hypothesis to breaking it, in the miss's logarithm.
_MOST_WEIGHT = 25


class Weighing(NamedTuple):
    """What the network makes of a puzzle. The arrays of a batch have one more axis.

    Attributes:
      scores: The logit of each candidate.
      none: The logit that no candidate is right.
      relation: That of each hypothesis, as its place in `hypotheses.all_relations`. It and the
        fields below have the axes view and hypothesis.
      weight: The logarithm of its weight.
      broken: How far each candidate breaks it, from 0 to 1.
      turn: The angle of its turn or mirroring, counted in `relations.TURNS`.
      topics: For each of the `TOPICS`, the log odds that it is a true rule about that.
    """

    scores: Any
    none: Any
    relation: Any
    weight: Any
    broken: Any
    turn: Any
    topics: Any


def rule_of(relation: Relation) -> tuple[str, str]:
    """Returns the one of the `RULES` that a relation may stand for, if any, and its direction."""
    kind = "Progression" if relation.kind in ("Even", "Analogy") else relation.kind
    return kind if kind in RULES else "", relation.direction.partition(" ")[0]


class Attributes(nn.Module):
    """Turns what is measured of one view into the values of the learned attributes."""

    count: int
    width: int

    @nn.compact
    def __call__(
        self, measured: Float[Array, "panel feature"]
    ) -> Float[Array, "attribute panel value"]:
        hidden = nn.relu(nn.Dense(2 * self.width)(measured))
        values = nn.Dense(self.count * _VALUES)(jnp.concatenate([hidden, measured], axis=-1)) / 2
        return rearrange(values, "panel (attribute value) -> attribute panel value", value=_VALUES)


class Relations(nn.Module):
    """Reads one view's hypotheses. Each also sees the others, which may explain it away."""

    width: int
    learned: int

    @nn.compact
    def __call__(self, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        numbers, about, is_valid = inputs
        attribute = hypotheses.attributes_of(self.learned)
        embedded = nn.Embed(len(FORMULAS) + self.learned, 2 * self.width)(attribute)
        first, second = jnp.split(embedded, 2, axis=-1)
        hidden = nn.Dense(self.width)(numbers) + first + nn.Dense(self.width)(about)[None]
        hidden = nn.relu(hidden) * is_valid[:, None]

        # The view is summed up by the few hypotheses that stand out.
        attention = jnp.exp(nn.Dense(4)(hidden).clip(max=20)) * is_valid[:, None]
        attention /= attention.sum(axis=0, keepdims=True) + 1
        summary = nn.relu(
            nn.Dense(self.width)(einsum(attention, hidden, "h head, h f -> head f").ravel())
        )
        everywhere = jax.lax.pmean(summary, "head")
        around = nn.Dense(self.width)(jnp.concatenate([summary, everywhere]))
        hidden = nn.relu(nn.Dense(self.width)(hidden) + second + around[None])
        return nn.Dense(3 + len(TOPICS), kernel_init=nn.initializers.normal(0.05))(hidden), summary


class SCLOpen(nn.Module):
    """Scores candidates in a matrix of any size, given the `Views` that the host found.

    Attributes:
      width: That of the hidden layers.
      learned: The number of learned attributes, beside those that are formulas.
      views: How many of a puzzle's views it uses. The first is the whole panel.
      shared: False gives each view its own networks, as in the paper's ablation.
    """

    width: int = 32
    learned: int = 4
    views: int = VIEWS
    shared: bool = True
    geometry: Geometry = STANDARD

    def __call__(self, views: Views, train: bool = False) -> Weighing:
        return self.reason(self.front_end(views))

    def front_end(self, views: Views) -> Hypotheses:
        """Tries the attributes that are formulas, for a batch. It has no weights."""
        if min(self.geometry.rows, self.geometry.columns) < 2:
            raise UserError(f"scl_open needs two rows and two columns, not {self.geometry}.")
        return jax.lax.map(functools.partial(hypotheses.hypotheses_of, self.geometry), views)

    def reason(self, found: Hypotheses, train: bool = False) -> Weighing:
        """Weighs the hypotheses of a batch."""
        check_positive(self, "width", "views")
        if self.learned < 0:
            raise UserError(f"model.learned must be 0 or more, not {self.learned}.")
        weigh = nn.vmap(
            SCLOpen._weigh, variable_axes={"params": None}, split_rngs={"params": False}
        )
        return weigh(self, found)

    @nn.compact
    def _weigh(self, found: Hypotheses) -> Weighing:
        found = jax.tree.map(lambda x: x[: self.views].astype(jnp.float32), found)
        fits, is_there = found.fits, found.is_there > 0
        if self.learned:
            network = Attributes(self.learned, self.width)
            values = over_heads(network, found.description, axis=0, shared=self.shared)
            more = jax.vmap(functools.partial(hypotheses.fit_learned, self.geometry))(
                values, is_there
            )
            fits = Fits(*(jnp.concatenate(x, axis=1) for x in zip(fits, more, strict=True)))

        relation = jnp.rint(jax.lax.stop_gradient(fits.relation)).astype(int)
        is_valid = (fits.checks > 0) & is_there[:, : self.geometry.context].any(axis=1)[:, None]
        inputs = self._numbers(fits, relation), found.about, is_valid
        reader = Relations(self.width, self.learned)
        read, summaries = over_heads(reader, inputs, axis=0, shared=self.shared)

        # The network corrects rules of thumb, and so begins with sensible answers.
        clarity = jnp.log((fits.contrast + NOISE) / (fits.error + NOISE))
        weight = jnp.where(is_valid, 4 * read[..., 0] + clarity - 4, NEVER).clip(max=_MOST_WEIGHT)
        tolerance = read[..., 1] + jnp.log(fits.error + 0.3 * fits.contrast + 0.2)
        excess = _SHARPNESS * (jnp.log(fits.miss.clip(0) + NOISE) - tolerance[..., None])
        broken = nn.sigmoid(jnp.where(fits.miss < 0, 3 * read[..., 2:3] - 2, excess))
        topics = jnp.where(is_valid[..., None], 3 * read[..., 3:] - 8 + clarity[..., None], NEVER)
        scores, strengths = self._scores(jnp.exp(weight), broken)
        none = 3 * nn.Dense(1)(jnp.concatenate([summaries.mean(axis=0), strengths]))[0] - 5
        return Weighing(scores, none, relation, weight, broken, fits.turn, topics)

    def _numbers(self, fits: Fits, relation: Array) -> Float[Array, "view hypothesis number"]:
        """Returns what the network is told of each hypothesis, which is nothing of a candidate."""
        lengths = fits.error, fits.worst, fits.contrast, fits.least, fits.spread
        numbers = [jnp.log(x + NOISE) / 1.5 + 1 for x in lengths]
        numbers += [x.clip(-3) / 4 for x in (fits.evidence, fits.rival)]
        numbers += [fits.checks, 2 * fits.ties]
        numbers += [1 - jnp.cos(2 * np.pi * k * fits.turn / TURNS) for k in (1, 2)]
        table = np.array(
            [self._flags(x) for x in hypotheses.all_relations(self.geometry)], np.float32
        )
        return jnp.concatenate([jnp.stack(numbers, axis=-1), jnp.asarray(table)[relation]], axis=-1)

    def _flags(self, relation: Relation) -> list[bool]:
        along, _, across = relation.direction.partition(" ")
        ways = [along == "rows", along == "columns", across in DIRECTIONS[:2]]
        return [*(relation.kind == kind for kind in KINDS), *ways, self.geometry.cells == 4]

    def _scores(self, weight: Array, broken: Array) -> tuple[Float[Array, " candidate"], Array]:
        """Many hypotheses say the same thing, so their weights add up inside a logarithm.

        It also returns how much the attributes have to say.
        """
        attribute = hypotheses.attributes_of(self.learned)
        members = np.eye(len(FORMULAS) + self.learned, dtype=np.float32)[attribute].T
        lost = weight[..., None] * broken
        by_attribute, total = members @ lost.sum(axis=0), members @ weight.sum(axis=0)
        costs = [
            0.2 * jnp.log1p(by_attribute).sum(axis=0),
            0.2 * (jnp.log1p(total) / (total + 1e-6)) @ by_attribute,
            0.1 * jnp.log1p(lost.sum(axis=1)).sum(axis=0),
            0.5 * jnp.log1p(lost.sum(axis=(0, 1))),
        ]
        gains = jnp.exp(3 * self.param("gains", nn.initializers.zeros, (len(costs),)))
        strengths = jnp.stack([jnp.log1p(total).mean(), jnp.log1p(total.sum()) / 5])
        return -gains @ jnp.stack(costs), strengths
