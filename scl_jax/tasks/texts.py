"""The tasks on texts: from a text to a text, and from a molecule to labels."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.special
from jaxtyping import Array, Key

from data_builders.can.molecules import canonical
from scl_jax.core.errors import UserError
from scl_jax.core.vocabulary import END, PAD, UNKNOWN, Vocabulary
from scl_jax.data.split import Batch, Rows, Split
from scl_jax.models.can.sequences import greedy
from scl_jax.tasks import measures
from scl_jax.tasks.objective import Objective
from scl_jax.tasks.task import Metrics, Task, Variables

_MEASURES = {"accuracy": measures.exact_match, "bleu": measures.bleu, "rouge_l": measures.rouge_l}
_LABELS = {"?": -1, "0": 0, "1": 1}  # As a dataset stores them. The first is unknown.
_COUNTED = ("inputs_cut", "targets_cut", "with_unknown_tokens")

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class _TextTask(Objective):
    """Tokenises as it reads, with the model's vocabulary, so that any source can be scored."""

    model: Any
    assets: Mapping[str, Any]
    criterion: str

    def __post_init__(self) -> None:
        self.vocabulary = Vocabulary(**self.assets["vocabulary"])
        self.model = self.model.clone(tokens=len(self.vocabulary.tokens))

    def examples(self, split: Split) -> Split:
        def read(rows: Rows) -> Batch:
            batch = split.read(rows)
            inputs, outputs = ([x.decode() for x in batch[key]] for key in ("input", "output"))
            return batch | self.encode(inputs) | self._targets(outputs)

        return dataclasses.replace(split, read=read, is_portable=False)

    def encode(self, texts: Sequence[str]) -> Batch:
        """Returns the model's inputs, and which were cut or have unknown tokens."""
        numbers = [self.vocabulary.encode(text) for text in texts]
        inputs, is_cut = _padded(numbers, self.assets["lengths"][0])
        unknown = np.array([UNKNOWN in row for row in numbers])
        return {"inputs": inputs, "inputs_cut": is_cut, "with_unknown_tokens": unknown}

    def typed(self, text: str) -> Batch:
        """Returns one input that a user typed, as a batch."""
        if not text.strip():
            raise UserError("The input is empty.")
        batch = self.encode([text])
        if batch["inputs_cut"][0]:
            logger.warning("The model reads only the first %d tokens.", batch["inputs"].shape[1])
        if batch["with_unknown_tokens"][0]:
            logger.warning("%r has tokens that the model never saw.", text)
        return batch

    def blank_batch(self) -> Batch:
        """Returns a batch from which `init` can tell the shapes of the variables."""
        width = len(self.assets["labels"]) or 1
        return {"inputs": np.ones((1, 1), np.int32), "targets": np.ones((1, width), np.int32)}

    def preprocess(self, batch: Batch) -> Batch:
        return batch

    def augment(self, key: Key[Array, ""], example: Batch) -> Batch:
        return example

    def _targets(self, outputs: Sequence[str]) -> Batch:
        raise NotImplementedError

    def _counts(self, predictions: Mapping[str, np.ndarray]) -> Metrics:
        counts = {key: int(predictions[key].sum()) for key in _COUNTED if key in predictions}
        return {"count": len(predictions["inputs_cut"]), **counts}


