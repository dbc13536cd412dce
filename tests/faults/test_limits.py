"""An input past its limit is refused, in a process that could not hold it."""

import gzip
import io
import os
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from processes import limited
from tiny_runs import CONFIG, PUZZLE

GIGABYTE = 10**9
HUGE = 5 * GIGABYTE


def sparse(path, start="", size=HUGE):
    """Returns a file of any size that takes no room. Its zeros are one long line."""
    path.write_text(start)
    os.truncate(path, size)
    return path


def prepare(config, source):
    return "prepare", f"--config=configs/{config}", f"--config.data.source={source}"


def written(path, text):
    path.write_text(text)
    return path


def many_lines(path):
    """Returns a small file that unpacks to 5 GB."""
    path.write_bytes(gzip.compress(b"C,1\n" * 2_500_000) * 500)
    return path


def pictures(folder, side):
    """Returns a folder of PNG files that declare a size."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 6, 0, 0, 0))
    for number in range(16):
        (folder / f"{number}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    return folder


def declared_array(folder):
    header = io.BytesIO()
    shape = {"descr": "|u1", "fortran_order": False, "shape": (16, 20_000, 20_000)}
    np.lib.format.write_array_header_1_0(header, shape)
    with zipfile.ZipFile(folder / "a.npz", "w") as file:
        file.writestr("image.npy", header.getvalue())
    return folder / "a.npz"


def long_header(folder):
    entry = tarfile.TarInfo("././@LongLink")
    entry.type, entry.size = tarfile.GNUTYPE_LONGNAME, HUGE
    (folder / "a.tar").write_bytes(entry.tobuf(tarfile.GNU_FORMAT))
    os.truncate(folder / "a.tar", 2 * HUGE)
    return folder / "a.tar"


LINE, HEADER = 400 * 10**6, "id,target,answer\n"
LONG = "line 2: it is longer than the limit of 16,000,000"
CASES = {
    "a line of predictions": (lambda x: ("compare", sparse(x / "a.csv", HEADER, LINE)), LONG),
    "a line of summaries": (
        lambda x: prepare("can.py:summaries", sparse(x / "test.csv", "article,highlights\n")),
        LONG,
    ),
    "a line of molecules": (
        lambda x: prepare("can.py:molecules", sparse(x / "a.csv", "smiles,a\n", LINE)),
        LONG,
    ),
    "a line of code": (lambda x: prepare("can.py:code", sparse(x / "test.jsonl", "\n")), LONG),
    "a line of SCAN": (
        lambda x: prepare("can.py:scan", sparse(x / "tasks_train_simple.txt", "\n")),
        LONG,
    ),
    "a row of many lines": (
        lambda x: ("compare", written(x / "a.csv", f'{HEADER}"' + f"{'a' * 99}\n" * 170_000)),
        LONG,
    ),
    "a SMILES": (
        lambda x: prepare("can.py:molecules", written(x / "a.csv", f"smiles,a\n{'C' * 4001},1")),
        "limit of 4,000 characters",
    ),
    "columns": (lambda x: ("compare", written(x / "a.csv", "a," * 10**6)), "50,000 columns"),
    "a table": (lambda x: ("compare", sparse(x / "a.csv")), "limit of 512 MiB"),
    "a table of molecules": (
        lambda x: prepare("can.py:molecules", many_lines(x / "a.csv.gz")),
        "limit of 256 MiB",
    ),
    "an .npz": (lambda x: ("solve", sparse(x / "a.npz")), "limit is 64 MiB"),
    "an array": (lambda x: ("solve", declared_array(x)), "limit is 64 MiB"),
    "a tar's header": (lambda x: prepare("raven.py", long_header(x)), "limit of 1 MiB"),
    "pixels": (lambda x: ("solve", pictures(x, 8193)), "limit of 67,108,864 pixels"),
    "a picture": (lambda x: ("solve", sparse(pictures(x, 9) / "0.png").parent), "limit of 256 MiB"),
    "a record": (
        lambda x: ("export", f"--model={sparse(x / 'config.json').parent}", f"--out={x}/w"),
        "limit of 128 MiB",
    ),
    "weights": (lambda x: ("solve", f"--model={sparse(x / 'w')}", "a"), "limit of 4,096 MiB"),
    "a .pth": (lambda x: ("solve", f"--model={sparse(x / 'w.pth')}", "a"), "limit of 4,096 MiB"),
    "problems": (
        lambda x: ("prepare", CONFIG, "--config.data.problems_per_layout=1e12"),
        "limit of 20,000,000",
    ),
    "a side": (lambda x: ("prepare", CONFIG, "--config.data.image_size=99999"), "1024"),
    "a model": (
        lambda x: ("prepare", "--config=configs/can.py:scan", "--config.model.levels=1e9"),
        "model.levels is past the limit of 65,536",
    ),
    "a plot": (lambda x: ("solve", *["a"] * 201, f"--plot={x}/a.png"), "limit of 200"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_an_input_past_its_limit_is_refused_within_two_gigabytes(case, tmp_path):
    command, cause = CASES[case]
    status, messages = limited(*command(tmp_path), data=2 * GIGABYTE)
    for path in tmp_path.iterdir():
        path.unlink()
    assert status == 2, messages[-2000:]
    assert cause in messages
    assert len(messages) < 1000


def test_an_xml_file_past_its_limit_is_refused(source, refused):
    sparse((source / PUZZLE).with_suffix(".xml"), size=9 << 20)
    assert "limit is 8 MiB" in refused(*prepare("raven.py", source))
