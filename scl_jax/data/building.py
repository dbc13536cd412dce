"""From the `data` settings to a prepared dataset."""

import logging

from data_builders.common.errors import UserError
from data_builders.common.files import local_path
from data_builders.common.puzzles import PuzzleBuilder
from scl_jax.data.dataset import Dataset
from scl_jax.data.registry import TEXT_SETTINGS, find_dataset
from scl_jax.settings import DataSettings

_BUILD_SETTINGS = ("layouts", "problems_per_layout", *TEXT_SETTINGS)

logger = logging.getLogger(__name__)


def build_dataset(data: DataSettings) -> Dataset:
    """Builds the dataset that the settings describe, unless it exists, and opens it."""
    if is_prepared(data.source):
        for name in _BUILD_SETTINGS:
            if getattr(data, name) and getattr(data, name) != getattr(DataSettings, name):
                raise UserError(
                    f"{data.source} is already prepared, so data.{name} cannot change it."
                )
        dataset = Dataset(local_path(data.source))
        if dataset.name != data.name:
            raise UserError(f"{data.source} holds {dataset.name}, but data.name is {data.name}.")
    else:
        builder = find_dataset(data.name).builder(data)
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


def generate_files(data: DataSettings, out: str) -> dict[str, object]:
    """Writes generated problems in their original file format, and says what it wrote."""
    if data.source:
        raise UserError("generate makes new problems, so it takes no data.source.")
    if data.mask_context:
        raise UserError("generate writes whole problems, so it takes no data.mask_context.")
    if not isinstance(builder := find_dataset(data.name).builder(data), PuzzleBuilder):
        raise UserError(f"generate writes puzzles, not {data.name}.")
    count = builder.write_files(out)
    return {"path": str(local_path(out)), "count": count, "source": builder.notice["data"]}
