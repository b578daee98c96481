"""The report for a pull request. It says less of a larger run, so that GitHub always takes it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from wheelbisect import phrases
from wheelbisect.render import causes, setup, sweeps, tables
from wheelbisect.render.findings import headline
from wheelbisect.render.markup import (
    block,
    bullets,
    code,
    escape,
    folded,
    link,
    paragraph,
    render_table,
)
from wheelbisect.render.overview import overview
from wheelbisect.render.pins import explain_bounds
from wheelbisect.render.tables import Table
from wheelbisect.result import Install, Result

# GitHub takes 65,536 characters, which are never more than bytes. The rest is for a line above it.
MOST_BYTES = 65_000
_IN_FULL = "The JSON and the CSV hold everything."


@dataclass(frozen=True)
class _Limits:
    """How much of each part a report may show."""

    rows: int  # of a folded table
    items: int  # of a list or a table that is not folded
    text: int  # characters of one entry
    code: int  # characters of a command or a pin, which is shown whole or not at all

    def table(self, table: Table, most: int | None = None) -> str:
        shown = table.rows[: most or self.rows]
        clipped = [[self.clip(text) for text in row] for row in [table.headers, *shown]]
        text = render_table(Table("", clipped[0], clipped[1:]))
        rest = len(table.rows) - len(shown)
        return text + (f"\n\n{rest} more rows are left out. {_IN_FULL}" if rest else "")

    def bullets(self, items: Iterable[str]) -> str:
        listed = list(items)
        shown = [self.clip(item) for item in listed[: self.items]]
        if len(listed) > self.items:
            shown.append(f"{len(listed) - self.items} more are left out.")
        return bullets(shown)

    def block(self, lines: Sequence[str], language: str) -> str:
        fits = sum(map(len, lines)) <= self.code
        return block(lines, language) if fits else f"That is too long to show. {_IN_FULL}"

    def clip(self, text: str) -> str:
        return type(text)(phrases.clip(text, self.text))


_LIMITS = (
    *(_Limits(rows, 20, 1000, 8000) for rows in (1000, 300, 100, 40)),
    _Limits(20, 10, 400, 3000),
    _Limits(5, 5, 120, 600),
)


def render_markdown(result: Result) -> str:
    report = _Report(result)
    for limits in _LIMITS:
        sections = list(filter(None, report.sections(limits)))
        if _size(sections) <= MOST_BYTES:
            break
    while _size(sections) > MOST_BYTES:  # it takes dozens of axes
        sections.remove(max(sections, key=len))
    return "\n\n".join(sections) + "\n"


def _size(sections: Sequence[str]) -> int:
    return sum(len(section.encode()) + 2 for section in sections)


class _Report:
    def __init__(self, result: Result) -> None:
        self._result = result
        self._overview, self._cells = overview(result), tables.cells_table(result)
        self._figures, self._remarks = tables.figures_table(result), list(tables.remarks(result))

    def sections(self, limits: _Limits) -> Iterator[str]:
        result = self._result
        yield self._headline(limits)
        if result.sweeps:
            yield from self._sweeps(limits)
        if sweeps.is_all_calls(result):
            yield folded("Every cell", limits.table(self._cells))
        elif self._overview:
            yield limits.table(self._overview, len(self._overview.rows))
            yield paragraph(limits.clip(self._overview.title))
        else:
            is_long = phrases.is_wide(result) and len(self._cells.rows) > limits.rows
            yield limits.table(self._cells, None if is_long else len(self._cells.rows))
        yield limits.table(tables.findings_table(result), limits.items)
        yield folded("Every call that changed", limits.table(sweeps.calls_table(result)))
        yield limits.bullets(self._remarks)
        yield from self._changes(limits)
        yield from self._pins(limits)
        if self._overview and not sweeps.is_all_calls(result):
            yield folded("Every cell", limits.table(self._cells))
        changed, mixes = tables.changed_table(result.changed), tables.mixes_table(result)
        yield folded(
            "What differs, and the mixes that were tried", *map(limits.table, (changed, mixes))
        )
        yield folded(
            "Every case", limits.table(tables.cases_table(result)), self._every_figure(limits)
        )
        yield folded("The last output of what failed", *self._last_words(limits))
        yield folded("The machine", limits.bullets(setup.machine_lines(result)))
        if any(cell.loaded for cell in result.cells):
            yield folded("Proof of the loaded libraries", *self._proof(limits))
        yield folded("The method", limits.bullets(setup.method_lines(result)))
        command = limits.block(setup.command_lines(result), "sh")
        yield folded("How to reproduce it", command, paragraph(setup.COMMAND_NOTE))

    def _headline(self, limits: _Limits) -> str:
        lines = []
        for name, value in headline(self._result):
            text = escape(limits.clip(value))
            if name == "Pin" and self._result.pins:
                text = code(value) if len(value) <= limits.code else "too long to show; use --pins"
            elif name == "Release notes":
                text = link(value)
            lines.append(f"**{name}:** {text}")
        return "\\\n".join(lines)

    def _sweeps(self, limits: _Limits) -> Iterator[str]:
        table = sweeps.releases_table(self._result)
        yield limits.table(table)
        yield paragraph(table.title)
        yield limits.bullets(sweeps.remarks(self._result, in_full=True))

    def _changes(self, limits: _Limits) -> Iterator[str]:
        findings = [finding for finding in self._result.findings if not finding.calls]
        parts = [
            [
                paragraph(limits.clip(causes.explain(self._result, finding))),
                limits.table(causes.costs_table(finding)),
                limits.table(causes.workarounds_table(finding)),
            ]
            for finding in findings[: limits.items]
        ]
        if parts:
            yield "\n\n".join(filter(None, ["### What changed", *parts[0]]))
            yield folded("The other findings", *chain.from_iterable(parts[1:]))

    def _pins(self, limits: _Limits) -> Iterator[str]:
        basis = limits.bullets(explain_bounds(self._result))
        if basis:
            yield f"### The pin\n\n{basis}"
        for install in self._result.installs:
            yield "\n\n".join(_install(install, limits))

    def _every_figure(self, limits: _Limits) -> str:
        if len(self._figures.rows) <= limits.rows:
            return limits.table(self._figures)
        notable = tables.figures_table(self._result, only_notable=True)
        summary = (
            f"Of {len(self._figures.rows)} rows, {len(notable.rows)} differ or are unresolved."
        )
        return f"{summary}\n\n{limits.table(notable)}".strip()

    def _last_words(self, limits: _Limits) -> Iterator[str]:
        endings = list(tables.last_words(self._result))
        for title, lines in endings[: limits.items]:
            yield f"{paragraph(limits.clip(title))}:\n\n{limits.block(lines, 'text')}"
        if len(endings) > limits.items:
            yield f"{len(endings) - limits.items} more are left out. The JSON holds them."

    def _proof(self, limits: _Limits) -> Iterator[str]:
        yield paragraph(limits.clip(setup.proof_note(self._result)))
        yield limits.table(setup.proof_table(self._result))


def _install(install: Install, limits: _Limits) -> Iterator[str]:
    where = f" In {code(install.file)}:" if install.file else ""
    yield paragraph(limits.clip(install.remark)) + where
    if install.file:
        yield limits.block(install.lines, "toml" if install.file.endswith(".toml") else "text")
    yield limits.block(install.commands, "sh") if install.commands else ""
