"""Building and streaming PGM, on an archive of generated problems in DeepMind's format.

    python benchmarks/pgm_build.py SCRATCH_FOLDER

It times the build of 2,000 and of 20,000 problems beside merely inflating the same bytes with
zlib on every core, and then streaming. `--large` adds a split of over 1 GiB on disk. The exit
status is 1 if a target is missed.
"""

import argparse
import io
import itertools
import shutil
import sys
import tarfile
import time
import zipfile
import zlib
from pathlib import Path

import numpy as np
from measure import Measurement, measure

from data_builders.pgm import npz as pgm_npz
from data_builders.pgm.drawing import draw
from data_builders.pgm.generator import PgmGenerator, name_of
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.files import archives

REGIME = 1_420_000
_DISTINCT = 400  # Files repeat under new names, too far apart for gzip to notice.
_BUILD = """
import sys
from data_builders.pgm import Pgm
Pgm(sys.argv[1], data_dir=sys.argv[2], image_size=int(sys.argv[3])).download_and_prepare()
assert "tensorflow" not in sys.modules
"""


def write_archive(path: Path, files: list[bytes], count: int) -> Path:
    """Writes so many problems as a `.tar.gz`."""
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for number, data in zip(range(count), itertools.cycle(files)):
            entry = tarfile.TarInfo(name_of(number))
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def build(archive: Path, side: int = 80) -> tuple[Measurement, Path]:
    """Builds an archive in a new process, whose start is timed too."""
    data_dir = archive.with_suffix(".data")
    shutil.rmtree(data_dir, ignore_errors=True)
    used = measure([sys.executable, "-c", _BUILD, str(archive), str(data_dir), str(side)])
    if used.status:
        raise SystemExit("The build failed.")
    return used, next(data_dir.glob("pgm/*/*"))


def inflating_rate(archive: Path) -> float:
    """Returns the problems a second that zlib inflates on all cores, with nothing else done.

    Each core has a process that reads the archive by itself, in pieces that fit its cache.
    """
    cores = worker_count(0, 1024)
    return sum(parallel_map(_inflate, [archive] * cores, cores))


def _inflate(archive: Path) -> float:
    start, count = time.perf_counter(), 0
    for member in archives.members(archive):
        header = zipfile.ZipFile(io.BytesIO(member.data)).getinfo("image.npy").header_offset
        skip = header + 30 + int(np.frombuffer(member.data, "<u2", 2, header + 26).sum())
        stream, packed = zlib.decompressobj(-zlib.MAX_WBITS), member.data[skip:]
        while not stream.eof:
            stream.decompress(packed, 1 << 16)
            packed = stream.unconsumed_tail
        count += 1
    return count / (time.perf_counter() - start)


def streaming_rate(path: Path, batch_size: int = 128, steps: int = 200) -> float:
    """Returns the problems a second that reach the device, shuffled, through the trainer's feed."""
    import jax

    from scl_jax.data.dataset import Dataset
    from scl_jax.data.feeds import Feed
    from scl_jax.runtime import machine
    from scl_jax.runtime.devices import Devices

    machine.keep_freed_memory()
    feed = Feed(Dataset(path).split("train"), lambda batch: batch, Devices(1))
    batches = feed.stream(0, 0, steps + 1, batch_size)
    next(batches)
    start = time.perf_counter()
    for batch in batches:
        jax.block_until_ready(batch)
    return steps * batch_size / (time.perf_counter() - start)


def size_of(path: Path, pattern: str = "*") -> int:
    """Returns the bytes of a dataset's files."""
    return sum(file.stat().st_size for file in path.glob(pattern))


def large_split(folder: Path) -> float:
    """Builds a training split of noise, which cannot shrink. Returns its GiB on disk."""
    file = io.BytesIO()
    np.savez(file, target=0, image=np.random.default_rng(0).integers(0, 256, (160, 160, 16), "u1"))
    source = folder / "noise" / "neutral"
    source.mkdir(parents=True, exist_ok=True)
    (folder / "noise.bin").write_bytes(file.getvalue())
    for number in range(2800):
        (source / f"PGM_neutral_train_{number}.npz").symlink_to(folder / "noise.bin")
    used, path = build(source.parent, side=160)
    print(f"large split: {used.seconds:.0f} s, {used.gigabytes:.2f} GB of memory, no TensorFlow")
    return size_of(path, "*-train.*") / 2**30


def main() -> int:
    """Prints the figures and the targets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for about 2 GB")
    parser.add_argument("--large", action="store_true")
    flags = parser.parse_args()
    folder = flags.folder.resolve()
    folder.mkdir(parents=True)
    problems = map(PgmGenerator().problem, range(_DISTINCT))
    files = [pgm_npz.write_problem(problem, draw(problem.scenes)) for problem in problems]
    archives = [write_archive(folder / f"{n}.tgz", files, n) for n in (2_000, 20_000)]
    before, (few, _) = inflating_rate(archives[0]), build(archives[0])
    (many, path), after = build(archives[1]), inflating_rate(archives[0])
    # The difference leaves out starting the processes, as the rate of inflating does.
    rate, limit = 18_000 / (many.seconds - few.seconds), (before + after) / 2
    print(f"{few.seconds:.1f} s for 2,000 and {many.seconds:.1f} s for 20,000, from a cold start")
    print(f"inflating {before:,.0f} and {after:,.0f} problems/s; building {rate:,.0f}")
    print(f"{archives[1].stat().st_size / 20_000e3:.0f} kB a problem in the archive")
    print(f"peak memory {few.gigabytes:.2f} GB at 2,000 and {many.gigabytes:.2f} GB at 20,000")
    disk = size_of(path) / 20_000 * REGIME / 1e9
    print(f"projected for a regime: {REGIME / rate / 60:.0f} minutes, {disk:.0f} GB at side 80")
    targets = [
        ("of the inflating rate", rate / limit, 0.7, np.inf),
        ("GB", many.gigabytes, 0, 1),
        ("times the memory at 2,000", many.gigabytes / few.gigabytes, 0, 1.2),
        ("problems/s streamed", streaming_rate(path), 2000, np.inf),
    ]
    if flags.large:
        targets.append(("GiB in one split", large_split(folder), 1, np.inf))
    for unit, value, low, high in targets:
        verdict = "met" if low <= value <= high else "MISSED"
        print(f"{value:,.2f} {unit}: target {low or high} {verdict}")
    return 0 if all(low <= value <= high for _, value, low, high in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
