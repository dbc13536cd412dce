"""Reads the blocks of code in the manual's pages."""

import re
import textwrap

from reference_data import ROOT

FENCE = re.compile(r"^ *(?P<fence>```+|~~~+)(.*)\n((?s:.*?))^ *(?P=fence) *$", re.M)
NOT_CODE = ("text", "mermaid")
# The study ends this page. It has a test of its own, at its real size.
STUDY_PAGE, STUDY_HEADING = "docs/extending.md", "\n## A study\n"


def blocks_in(text):
    """Returns the language and the code of each block that is meant to be run."""
    found = FENCE.findall(text)
    return [(kind, textwrap.dedent(code)) for _, kind, code in found if kind not in NOT_CODE]


def blocks(page):
    """Returns a page's blocks, without those of the study."""
    before, _, _ = (ROOT / page).read_text().partition(STUDY_HEADING)
    return blocks_in(before)


def study_blocks():
    _, study = (ROOT / STUDY_PAGE).read_text().split(STUDY_HEADING)
    return blocks_in(study)


def file_name(code):
    """Returns the name in a first line such as `# mine.py`, if there is one."""
    match = re.match(r"# (\w+\.py)\n", code)
    return match and match[1]
