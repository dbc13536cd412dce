"""A file appears whole or not at all, and replaces another only on request."""

import os

import pytest

from scl_jax.files.writing import write_file


def test_a_file_is_replaced_only_on_request(tmp_path):
    write_file(path := tmp_path / "a.csv", "é\r\n")
    with pytest.raises(FileExistsError):
        write_file(path, "other")
    assert path.read_bytes() == b"\xc3\xa9\r\n"
    write_file(path, b"other", replace=True)
    assert path.read_bytes() == b"other"


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(file):
        raise OSError(28, os.strerror(28))

    write_file(path := tmp_path / "a.csv", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="space"):
        write_file(path, "new", replace=True)
    assert {x.name: x.read_text() for x in tmp_path.iterdir()} == {"a.csv": "old"}
