"""Reads the blocks of code in the manual's pages."""

import re
import textwrap

from reference_data import ROOT

FENCE = re.compile(r"^ *(?P<fence>```+|~~~+)(.*)\n((?s:.*?))^ *(?P=fence) *$", re.M)
NOT_CODE = ("text", "mermaid")
STUDY = "docs/research.md"  # It has a test of its own, at its real size.


def blocks(page):
    """Returns the language and the code of each block that is meant to be run."""
    found = FENCE.findall((ROOT / page).read_text())
    return [(kind, textwrap.dedent(code)) for _, kind, code in found if kind not in NOT_CODE]


def file_name(code):
    """Returns the name in a first line such as `# mine.py`, if there is one."""
    match = re.match(r"# (\w+\.py)\n", code)
    return match and match[1]
