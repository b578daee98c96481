"""The report for a terminal of 100 columns."""

import re
import textwrap
from collections.abc import Iterable

from tabulate import tabulate

from wheelbisect.report import phrases, tables
from wheelbisect.report.result import Result
from wheelbisect.report.tables import Table

WIDTH = 100
_GAP = 2
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def render_terminal(result: Result) -> str:
    headline = phrases.headline(result)
    indent = max(len(name) for name, _ in headline) + 2
    shown = tables.findings_table(result), tables.cells_table(result), tables.cases_table(result)
    setup = [phrases.machine(result), *result.reasons, phrases.method(result)]
    sections = [
        "\n".join(paragraph(text, f"{name}:".ljust(indent)) for name, text in headline),
        *(render_table(table) for table in shown if table.rows),
        bullets("Notes", tables.remarks(result)),
        bullets("Set-up", setup),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def paragraph(text: str, lead: str = "") -> str:
    """Words stay whole, so that a pin or a path can be copied."""
    return textwrap.fill(
        _CONTROL.sub(" ", text),
        WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def bullets(title: str, items: Iterable[str]) -> str:
    lines = [paragraph(item, "- ") for item in items]
    return "\n".join([title, *lines]) if lines else ""


def render_table(table: Table) -> str:
    """Wraps the widest columns until the table fits."""
    grid = [[_CONTROL.sub(" ", text) for text in row] for row in [table.headers, *table.rows]]
    widths = [max(1, *map(len, column)) for column in zip(*grid, strict=True)]
    while sum(widths) + _GAP * (len(widths) - 1) > WIDTH and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1
    header, *rows = (
        [textwrap.fill(text, width) for text, width in zip(row, widths, strict=True)]
        for row in grid
    )
    rule = ["-" * width for width in widths]
    # As a row, the header gets none of the padding that tabulate gives to headers.
    text = tabulate([header, rule, *rows], tablefmt="plain", disable_numparse=True)
    return f"{table.title}\n{text}"
