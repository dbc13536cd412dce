"""From the `data` settings to a prepared dataset."""

import logging
from typing import Any

from ml_collections import ConfigDict

from data_builders import folders
from data_builders.can import Code, Molecules, Scan, Summaries
from data_builders.errors import UserError
from data_builders.generate import RavenGenerator
from data_builders.generate.pgm_problems import PgmGenerator
from data_builders.pgm import Pgm
from data_builders.raven import Raven
from data_builders.shards import ParallelBuilder
from data_builders.sources import local_path
from scl_jax.config import GENERATOR_SETTINGS, default_config, resolve
from scl_jax.data.dataset import Dataset

_TEXT_BUILDERS: dict[str, Any] = {
    "scan": Scan,
    "code": Code,
    "summaries": Summaries,
    "molecules": Molecules,
}
_TEXT_SETTINGS = ("subset", "labels", "max_input", "max_output", "vocabulary")
_BUILD_SETTINGS = ("layouts", "problems_per_layout", *_TEXT_SETTINGS)

logger = logging.getLogger(__name__)


def prepare(config: ConfigDict) -> Dataset:
    """Builds the dataset that a config describes, unless it exists, and opens it."""
    data = resolve(config).data
    if is_prepared(data.source):
        defaults = default_config().data
        for name in _BUILD_SETTINGS:
            if data[name] and data[name] != defaults[name]:
                raise UserError(
                    f"{data.source} is already prepared, so data.{name} cannot change it."
                )
        dataset = Dataset(local_path(data.source))
        if dataset.name != data.name:
            raise UserError(f"{data.source} holds {dataset.name}, but data.name is {data.name}.")
    else:
        builder = _builder(data)
        if not builder.data_path.exists():
            logger.info("Preparing %s", builder.data_dir)
        builder.download_and_prepare()
        dataset = Dataset(local_path(builder.data_dir))
    counts = ", ".join(f"{count:,} {name}" for name, count in dataset.counts.items())
    logger.info("Data: %s (%s)", dataset.metadata["source"], counts)
    if skipped := dataset.metadata["skipped"]:
        listing = dataset.path / "metadata.json"
        logger.warning("Skipped %d bad files or rows, listed in %s", len(skipped), listing)
    if too_long := dataset.metadata.get("too_long"):
        counts = ", ".join(f"{count:,} {what}" for what, count in too_long.items())
        logger.warning("Cut to data.max_input or data.max_output tokens: %s.", counts)
    return dataset.masked() if data.mask_context else dataset


def is_prepared(source: str) -> bool:
    """Returns whether a source is a dataset that `prepare` built."""
    return bool(source) and (local_path(source) / "dataset_info.json").exists()


def generate(config: ConfigDict, out: str) -> dict[str, object]:
    """Writes generated problems in their original file format, and says what it wrote."""
    data = resolve(config).data
    if data.source:
        raise UserError("generate makes new problems, so it takes no data.source.")
    if data.name in _TEXT_BUILDERS:
        raise UserError(f"generate writes raven or pgm problems, not {data.name}.")
    if data.mask_context:
        raise UserError("generate writes whole problems, so it takes no data.mask_context.")
    generator, limit = _generator(data), data.problems_per_layout
    if isinstance(generator, PgmGenerator):
        count = folders.write_pgm(generator, out, limit, data.workers)
    else:
        count = folders.write_raven(generator, out, _layouts(data), limit, data.workers)
    return {"path": str(local_path(out)), "count": count, "source": generator.describe()}


def _builder(data: ConfigDict) -> ParallelBuilder:
    if text_builder := _TEXT_BUILDERS.get(data.name):
        names = (*_TEXT_SETTINGS, "seed", "skip_bad_files")
        return text_builder(data.source, data_dir=data.dir, **{name: data[name] for name in names})
    source, limit = data.source or _generator(data), data.problems_per_layout
    common = {name: data[name] for name in ("image_size", "skip_bad_files", "workers")}
    common["data_dir"] = data.dir
    if data.name == "pgm":
        return Pgm(source, problems=limit, **common)  # type: ignore[arg-type]
    return Raven(source, layouts=_layouts(data), problems_per_layout=limit, **common)  # type: ignore[arg-type]


def _generator(data: ConfigDict) -> RavenGenerator | PgmGenerator:
    if data.name == "pgm":
        return PgmGenerator(data.seed)
    return RavenGenerator(**{name: data[name] for name in GENERATOR_SETTINGS})


def _layouts(data: ConfigDict) -> list[str]:
    return [str(name) for name in data.layouts]
