"""The TFDS builder for `figures`."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from data_builders.common.puzzles import PuzzleBuilder, Series, name_of, npz_files
from data_builders.common.shards import puzzle_features
from data_builders.figures.drawing import SIDE, draw
from data_builders.figures.generator import REVISION, FiguresGenerator
from data_builders.figures.labels import labels_of
from data_builders.figures.registration import BUILT_IN
from scl_jax.core.errors import UserError
from scl_jax.core.examples import PROBLEMS_PER_LAYOUT, Example

DESCRIPTION = """\
Generated matrix tests of free figures, in colour: the context panels and the candidates, of which \
`target` completes the matrix. Examples also have their rules as labels, and in words."""

# TFDS knows these by name. The first is the default.
_VARIANTS: dict[str, dict[str, Any]] = {"3x3": {}, "2x2": {"matrix": "2x2", "candidates": 6}}


class Figures(PuzzleBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Matrices of one to five layers of random vector figures, each with rules of its own.

    Example:
      builder = Figures(FiguresGenerator(matrix="2x2", candidates=6), problems=1000)
      builder.download_and_prepare()
      builder.as_data_source("train")[0]["words"]

    Args:
      generator: None is that of the `config`.
      image_size: The side of the stored panels.
      problems: Their number, in all the splits together. None is 10,000.
      data_dir: As in TFDS.
      workers: The number of processes. 0 means every core that the work is worth.
      config: `3x3`, with eight candidates, or `2x2`, with six.
      **tfds_options: Any `version` and `file_format`, which TFDS passes on.
    """

    BUILDER_CONFIGS = [  # noqa: RUF012
        tfds.core.BuilderConfig(name=name, description=f"Generated {name} matrices.")
        for name in _VARIANTS
    ]
    SPAN, PER_WORKER = 500, 300

    def __init__(
        self,
        generator: FiguresGenerator | None = None,
        *,
        image_size: int = SIDE,
        problems: int | None = None,
        data_dir: str | Path | None = None,
        workers: int = 0,
        config: str | tfds.core.BuilderConfig | None = None,
        **tfds_options: Any,
    ) -> None:
        if generator and config:
            raise UserError("Give the builder of figures a generator or a config, and not both.")
        if problems is not None and problems < 1:
            raise UserError(f"problems must be at least 1, not {problems}.")
        variant = None if generator else self.find_variant(config)
        self.generator = generator or FiguresGenerator(**_VARIANTS[variant.name])  # type: ignore[union-attr]
        self.image_size = image_size
        self.notice = {"data": self.generator.describe(), "revision": REVISION}
        example = functools.partial(_example, self.generator, max(image_size, SIDE))
        count = problems or PROBLEMS_PER_LAYOUT
        self.series = [Series(count, example, functools.partial(npz_files, example))]
        identity = self.generator.identity | {"count": count}
        selection = self.generator.selection
        entries: list[Any] = [*selection.matrices.known, *selection.attributes]
        if own := [entry for entry in entries if entry.name not in BUILT_IN]:
            identity["code"] = self.series[0].digest(own)
        label = f"generated_{image_size}"
        super().__init__(label, identity, data_dir, workers, variant, **tfds_options)

    def _info(self) -> tfds.core.DatasetInfo:
        item = self.generator.item(0)
        labels = labels_of(item) | {"panels": draw(item, self.image_size)}
        del labels["target"]
        info = self._described(DESCRIPTION, puzzle_features(labels, item.geometry.candidates))
        geometry = dataclasses.asdict(item.geometry)
        info.metadata["assets"] = {"data": self.name, "geometry": geometry, "colour": True}
        return info


def _example(generator: FiguresGenerator, side: int, number: int) -> Example:
    item = generator.item(number)
    return {"id": name_of(number), "panels": draw(item, side)} | labels_of(item)
