"""Do the relation networks' outputs sort by the true rule? Reference: the paper's Figure 5."""

import dataclasses
import itertools

import numpy as np
import scipy.stats
from jaxtyping import Float, Integer
from threadpoolctl import threadpool_limits

from data_builders.raven.scenes import ATTRIBUTES
from scl_jax.analysis.activations import Activations
from scl_jax.analysis.composition import Subject, Unavailable, fit_probe, subjects
from scl_jax.core.examples import ABSENT

_NEIGHBOURS = 5
_FEWEST_POINTS = 12


@dataclasses.dataclass(frozen=True)
class Clusters:
    """The relation outputs of one layout.

    Attributes:
      embedding: Their t-SNE.
      rules: The true rule of each, as an index into `RULES`.
      score: How often the vote of five neighbours, before t-SNE, gives an output's rule.
      chance: The share of the commonest rule.
    """

    layout: str
    embedding: Float[np.ndarray, "point 2"]
    rules: Integer[np.ndarray, " point"]
    score: float
    chance: float


def relation_clusters(found: Activations, problems: int = 1024) -> list[Clusters]:
    """Takes the right candidate's outputs, at the feature that best matches each attribute.

    Args:
      found: Of a model with features and relations, on data with object labels.
      problems: At most this many are used, shared among the layouts.
    """
    groups = [list(own) for _, own in itertools.groupby(subjects(found), lambda x: x.layout)]
    if found.relations is None:
        raise Unavailable("The model returns no relation outputs.")
    result = []
    for group in groups:
        parts = [_points(found, subject, problems // len(groups)) for subject in group]
        vectors, rules = (np.concatenate(x) for x in zip(*parts, strict=True))
        if len(rules) >= _FEWEST_POINTS:
            result.append(cluster(group[0].layout.name, vectors, rules))
    if not result:
        raise Unavailable("The data has too few problems to show clusters.")
    return result


def cluster(
    name: str, vectors: Float[np.ndarray, "point relation"], rules: Integer[np.ndarray, " point"]
) -> Clusters:
    """Embeds and scores labelled vectors."""
    try:
        from sklearn.manifold import TSNE
        from sklearn.neighbors import NearestNeighbors
    except ImportError:
        raise Unavailable("t-SNE needs scikit-learn, which is in the extra `analysis`.") from None
    tsne = TSNE(perplexity=min(30, len(rules) / 4), init="random", max_iter=500, random_state=0)
    with threadpool_limits(1):  # On so few points, threads only wait for each other.
        _, near = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(vectors).kneighbors()
        embedding = tsne.fit_transform(vectors)
    votes = scipy.stats.mode(rules[near], axis=1).mode
    chance = float(np.bincount(rules).max() / len(rules))
    return Clusters(name, embedding, rules, float(np.mean(votes == rules)), chance)


def _points(found: Activations, subject: Subject, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the relation outputs for one attribute, and its rules.

    In a grid, a rule speaks of one level a panel, so only panels with one level count.
    """
    features = np.asarray(found.features)[subject.rows]
    relations = np.asarray(found.relations)
    context = features.shape[1] - found.scores.shape[1]
    highest = subject.levels.max(-1, keepdims=True)
    is_uniform = ((subject.levels == highest) | (subject.levels == ABSENT)).all(-1)
    rules = found.labels["rules"][subject.rows, subject.place, ATTRIBUTES.index(subject.attribute)]
    chosen = np.flatnonzero(is_uniform[:, :context].all(1) & (rules != ABSENT))[:most]
    feature = 0
    if is_uniform.any():
        feature = fit_probe(features[is_uniform], highest[is_uniform].ravel()).feature
    head = feature * relations.shape[1] // features.shape[-1]
    return relations[subject.rows[chosen], head], rules[chosen]
