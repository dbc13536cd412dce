"""Refuses those of TFDS's options that our builders cannot obey, so that none is ignored."""

from typing import Any

import tensorflow_datasets as tfds

from scl_jax.core.errors import UserError

FILE_FORMAT = "array_record"

_OWN_SHARDS = "The builder chooses its own shards."
# The other fields of a `DownloadConfig` are about downloads and Beam, and so change nothing.
_CURES = {
    "manual_dir": "Give the path of the files to the builder as source.",
    "max_examples_per_split": "Give the builder problems_per_layout (raven) or problems (pgm).",
    "download_mode": "To build a dataset again, delete its folder.",
    "num_shards": _OWN_SHARDS,
    "min_shard_size": _OWN_SHARDS,
    "max_shard_size": _OWN_SHARDS,
}


def check_file_format(name: str, file_format: Any) -> None:
    """Refuses any format but ArrayRecord."""
    if file_format and getattr(file_format, "value", file_format) != FILE_FORMAT:
        raise UserError(f"{name} is written only as {FILE_FORMAT}, not {file_format}.")


def check_download_config(name: str, config: tfds.download.DownloadConfig | None) -> None:
    """Refuses a field that would change which examples are stored, or how."""
    usual = tfds.download.DownloadConfig()
    for field, cure in _CURES.items():
        if config and getattr(config, field) != getattr(usual, field):
            raise UserError(f"The builder of {name} does not take TFDS's {field}. {cure}")
