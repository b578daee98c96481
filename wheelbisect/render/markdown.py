"""The report for a pull request. It says less of a larger run, so that GitHub always takes it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from wheelbisect import phrases
from wheelbisect.render import causes, setup, tables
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
class _Room:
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
        rest = [f"{len(listed) - self.items} more are left out."] * (len(listed) > self.items)
        return bullets([*map(self.clip, listed[: self.items]), *rest])

    def block(self, lines: Sequence[str], language: str) -> str:
        fits = sum(map(len, lines)) <= self.code
        return block(lines, language) if fits else f"That is too long to show. {_IN_FULL}"

    def clip(self, text: str) -> str:
        return type(text)(phrases.clip(text, self.text))


_ROOMS = (
    *(_Room(rows, 20, 1000, 8000) for rows in (1000, 300, 100, 40)),
    _Room(20, 10, 400, 3000),
    _Room(5, 5, 120, 600),
)


def render_markdown(result: Result) -> str:
    report = _Report(result)
    for room in _ROOMS:
        sections = list(filter(None, report.sections(room)))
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

    def sections(self, room: _Room) -> Iterator[str]:
        result = self._result
        yield self._headline(room)
        if self._overview:
            yield room.table(self._overview, len(self._overview.rows))
            yield paragraph(room.clip(self._overview.title))
        else:
            is_long = phrases.is_wide(result) and len(self._cells.rows) > room.rows
            yield room.table(self._cells, None if is_long else len(self._cells.rows))
        yield room.table(tables.findings_table(result), room.items)
        yield room.bullets(self._remarks)
        yield from self._changes(room)
        yield from self._pins(room)
        yield folded("Every cell", room.table(self._cells)) if self._overview else ""
        changed, mixes = tables.changed_table(result.changed), tables.mixes_table(result)
        yield folded(
            "What differs, and the mixes that were tried", *map(room.table, (changed, mixes))
        )
        yield folded("Every case", room.table(tables.cases_table(result)), self._every_figure(room))
        yield folded("The last output of what failed", *self._last_words(room))
        yield folded("The machine", room.bullets(setup.machine_lines(result)))
        has_libraries = any(cell.loaded for cell in result.cells)
        yield folded("Proof of the loaded libraries", *self._proof(room)) * has_libraries
        yield folded("The method", room.bullets(setup.method_lines(result)))
        command = room.block(setup.command_lines(result), "sh")
        yield folded("How to reproduce it", command, paragraph(setup.COMMAND_NOTE))

    def _headline(self, room: _Room) -> str:
        lines = []
        for name, value in headline(self._result):
            text = escape(room.clip(value))
            if name == "Pin" and self._result.pins:
                text = code(value) if len(value) <= room.code else "too long to show; use --pins"
            text = link(value) if name == "Release notes" else text
            lines.append(f"**{name}:** {text}")
        return "\\\n".join(lines)

    def _changes(self, room: _Room) -> Iterator[str]:
        parts = [
            [
                paragraph(room.clip(causes.explain(self._result, finding))),
                room.table(causes.costs_table(finding)),
                room.table(causes.workarounds_table(finding)),
            ]
            for finding in self._result.findings[: room.items]
        ]
        if parts:
            yield "\n\n".join(filter(None, ["### What changed", *parts[0]]))
            yield folded("The other findings", *(part for each in parts[1:] for part in each))

    def _pins(self, room: _Room) -> Iterator[str]:
        if basis := room.bullets(explain_bounds(self._result)):
            yield f"### The pin\n\n{basis}"
        for install in self._result.installs:
            yield "\n\n".join(_install(install, room))

    def _every_figure(self, room: _Room) -> str:
        if len(self._figures.rows) <= room.rows:
            return room.table(self._figures)
        notable = tables.figures_table(self._result, only_notable=True)
        lead = f"Of {len(self._figures.rows)} rows, {len(notable.rows)} differ or are unresolved."
        return f"{lead}\n\n{room.table(notable)}".strip()

    def _last_words(self, room: _Room) -> Iterator[str]:
        endings = list(tables.last_words(self._result))
        for title, lines in endings[: room.items]:
            yield f"{paragraph(room.clip(title))}:\n\n{room.block(lines, 'text')}"
        if len(endings) > room.items:
            yield f"{len(endings) - room.items} more are left out. The JSON holds them."

    def _proof(self, room: _Room) -> Iterator[str]:
        yield paragraph(room.clip(setup.proof_note(self._result)))
        yield room.table(setup.proof_table(self._result))


def _install(install: Install, room: _Room) -> Iterator[str]:
    where = f" In {code(install.file)}:" if install.file else ""
    yield paragraph(room.clip(install.remark)) + where
    if install.file:
        yield room.block(install.lines, "toml" if install.file.endswith(".toml") else "text")
    yield room.block(install.commands, "sh") if install.commands else ""
