"""Whether `scl` takes a split as its distinct patches, or as pixels."""

import logging
import math

import numpy as np

from scl_jax.data.augment import symmetries_in
from scl_jax.data.patch_numbering import PatchNumbering
from scl_jax.data.split import Split
from scl_jax.models.registry import find_model
from scl_jax.models.scl import SCL
from scl_jax.models.scl.fast.native_calls import library
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.settings import Settings

# Patches win while at most this share of a batch's positions is distinct.
# A TPU is left out, since nothing is known of its speed at looking up rows.
_MOST_DISTINCT = {"cpu": 0.5, "gpu": 0.1}
_FEW_PROBLEMS, _MOST_PROBLEMS = 2, 128  # The sizes of the samples in which that share is measured.
_SHARE_OF_NOISE = 0.9

logger = logging.getLogger(__name__)


def for_training(config: Settings, split: Split, devices: Devices) -> tuple[str, ...] | None:
    """Returns the augmentations that need patches of their own, or None for pixels."""
    data, train, setting = config.data, config.train, config.machine.encoder
    if setting not in ("auto", "patches") or not _takes_patches(config.model["name"]):
        return None
    if data.endless or data.placement == "stream" or "shift" in train.augment:
        logger.info("Problems that are streamed, endless or shifted reach scl as pixels.")
        return None
    most = _MOST_DISTINCT.get(devices.all[0].platform if setting == "auto" else "cpu")
    if most is None or (setting == "auto" and _has_c_kernels(devices)):
        return None
    at_once = max(train.batch_size // train.micro_batches // devices.count, 1)
    share = distinct_share(split, at_once)
    if share > most:
        logger.info(f"{share:.0%} of a batch's patches are distinct, so scl takes pixels.")
        return None
    return symmetries_in(train.augment)


def for_one_pass(model: str, split: Split, batch_size: int, devices: Devices) -> bool:
    """Returns whether numbering a split's patches takes less time than they save in one pass."""
    if not _takes_patches(model) or machine.is_accelerator(devices.all[0]):
        return False
    if _has_c_kernels(devices):
        return False
    return distinct_share(split, batch_size) <= _MOST_DISTINCT["cpu"]


def distinct_share(split: Split, batch_size: int) -> float:
    """Returns the share of a batch's positions, in all layers, whose patches are distinct."""
    for count in (_FEW_PROBLEMS, _MOST_PROBLEMS):  # Noise is slow to number, and shows in a few.
        sample = split.thinned(min(count, batch_size))
        panels = sample.read(np.arange(sample.count))["panels"]
        problems, panels_each, _, side = panels.shape
        numbering = PatchNumbering(side)
        tables = numbering.tables(numbering(panels))
        positions = sum(math.ceil(side / 2**layer) ** 2 for layer in range(1, len(tables) + 1))
        share = sum(map(len, tables)) / (problems * panels_each * positions)
        if share > _SHARE_OF_NOISE:
            break
    return share


def _takes_patches(model: str) -> bool:
    """A subclass, or a task of the user's own, may do anything with the pixels."""
    entry = find_model(model)
    return entry.module is SCL and entry.task is None


def _has_c_kernels(devices: Devices) -> bool:
    is_one_cpu = devices.count == 1 and not machine.is_accelerator(devices.all[0])
    return is_one_cpu and library() is not None
