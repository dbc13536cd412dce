"""A user's names and ids stay text in every format that is written."""

import csv
import re
import shutil
import subprocess

import numpy as np
import pytest
from tiny_runs import CONFIG


@pytest.fixture
def compared(tmp_path, monkeypatch, run):
    """Compares a file of the given name, and returns the table in one format."""

    def compared(name, suffix):
        monkeypatch.chdir(tmp_path)
        (tmp_path / name).write_text("id,target,answer\na,0,0\n")
        (tmp_path / "first").write_text("id,target,answer\na,0,1\n")
        run("compare", "first", f"./{name}" if name.startswith("-") else name, "--out=out")
        return (tmp_path / f"out/comparison.{suffix}").read_text()

    return compared


@pytest.mark.slow
@pytest.mark.parametrize("name", ["=1+1", "+1+1", "@SUM(1)", "\t=1", " =1", "＝1"])
def test_a_name_is_no_formula_in_csv(name, compared):
    row = list(csv.DictReader(compared(name, "csv").splitlines()))[1]
    assert (row["name"], row["difference"]) == (f"'{name}", "1.0")


@pytest.mark.slow
def test_an_id_is_no_formula_and_is_read_back_as_it_was(finished, clean, tmp_path, run):
    original = np.load(clean / "center_single/RAVEN_8_test.npz")
    (folder := tmp_path / "plain").mkdir()
    path = folder / "-1+RAVEN_8_test.npz"  # Without a layout, the file's name is the id.
    np.savez(path, image=original["image"], target=original["target"])
    flags = (f"--source={folder}", "--config.data.layouts=", f"--predictions={tmp_path}/ours.csv")
    run("eval", CONFIG, f"--model={finished}", *flags)
    with (tmp_path / "ours.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert row["id"] == "'-1+RAVEN_8_test.npz"
    (tmp_path / "theirs.csv").write_text(f"id,target,answer\n{path.name},{row['target']},0")
    assert run("compare", tmp_path / "ours.csv", tmp_path / "theirs.csv")[1]["count"] == 1


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("a|b", r"a\|b"),
        ("<img src=x>", r"\<img src=x\>"),
        ("*a* [b](c) _d_", r"\*a\* \[b\](c) \_d\_"),
        ("scl_plus\nb", r"scl_plus\\nb"),
    ],
)
def test_a_name_is_text_in_markdown(name, cell, compared):
    row = [line for line in compared(name, "md").splitlines() if line.startswith("|")][-1]
    cells = [part.strip() for part in re.split(r"(?<!\\)\|", row)[1:-1]]
    assert (cells[0], len(cells)) == (cell, 8)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("a_b&c", r"a\_b\&c"),
        ("[1] 5% $#", r"{[}1{]} 5\% \$\#"),
        ("*a|b--c", r"{*}a\textbar{}b-{}-c"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
    ],
)
def test_a_name_is_text_in_latex(name, cell, compared):
    assert re.search(rf"^ ?{re.escape(cell)} +& ", compared(name, "tex"), re.M)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_every_special_character(compared, tmp_path):
    table = compared("[1]*a_b&c%$#{}~^\\<>|\n`'\"é", "tex")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "page.tex").write_text(f"{start}\n{table}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], check=True, stdin=subprocess.DEVNULL)


@pytest.mark.slow
def test_a_name_is_text_in_the_report(finished, source, tmp_path, run):
    flags = (f"--source={source.rename(tmp_path / '<script>x')}", "--config.data.layouts=Center")
    run("analyze", CONFIG, f"--model={finished}", *flags, f"--out={tmp_path}/out")
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;x" in page
    assert "<script>x" not in page
