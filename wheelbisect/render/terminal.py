"""The report for a terminal of 100 columns."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tabulate import tabulate

from wheelbisect import phrases
from wheelbisect.render import causes, tables
from wheelbisect.render.findings import headline
from wheelbisect.render.pins import explain_bounds
from wheelbisect.render.tables import Table
from wheelbisect.result import Install, Result

WIDTH = 100
_GAP = 2
_MOST_ENDINGS = 5
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def render_terminal(result: Result) -> str:
    shown = tables.findings_table(result), tables.cells_table(result), tables.cases_table(result)
    setup = [phrases.machine(result), *result.reasons, phrases.method(result)]
    sections = [
        labelled(headline(result)),
        *(render_table(table) for table in shown if table.rows),
        "\n".join(_changes(result)),
        bullets("The pin", explain_bounds(result)),
        "\n".join(line for install in result.installs for line in _install(install)),
        bullets("Notes", tables.remarks(result)),
        "\n".join(_last_words(result)),
        bullets("Set-up", setup),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def labelled(lines: Sequence[tuple[str, str]]) -> str:
    indent = max(len(name) for name, _ in lines) + 2
    return "\n".join(paragraph(text, f"{name}:".ljust(indent)) for name, text in lines)


def _changes(result: Result) -> Iterator[str]:
    yield from ["What changed"] * bool(result.findings)
    for finding in result.findings:
        yield paragraph(causes.explain(result, finding), "- ")
        for name, what, change, *times in causes.costs_table(finding).rows:
            lead = "  " if what.endswith("call") else "    "
            said = change if what.endswith("call") else f"{what} {change}"
            yield paragraph(f"{said} ({' -> '.join(filter(None, times))}): {name}", lead)


def _last_words(result: Result) -> Iterator[str]:
    endings = list(tables.last_words(result))
    yield from ["The last output of what failed"] * bool(endings)
    for title, lines in endings[:_MOST_ENDINGS]:
        yield paragraph(f"{title}:", "- ")
        yield from (f"    {phrases.clip(_CONTROL.sub(' ', line), WIDTH - 4)}" for line in lines)
    if len(endings) > _MOST_ENDINGS:
        yield f"- {len(endings) - _MOST_ENDINGS} more are in the JSON, and in the run's logs."


def _install(install: Install) -> Iterator[str]:
    """Lines to copy are never wrapped."""
    yield paragraph(install.remark + (f" In {install.file}:" if install.file else ""))
    for line in (*install.lines, *(f"$ {command}" for command in install.commands)):
        yield f"    {_CONTROL.sub(' ', line)}"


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
