"""Tries the Pallas kernel on the card at hand, before `machine.encoder=auto` trusts it."""

import hashlib
import json
import logging
import timeit
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from scl_jax.core.geometry import STANDARD
from scl_jax.files.writing import write_json
from scl_jax.models.scl import fast
from scl_jax.models.scl.network import ENCODERS
from scl_jax.runtime import machine

KERNEL, XLA_FORM = "fused", "banded"
# It is relative. In bfloat16, rounding turns enough ReLUs on or off to move a gradient by 7%.
_TOLERANCE = 0.2
_TIMINGS, _CALLS_IN_A_TIMING = 20, 4

logger = logging.getLogger(__name__)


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
