"""The comment for a pull request: the answer, the pin and one table, with the rest in folds.

It says less of a larger run, so that GitHub always takes it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from wheelbisect import phrases
from wheelbisect.render import causes, setup, sweeps, tables
from wheelbisect.render.findings import ADVICE, headline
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
from wheelbisect.render.pins import explain_bounds, own_install
from wheelbisect.render.summary import summarise
from wheelbisect.render.tables import Table
from wheelbisect.result import Install, Result

# GitHub takes 65,536 characters, which are never more than bytes. The rest is for a line above it.
MOST_BYTES = 65_000
MOST_LINES = 25  # outside the folds
_AROUND_THE_ROWS = 9  # lines: the table's heading and title, and one for each fold
_FEWEST_ROWS, _MOST_CAVEATS = 4, 3
_ONLY_IN_THE_HEADLINE = (
    *("Release notes", "Read", "Before", "After", "Below the threshold", "The rest"),
    *("Your calls", "Grew the most", "In every release", "Not run"),
    *("Reproducer", "Engines", "At fault", "Workaround", "Fixed in"),
)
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
    return "\n\n".join(sections).replace("</details>\n\n<details>", "</details>\n<details>") + "\n"


def _size(sections: Sequence[str]) -> int:
    return sum(len(section.encode()) + 2 for section in sections)


class _Report:
    def __init__(self, result: Result) -> None:
        self._result = result
        self._cells = tables.cells_table(result)
        self._figures, self._remarks = tables.figures_table(result), list(tables.remarks(result))

    def sections(self, limits: _Limits) -> Iterator[str]:
        result = self._result
        summary, pin, caveats = self._summary(limits), self._pin(limits), self._caveats(limits)
        taken = sum(part.count("\n") + 2 for part in (summary, pin, caveats) if part)
        table = overview(result, max(MOST_LINES - taken - _AROUND_THE_ROWS, _FEWEST_ROWS))
        yield summary
        yield pin
        yield limits.table(table, len(table.rows))
        yield paragraph(limits.clip(table.title))
        yield caveats
        yield folded("What changed", *self._what_changed(limits))
        yield folded("Every release and case", *self._everything(limits))
        yield folded("What the pin rests on", *self._pins(limits))
        yield folded("How it was measured, and how to repeat it", *self._method(limits))

    def _summary(self, limits: _Limits) -> str:
        first, rest = summarise(self._result)
        return " ".join([f"**{escape(limits.clip(first))}**", *map(escape, map(limits.clip, rest))])

    def _pin(self, limits: _Limits) -> str:
        result, install = self._result, own_install(self._result)
        if not install:
            pins = [code(pin) for pin in result.pins if len(pin) <= limits.code]
            return f"Safe to install: {', '.join(pins)}." if pins else ""
        if not install.file:
            lead = install.remark if install.form in ADVICE else "To pin it:"
            return f"{paragraph(limits.clip(lead))}\n\n{limits.block(install.commands, 'sh')}"
        then = "".join(f", and run {code(limits.clip(each))}" for each in install.commands)
        lines = limits.block(install.lines, "toml" if install.file.endswith(".toml") else "text")
        return f"To pin it, put this in {code(install.file)}{then}:\n\n{lines}"

    def _caveats(self, limits: _Limits) -> str:
        """A culprit stands whatever else is unknown. Any other answer is only as good as these."""
        result = self._result
        if result.verdict in ("regression", "fixed"):
            return ""
        wrong = [f"{name}: {text}" for name, text in sweeps.never_right(result)]
        return bullets(map(limits.clip, [*wrong, *result.caveats][:_MOST_CAVEATS]))

    def _what_changed(self, limits: _Limits) -> Iterator[str]:
        result = self._result
        if not (result.findings or result.changed_calls or result.small_changes):
            return
        yield self._headline(limits)
        yield limits.table(tables.findings_table(result), limits.items)
        yield limits.bullets(sweeps.remarks(result, in_full=True))
        yield from self._changes(limits)
        yield limits.table(sweeps.calls_table(result))

    def _everything(self, limits: _Limits) -> Iterator[str]:
        result = self._result
        yield limits.table(self._cells)
        yield limits.bullets([*result.caveats, *self._remarks])
        yield from self._last_words(limits)
        yield limits.table(tables.changed_table(result.changed))
        yield limits.table(tables.mixes_table(result))
        yield self._every_figure(limits)

    def _method(self, limits: _Limits) -> Iterator[str]:
        result = self._result
        yield limits.bullets([*setup.machine_lines(result), *setup.method_lines(result)])
        if any(cell.loaded for cell in result.cells):
            yield from self._proof(limits)
        yield limits.block(setup.command_lines(result), "sh")
        yield paragraph(setup.COMMAND_NOTE)

    def _headline(self, limits: _Limits) -> str:
        """Those of the terminal's lines that no other part has."""
        lines = []
        for name, value in headline(self._result):
            if name in _ONLY_IN_THE_HEADLINE:
                text = link(value) if name == "Release notes" else escape(limits.clip(value))
                lines.append(f"**{name}:** {text}")
        return "\\\n".join(lines)

    def _changes(self, limits: _Limits) -> Iterator[str]:
        findings = [finding for finding in self._result.findings if not finding.calls]
        for finding in findings[: limits.items]:
            yield paragraph(limits.clip(causes.explain(self._result, finding)))
            yield limits.table(causes.costs_table(finding))
            yield limits.table(causes.workarounds_table(finding))

    def _pins(self, limits: _Limits) -> Iterator[str]:
        result = self._result
        yield limits.bullets(
            [*(f"The pin is {pin}." for pin in result.pins), *explain_bounds(result)]
        )
        for install in result.installs:
            yield from _install(install, limits)

    def _every_figure(self, limits: _Limits) -> str:
        if len(self._figures.rows) <= limits.rows:
            return limits.table(self._figures)
        notable = tables.figures_table(self._result, only_notable=True)
        summary = f"Of {len(self._figures.rows)} rows, {len(notable.rows)} differ, or may."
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
