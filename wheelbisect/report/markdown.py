"""The report for a pull request, in GitHub's Markdown."""

import re
from collections.abc import Iterable

from tabulate import tabulate

from wheelbisect.report import phrases, tables
from wheelbisect.report.result import Result
from wheelbisect.report.tables import Table

_MARKUP = re.compile(r"[\\`*<>&|~$!]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])")
# GitHub links these whatever the escaping, unless a character of no width breaks them up.
_REFERENCE = re.compile(r"([@#])(?=\w)")


def render_markdown(result: Result) -> str:
    headline = [
        f"**{name}:** {code(value) if name == 'Pin' and result.pins else escape(value)}"
        for name, value in phrases.headline(result)
    ]
    setup = [phrases.machine(result), *result.reasons, phrases.method(result)]
    held = [f"Held in every cell: {phrases.versions(result.fixed)}."] if result.fixed else []
    sections = [
        "\\\n".join(headline),
        render_table(tables.findings_table(result)),
        render_table(tables.cells_table(result)),
        bullets(tables.remarks(result)),
        _folded("Cases", render_table(tables.cases_table(result))),
        _folded("Every figure", render_table(tables.figures_table(result))),
        _folded("Set-up", f"{bullets(setup + held)}\n- {code(phrases.command(result))}"),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def escape(text: str) -> str:
    escaped = _MARKUP.sub(lambda match: f"\\{match[0]}", " ".join(text.split()))
    return _REFERENCE.sub(r"\1&#8203;", escaped)


def code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{' '.join(text.splitlines())}{padding}{fence}"


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def render_table(table: Table) -> str:
    if not table.rows:
        return ""
    headers, *rows = ([escape(text) for text in row] for row in [table.headers, *table.rows])
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)


def _folded(summary: str, body: str) -> str:
    return body and f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
