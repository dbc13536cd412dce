"""Refuses an output whose name promises another format than the one that is written."""

import os
from pathlib import Path

from scl_jax.core.errors import UserError

# Any other ending, as in `model.v2` or `rate-0.5`, is just a part of the name.
_FORMATS = {
    "weights": "safetensors onnx pt pth ckpt pkl pickle joblib bin h5 hdf5 keras pb tflite gguf "
    "msgpack mlmodel mlpackage engine torchscript npy npz mat",
    "tables": "csv tsv json jsonl ndjson xls xlsx ods parquet arrow feather tfrecord db sqlite",
    "documents": "html htm pdf md txt tex doc docx odt rtf pptx ipynb xml yaml yml toml py",
    "pictures": "png jpg jpeg gif bmp tif tiff webp avif svg eps ps mp4",
    "archives": "zip tar gz tgz bz2 xz zst 7z rar",
}
_SUFFIXES = {f".{name}" for names in _FORMATS.values() for name in names.split()}


def check_file_name(name: str | os.PathLike[str], suffix: str) -> None:
    """Refuses the name of an output file, if it promises another format than that of `suffix`."""
    promised = _promised(name)
    if promised and promised != suffix:
        raise UserError(
            f"{name} would hold {suffix[1:]}, and not {promised[1:]}. End its name in {suffix}."
        )


def check_folder_name(name: str | os.PathLike[str], cure: str) -> None:
    """Refuses the name of a folder that is still to be made, if it promises a file."""
    promised = _promised(name)
    if promised and not os.path.isdir(os.path.expanduser(name)):
        raise UserError(f"{name} would be a folder, and not a {promised} file. {cure}")


def _promised(name: str | os.PathLike[str]) -> str | None:
    suffix = Path(name).suffix.lower()
    return suffix if suffix in _SUFFIXES else None
