"""Whole reports of stored results. `python -m tests.support.generate` writes them again."""

import re

import pytest

from tests.support.generate import golden_reports
from tests.support.results import lines_outside_folds

REPORTS = golden_reports()


@pytest.mark.parametrize("file", REPORTS, ids=lambda file: file.name)
def test_report_is_as_recorded(file):
    assert REPORTS[file] == file.read_text()


@pytest.mark.parametrize("file", [f for f in REPORTS if f.suffix == ".md"], ids=lambda f: f.name)
def test_comment_is_short_and_needs_no_glossary(file):
    comment = REPORTS[file]
    assert lines_outside_folds(comment) <= 25
    jargon = r"\b(cells?|mix(es)?|probes?|bad window|held|bound|doubtful|unresolved|not worse)\b"
    assert not re.search(jargon, comment + REPORTS[file.with_suffix(".txt")], re.IGNORECASE)


def test_uv_project_gets_no_pip_recipe():
    (comment,) = (text for file, text in REPORTS.items() if file.name == "two-culprits.md")
    assert "uv add 'numpy<2.3.0'" in comment
    assert "pip " not in comment
