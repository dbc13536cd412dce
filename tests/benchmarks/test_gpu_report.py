"""The report goes on after any kind of failure. `.ci/run` rehearses the real checks."""

import json
import sys

import gpu_checks
import gpu_report
import psutil
import pytest

STAND_IN = """
import os, subprocess, sys, time
name, folder, _ = sys.argv[1:]
if name == "crashes":
    os._exit(3)
if name == "hangs":
    child = subprocess.Popen(["sleep", "600"])
    open(f"{folder}/child", "w").write(str(child.pid))
    time.sleep(600)
lines = len(open(f"{folder}/../report.jsonl").readlines())
open(f"{folder}/result.json", "w").write('{"status": "passed", "lines before": %d}' % lines)
"""


@pytest.fixture
def report(tmp_path, monkeypatch):
    (tmp_path / "checks.py").write_text(STAND_IN)
    monkeypatch.setattr(gpu_checks, "__file__", str(tmp_path / "checks.py"))

    def report(names, minutes):
        monkeypatch.setattr(gpu_checks, "CHECKS", dict.fromkeys(names))
        monkeypatch.setattr(sys, "argv", ["", f"--out={tmp_path}/out", f"--minutes={minutes}"])
        status = gpu_report.main()
        lines = (tmp_path / "out/report.jsonl").read_text().splitlines()
        return status, [json.loads(line) for line in lines]

    return report


@pytest.mark.slow
def test_a_crash_or_a_hang_stops_no_later_check(report, tmp_path, capsys):
    status, results = report(["crashes", "hangs", "model:a"], minutes=0.2)
    assert status == 1
    assert [x["status"] for x in results] == ["failed", "timed out", "passed"]
    assert results[2]["lines before"] == 2
    assert "--only crashes hangs\n" in capsys.readouterr().out
    child = int((tmp_path / "out/hangs/child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie"


def test_checks_that_there_was_no_time_for_are_named(report):
    assert report(["a"], minutes=0) == (1, [{"check": "a", "status": "not reached"}])


def test_a_failed_check_keeps_its_figures(tmp_path, monkeypatch):
    def check(size, folder):
        yield "rate", 3
        raise ValueError("wrong\nin many ways")

    monkeypatch.setitem(gpu_checks.CHECKS, "a", check)
    with pytest.raises(ValueError, match="wrong"):
        gpu_checks.main("a", tmp_path, "tiny")
    result = json.loads((tmp_path / gpu_checks.RESULT).read_text())
    assert result == {"status": "failed", "rate": 3, "reason": "ValueError: wrong"}


def test_a_real_report_fails_without_a_card(tmp_path):
    with pytest.raises(AssertionError, match="no GPU"):
        list(gpu_checks.device(gpu_checks.SIZES["full"], tmp_path))
