"""From the `data` settings to a prepared dataset."""

import logging
from collections.abc import Iterator

from data_builders.common.puzzles import PuzzleBuilder
from scl_jax.core.errors import UserError
from scl_jax.data.dataset import Dataset
from scl_jax.data.registry import find_dataset
from scl_jax.files.writing import local_path
from scl_jax.settings import DataSettings

_NAMED = 3  # The number of examples that a warning names.

logger = logging.getLogger(__name__)


def build_dataset(data: DataSettings) -> Dataset:
    """Builds the dataset that the settings describe, unless it exists, and opens it."""
    if is_prepared(data.source):
        defaults = find_dataset(data.name).settings
        for name, value in data.build_options().items():
            if value != defaults[name]:
                raise UserError(
                    f"{data.source} is already prepared, so data.{name} cannot change it."
                )
        dataset = Dataset(local_path(data.source))
        if dataset.name != data.name:
            raise UserError(f"{data.source} holds {dataset.name}, but data.name is {data.name}.")
    else:
        builder = find_dataset(data.name).builder(data)
        if not builder.data_path.exists():
            logger.info("Preparing %s", local_path(builder.data_dir))
        builder.download_and_prepare()
        dataset = Dataset(local_path(builder.data_dir))
    counts = ", ".join(f"{count:,} {name}" for name, count in dataset.counts.items())
    logger.info("Data: %s (%s)", dataset.metadata["source"], counts)
    for remark in _remarks(dataset):
        logger.warning(remark)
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
    builder = find_dataset(data.name).builder(data)
    if not isinstance(builder, PuzzleBuilder):
        raise UserError(f"generate writes puzzles, not {data.name}.")
    count = builder.write_files(out)
    return {"path": str(local_path(out)), "count": count, "source": builder.notice["data"]}


def _remarks(dataset: Dataset) -> Iterator[str]:
    """Says how the dataset differs from what its source seems to hold."""
    about, listing = dataset.metadata, f"The list is in {dataset.path / 'metadata.json'}"
    if skipped := about["skipped"]:
        name, fault = next(iter(skipped.items()))
        yield f"Skipped {len(skipped):,} bad files or rows, such as {name}: {fault}. {listing}"
    if count := about.get("left_out", {}).get("count"):
        named = list(about["left_out"]["names"].items())[:_NAMED]
        examples = "; ".join(f"{name}: {what}" for name, what in named)
        more = f" {listing}" if count > _NAMED else ""
        yield f"Left out {count:,} files or rows. {examples}.{more}"
    if count := about.get("duplicates", {}).get("count"):
        between, pairs = about["duplicates"]["between_splits"], about["duplicates"]["pairs"]
        examples = "; ".join(
            f"{second} ({its_split}) repeats {first} ({split})"
            for (split, first), (its_split, second) in pairs[:_NAMED]
        )
        more = f" {listing}" if count > _NAMED else ""
        yield f"{count:,} problems repeat another, {between:,} across splits. {examples}.{more}"
    if too_long := about.get("too_long"):
        counts = ", ".join(f"{count:,} {what}" for what, count in too_long.items())
        yield f"Cut to data.max_input or data.max_output tokens: {counts}."
    yield from about.get("notes", ())
