"""Each task's measure, from 0 to 1."""

from collections.abc import Sequence

import numpy as np
import scipy.stats
from jaxtyping import Float, Integer

from scl_jax.core.errors import optional


def exact_match(outputs: Sequence[str], references: Sequence[str]) -> float:
    """The share of outputs that equal their references."""
    return float(np.mean([a == b for a, b in zip(outputs, references, strict=True)]))


def bleu(outputs: Sequence[str], references: Sequence[str]) -> float:
    """Corpus BLEU-4, with sacreBLEU's defaults."""
    sacrebleu = optional("sacrebleu", "text")
    return min(sacrebleu.corpus_bleu(outputs, [references], force=True).score / 100, 1.0)


def rouge_l(outputs: Sequence[str], references: Sequence[str]) -> float:
    """The mean summary-level ROUGE-L F1, with stemming and a sentence to a line."""
    scorer = optional("rouge_score.rouge_scorer", "text").RougeScorer(["rougeLsum"], True)
    pairs = zip(references, outputs, strict=True)
    return float(np.mean([scorer.score(*pair)["rougeLsum"].fmeasure for pair in pairs]))


def roc_auc(logits: Float[np.ndarray, " row"], labels: Integer[np.ndarray, " row"]) -> float | None:
    """The area under the ROC curve, over the known labels. None without both classes."""
    yes, no = logits[labels == 1], logits[labels == 0]
    if not (len(yes) and len(no)):
        return None
    ranks = scipy.stats.rankdata(np.concatenate([yes, no]))
    return float((ranks[: len(yes)].mean() - (len(yes) + 1) / 2) / len(no))
