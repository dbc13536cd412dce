"""How fast `data.endless` delivers batches, and whether its memory stays flat.

python benchmarks/endless_speed.py
"""

import argparse
import itertools
import sys
import time

import jax
import psutil

import scl_jax

LEAST_RATE = 1000  # Problems a second, at side 80 on two cores.
MOST_GROWTH = 1.05  # Of the memory, from the first period to the last.


def memory() -> int:
    """Returns the bytes of this process and its workers, with shared pages counted once."""
    own = psutil.Process()
    sizes = [process.memory_full_info() for process in (own, *own.children(recursive=True))]
    return sum(getattr(size, "pss", size.uss) for size in sizes)  # Only Linux has `pss`.


def main() -> None:
    """Takes the batches without training on them, and exits with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--periods", type=int, default=6)
    parser.add_argument("--batches", type=int, default=1000, help="of 32 problems, in a period")
    flags = parser.parse_args()
    # This model has no front end, so the batches are the panels themselves.
    settings = {"model.name": "cnn_mlp", "data.endless": True, "data.image_size": 80}
    settings |= {"train.batch_size": 32, "train.steps": flags.periods * flags.batches + 100}
    trainer = scl_jax.make_trainer(scl_jax.load_config("configs/raven.py", settings))
    batches = trainer.batches(trainer.init())
    next(batches)  # The workers start.
    rates, sizes = [], []
    for period in range(1, flags.periods + 1):
        started, count = time.perf_counter(), 0
        for batch in itertools.islice(batches, flags.batches):
            count += len(jax.block_until_ready(batch["panels"]))
        rates.append(count / (time.perf_counter() - started))
        sizes.append(memory())
        print(f"Period {period}: {rates[-1]:,.0f} problems a second, {sizes[-1] / 1e6:,.0f} MB")
    sys.exit(min(rates) < LEAST_RATE or sizes[-1] > MOST_GROWTH * sizes[0])


if __name__ == "__main__":
    main()
