"""Rehearses `configs/pgm.py:scl` on as many problems as a real regime has, in a small memory.

    python benchmarks/pgm_rehearsal.py SCRATCH_FOLDER

The folder needs about 25 GB, and `--share=0.001` is a quick trial. The problems are nonsense: each
is the upper half of one generated problem on the lower half of another, which is a cheap way to
make nearly all differ. They are stored at side 80, so they build faster than DeepMind's would.
"""

import argparse
import io
import math
import sys
import tarfile
from pathlib import Path

import numpy as np
from measure import measure

from data_builders.pgm.drawing import draw
from data_builders.pgm.generator import PgmGenerator
from scl_jax.core.panels import resize
from scl_jax.files.npz import packed

REGIME = {"train": 1_200_000, "val": 20_000, "test": 200_000}
SIDE = 80
HOST_GIGABYTES = 12
_ON_A_SMALL_HOST = f"""
import sys, psutil
from scl_jax.main import main
memory = psutil.virtual_memory()._replace(total={HOST_GIGABYTES} * 10**9)
psutil.virtual_memory = lambda: memory
sys.exit(main(sys.argv[1:]))
"""


def write_regime(path: Path, counts: dict[str, int]) -> None:
    """Writes a `.tar.gz` with so many problems in each split."""
    names = [
        f"neutral/PGM_neutral_{split}_{number + 1}.npz"
        for split, count in counts.items()
        for number in range(count)
    ]
    problems = map(PgmGenerator().problem, range(math.isqrt(len(names)) + 1))
    drawn = [resize(draw(problem.scenes), SIDE) for problem in problems]
    with tarfile.open(path, "w:gz", compresslevel=0) as archive:  # Each file is compressed.
        for number, name in enumerate(names):
            upper, lower = divmod(number, len(drawn))
            halves = drawn[upper][:, : SIDE // 2], drawn[lower][:, SIDE // 2 :]
            data = packed(image=np.concatenate(halves, axis=1), target=np.int64(number % 8))
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def report(stage: str, arguments: list[str], output: Path) -> None:
    """Runs a command, and prints its time, its peak memory and the size of what it wrote."""
    used = measure([sys.executable, "-c", _ON_A_SMALL_HOST, *arguments])
    if used.status:
        raise SystemExit(f"The stage {stage} failed.")
    written = sum(file.stat().st_size for file in output.rglob("*")) / 1e9
    print(f"{stage}: {used.seconds:.0f} s, peak {used.gigabytes:.1f} GB, wrote {written:.2f} GB")


def main() -> None:
    """Prepares the regime, and then takes some steps, validates and tests."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--share", type=float, default=1.0, help="of a regime's problems")
    flags = parser.parse_args()
    folder = flags.folder.resolve()
    folder.mkdir(parents=True)
    archive, data, run = folder / "neutral.tar.gz", folder / "data", folder / "run"
    write_regime(archive, {split: round(flags.share * count) for split, count in REGIME.items()})

    config = ["--config=configs/pgm.py:scl", f"--config.data.source={archive}"]
    config.append(f"--config.data.dir={data}")
    report("prepare", ["prepare", *config], data)
    # A GPU would try patches first, which takes the most memory on the host.
    settings = ["--config.train.steps=20", "--config.machine.encoder=patches"]
    report("train", [*config, *settings, f"--workdir={run}"], run)


if __name__ == "__main__":
    main()
