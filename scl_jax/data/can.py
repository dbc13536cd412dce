"""The four datasets of Compositional Attention Networks: their settings and their builders."""

import dataclasses
from typing import Any

from scl_jax.data.registry import register_dataset
from scl_jax.settings import DataSettings, setting

_MOST_TOKENS = 1 << 20


@dataclasses.dataclass(frozen=True)
class ScanSettings(DataSettings):
    """The `data` settings of SCAN.

    Attributes:
      subset: The split, such as `length` or `addprim_jump`. The default is `simple`.
      max_input: The most tokens in a command, by default 9.
      max_output: The most actions, by default 48.
    """

    subset: str = ""
    max_input: int | None = setting(positive=True, most=_MOST_TOKENS)
    max_output: int | None = setting(positive=True, most=_MOST_TOKENS)


@dataclasses.dataclass(frozen=True)
class SubwordSettings(DataSettings):
    """The `data` settings of code and of summaries, whose texts are cut into subwords.

    Attributes:
      regime: Which dataset to read, if the source holds several. `all` merges them.
      max_input: The most input tokens, by default 64 for code and 400 for summaries.
      max_output: The most output tokens, by default 192 and 100.
      vocabulary: The number of subwords.
    """

    regime: str = setting("", only_for="source")
    max_input: int | None = setting(positive=True, most=_MOST_TOKENS)
    max_output: int | None = setting(positive=True, most=_MOST_TOKENS)
    vocabulary: int = setting(8000, positive=True, most=_MOST_TOKENS)


@dataclasses.dataclass(frozen=True)
class MoleculeSettings(DataSettings):
    """The `data` settings of tables of molecules.

    Attributes:
      subset: Which table to read, if the source has several, such as `bbbp`.
      labels: The columns to predict, by default all but names, ids and words.
      max_input: The most tokens, by default 128.
    """

    subset: str = ""
    labels: tuple[str, ...] = ()
    max_input: int | None = setting(positive=True, most=_MOST_TOKENS)


def builder(data: DataSettings) -> Any:
    """Returns the TFDS builder of the dataset that `data.name` names."""
    from data_builders.can import Code, Molecules, Scan, Summaries

    classes = {"scan": Scan, "code": Code, "summaries": Summaries, "molecules": Molecules}
    return classes[data.name](
        data.source,
        seed=data.seed,
        skip_bad_files=data.skip_bad_files,
        data_dir=data.dir,
        **data.build_options(),
    )


register_dataset("scan", builder, ScanSettings, task="sequences")
register_dataset("code", builder, SubwordSettings, task="sequences", criterion="bleu")
register_dataset("summaries", builder, SubwordSettings, task="sequences", criterion="rouge_l")
register_dataset("molecules", builder, MoleculeSettings, task="molecules", criterion="roc_auc")
