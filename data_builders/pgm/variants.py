"""The kinds of PGM data that TFDS knows by name, and the paper that defines them."""

from pathlib import Path

import tensorflow_datasets as tfds

from data_builders.common.shards import data_root
from data_builders.pgm.problem import REGIMES
from scl_jax.core.errors import UserError

GENERATED = "generated"

DESCRIPTION = """\
Procedurally Generated Matrices of shapes and lines: eight context panels and eight candidates, of \
which `target` completes the 3 x 3 matrix. Examples also have their rules as labels. The config \
`generated` is made by scl-jax in PGM's style, and is not PGM. The others read DeepMind's files."""

CITATION = """@inproceedings{barrett2018measuring,
  title = {Measuring Abstract Reasoning in Neural Networks},
  author = {Barrett, David G. T. and Hill, Felix and Santoro, Adam and Morcos, Ari S. and
            Lillicrap, Timothy P.},
  booktitle = {International Conference on Machine Learning},
  year = {2018},
}"""

VARIANTS = [  # The first is the default.
    tfds.core.BuilderConfig(name=GENERATED, description="Generated in PGM's style. It is not PGM."),
    *(
        tfds.core.BuilderConfig(name=name, description=f"PGM's regime in {name}.tar.gz.")
        for name in REGIMES
    ),
]


def downloaded_archive(regime: str, data_dir: str | Path | None) -> Path:
    """Returns a regime's archive, from where TFDS expects files that a user has downloaded."""
    path = data_root(data_dir) / "downloads" / "manual" / f"{regime}.tar.gz"
    if not path.exists():
        raise UserError(
            f"PGM's files are never downloaded for you. Put {path.name} into {path.parent}, "
            "or give its path to the builder as source. TFDS's manual_dir is not searched."
        )
    return path
