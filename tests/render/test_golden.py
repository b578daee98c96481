"""Whole reports of stored results. `python -m tests.support.generate` writes them again."""

import pytest

from tests.support.generate import golden_reports

REPORTS = golden_reports()


@pytest.mark.parametrize("file", REPORTS, ids=lambda file: file.name)
def test_report_is_as_recorded(file):
    assert REPORTS[file] == file.read_text()