class SequenceTask(_TextTask):
    """From a text to a text, decoded greedily, and scored against the whole reference."""

    def typed(self, text: str) -> Batch:
        if self.vocabulary.kind == "words":
            text = text.lower()
            for word in text.split():
                if word not in self.vocabulary.tokens:
                    raise UserError(f"The model does not know the word {word!r}.")
        return super().typed(text)

    def answer(self, variables: Variables, batch: Batch) -> Batch:
        """Predicts from the inputs alone."""
        longest = self.assets["lengths"][1] + 1
        return {"tokens": greedy(self.model, variables, batch["inputs"], longest)}

    def shown(self, prediction: Batch) -> dict[str, Any]:
        """Returns one prediction in words."""
        return {"answer": self.vocabulary.decode(prediction["tokens"])}

    def predict(self, variables: Variables, batch: Batch) -> Batch:
        terms = self.model.apply(variables, *self._pair(batch), train=False, method="terms")
        return self.answer(variables, batch) | {"nll": terms.nll} | {k: batch[k] for k in _COUNTED}

    def report(self, predictions: Mapping[str, np.ndarray], split: Split) -> Metrics:
        outputs = [self.vocabulary.decode(tokens) for tokens in predictions["tokens"]]
        references = [text.decode() for batch in split.batches() for text in batch["output"]]
        score = _MEASURES[self.criterion](outputs, references)
        loss = float(predictions["nll"].mean(dtype=np.float64))
        return {self.criterion: score, "loss": loss} | self._counts(predictions)

    def describe(self, example: Batch, prediction: Batch) -> dict[str, Any]:
        texts = {"input": example["input"].decode(), "target": example["output"].decode()}
        return texts | self.shown(prediction)

    def _targets(self, outputs: Sequence[str]) -> Batch:
        numbers = [[*self.vocabulary.encode(text), END] for text in outputs]
        targets, is_cut = _padded(numbers, self.assets["lengths"][1] + 1)
        return {"targets": targets, "targets_cut": is_cut}


class LabelTask(_TextTask):
    """From a molecule to binary labels, some of which may be missing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model = self.model.clone(labels=len(self.assets["labels"]))

    def typed(self, text: str) -> Batch:
        smiles = canonical(text)
        if not smiles:
            raise UserError(f"RDKit cannot read the SMILES {text!r}.")
        return super().typed(smiles)

    def answer(self, variables: Variables, batch: Batch) -> Batch:
        """Predicts from the inputs alone."""
        return {"logits": self.model.apply(variables, batch["inputs"])}

    def shown(self, prediction: Batch) -> dict[str, Any]:
        """Returns one prediction, by the labels' names."""
        odds = scipy.special.expit(np.float64(prediction["logits"])).tolist()  # With fewer ties.
        return {"probabilities": dict(zip(self.assets["labels"], odds, strict=True))}

    def predict(self, variables: Variables, batch: Batch) -> Batch:
        return self.answer(variables, batch) | {k: x for k, x in batch.items() if k != "inputs"}

    def report(self, predictions: Mapping[str, np.ndarray], split: Split) -> Metrics:
        logits, labels = predictions["logits"], predictions["targets"]
        table = {
            name: {"roc_auc": measures.roc_auc(x, y), "count": int((y >= 0).sum())}
            for name, x, y in zip(self.assets["labels"], logits.T, labels.T, strict=True)
        }
        areas = [row["roc_auc"] for row in table.values() if row["roc_auc"] is not None]
        if not areas:
            raise UserError(
                f"No label has both 0 and 1 in the {split.name} split, as ROC-AUC needs."
            )
        loss = np.logaddexp(0, np.where(labels == 1, -logits, logits))[labels >= 0].mean()
        report = {"roc_auc": float(np.mean(areas)), "loss": float(loss), "by_label": table}
        return report | self._counts(predictions)

    def describe(self, example: Batch, prediction: Batch) -> dict[str, Any]:
        odds = {f"p_{name}": p for name, p in self.shown(prediction)["probabilities"].items()}
        answer = "".join(str(int(logit > 0)) for logit in prediction["logits"])
        texts = {"input": example["input"].decode(), "target": example["output"].decode()}
        return texts | {"answer": answer} | odds

    def _targets(self, outputs: Sequence[str]) -> Batch:
        return {"targets": np.array([[_LABELS[x] for x in row] for row in outputs], np.int32)}


TASKS: dict[str, Callable[..., Task]] = {"sequences": SequenceTask, "molecules": LabelTask}


def _padded(rows: Sequence[Sequence[int]], length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows at one length, and which were cut."""
    padded = np.full((len(rows), length), PAD, np.int32)
    for out, row in zip(padded, rows, strict=True):
        out[: len(row)] = row[:length]
    return padded, np.array([len(row) > length for row in rows])
