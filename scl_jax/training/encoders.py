"""Chooses the form in which `scl`'s encoder runs: on distinct patches, or on pixels.

The forms are in models/scl/fast/, and all compute the same function.
"""

import hashlib
import json
import logging
import math
import timeit
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from scl_jax.core.geometry import STANDARD
from scl_jax.data.patches import PatchNumbering, symmetries_in
from scl_jax.data.split import Split
from scl_jax.files.writing import write_json
from scl_jax.models.protocols import HasEncoders
from scl_jax.models.registry import find_model
from scl_jax.models.scl import SCL, fast
from scl_jax.models.scl.fast import ENCODERS
from scl_jax.models.scl.fast.native_calls import library
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.settings import Settings

# Patches win while at most this share of a batch's positions is distinct.
# A TPU is left out, since nothing is known of its speed at looking up rows.
_MOST_DISTINCT = {"cpu": 0.5, "gpu": 0.1}
_FEW_PROBLEMS, _MOST_PROBLEMS = 2, 128  # The sizes of the samples in which that share is measured.
_SHARE_OF_NOISE = 0.9
KERNEL, XLA_FORM = "fused", "banded"
# It is relative. In bfloat16, rounding turns enough ReLUs on or off to move a gradient by 7%.
_TOLERANCE = 0.2
_TIMINGS, _CALLS_IN_A_TIMING = 20, 4

logger = logging.getLogger(__name__)


def form_for_pixels(
    config: Settings, devices: Devices, precision: str, has_patches: bool = False
) -> str:
    """Returns the form of `scl`'s encoder that takes pixels. If the kernel may run, it is raced."""
    setting, device = config.machine.encoder, devices.all[0]
    is_sharded = devices.count > 1 and config.machine.parallel == "jit"
    if setting not in ("auto", "patches"):
        return machine.choose_encoder(setting, device, is_sharded)
    module = find_model(config.model["name"]).module
    has_kernel = issubclass(module, HasEncoders) and precision != "float32" and not has_patches
    if has_kernel and machine.can_run_kernel(device) and not is_sharded:
        at_once = config.train.batch_size // devices.count // config.train.micro_batches
        return winner(device, precision, at_once, config.data.image_size)
    return machine.choose_encoder(setting, device, devices.count > 1)


def patches_for_training(
    config: Settings, split: Split, devices: Devices
) -> tuple[str, ...] | None:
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


def patches_for_one_pass(model: str, split: Split, batch_size: int, devices: Devices) -> bool:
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


def winner(device: Any, precision: str, batch_size: int, side: int) -> str:
    """Tries the Pallas kernel against XLA on the card at hand, and returns the form to train with.

    The verdict is kept, so each race is run only once.
    """
    sources = sorted(Path(fast.__file__).parent.glob("fused_*.py"))
    race = (device.device_kind, jax.__version__, precision, batch_size, side)
    digest = hashlib.sha256(repr(race).encode() + b"".join(map(Path.read_bytes, sources)))
    path = machine.cache_folder() / "encoders" / f"{digest.hexdigest()[:16]}.json"
    try:
        return json.loads(path.read_text())["form"]
    except (OSError, ValueError):
        logger.info("Trying the %s encoder on this card. That happens once.", KERNEL)
    try:
        form, reason = _race(precision, batch_size, side)
    except Exception as error:  # Pallas is experimental, and raises many kinds.
        # No verdict is kept, since the cause may pass: another program may hold the card's memory.
        cause = str(error).partition("\n")[0][:200]
        logger.warning("The trial failed (%s), so the %s encoder runs.", cause, XLA_FORM)
        return XLA_FORM
    logger.info("The %s encoder runs: %s.", form, reason)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, {"form": form, "reason": reason, "race": race})
    except OSError:
        logger.info("%s cannot be written, so the next run will try again.", path)
    return form


def _race(precision: str, batch_size: int, side: int) -> tuple[str, str]:
    """Returns the faster form, if the two agree, and the reason in words."""
    ours, our_seconds = _trial(KERNEL, precision, batch_size, side)
    theirs, their_seconds = _trial(XLA_FORM, precision, batch_size, side)
    error = np.max([distance(*pair) for pair in zip(ours, theirs, strict=True)])
    if not error < _TOLERANCE:
        return XLA_FORM, f"the kernel's results were {error:.0%} off"
    reason = (
        f"the kernel took {1e3 * our_seconds:.2f} ms and XLA {1e3 * their_seconds:.2f} ms, "
        f"with results {error:.1%} apart"
    )
    faster = KERNEL if our_seconds < their_seconds else XLA_FORM
    return faster, reason


def _trial(form: str, precision: str, batch_size: int, side: int) -> tuple[list[Any], float]:
    """Returns a form's maps, statistics and each block's gradients, and its time for them."""
    encoder = ENCODERS[form](jnp.dtype(precision))
    shape = batch_size, STANDARD.panels, side, side
    panels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    init = machine.jit(lambda x: encoder.init(jax.random.key(0), x, False), brief=True)
    variables = init(panels[:1])

    def loss(params: optax.Params, panels: jax.Array) -> tuple[jax.Array, Any]:
        own = variables | {"params": params}
        maps, stats = encoder.apply(own, panels, True, mutable="batch_stats")
        # A loss that the final BatchNorm cannot undo, and of a size that float16 holds.
        return (maps.astype(jnp.float32) ** 3).sum() / maps[..., 0].size, (maps, stats)

    step = machine.jit(jax.grad(loss, has_aux=True))
    inputs = variables["params"], jnp.asarray(panels)
    gradients, outputs = jax.device_get(step(*inputs))

    def calls() -> None:
        jax.block_until_ready([step(*inputs)[0] for _ in range(_CALLS_IN_A_TIMING)])

    # The best timing, since the verdict must not depend on what else ran at that moment.
    seconds = min(timeit.repeat(calls, number=1, repeat=_TIMINGS)) / _CALLS_IN_A_TIMING
    return [*outputs, *gradients.values()], seconds


def distance(ours: Any, theirs: Any) -> float:
    """Returns the distance between two trees of arrays, relative to the second."""
    a, b = (np.concatenate(jax.tree.leaves(x), axis=None, dtype=float) for x in (ours, theirs))
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))
