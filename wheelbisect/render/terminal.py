"""The report for a terminal of 100 columns."""

import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, takewhile
from typing import Any

from tabulate import tabulate

from wheelbisect import phrases
from wheelbisect.render import causes, sweeps, tables
from wheelbisect.render.findings import headline
from wheelbisect.render.overview import overview
from wheelbisect.render.pins import explain_bounds, own_install
from wheelbisect.render.tables import Code, Table
from wheelbisect.result import Install, Result

WIDTH, HEIGHT = 100, 30
_LONGEST_ENTRY, _LONGEST_COMMAND = 380, 74
_WHOLE = ("Pin", "Release notes")  # which are to be copied
_GAP = 2
_LEAST_TABLE = 10  # lines, for which the answer leaves room
_MOST_ENDINGS, _MOST_COMMANDS = 5, 3
# A short entry such as a time or a status, a ratio with its interval, or a word.
_UNIT = re.compile(r"^.{1,12}$|\S+x \[.*?\]|\S{1,60}", re.MULTILINE)
_AMOUNT = re.compile(r"(?<!\S)\d[\d.]* ([mun]?s|[KMG]iB)\b")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def render_terminal(result: Result) -> str:
    """One screen, which ends on the answer. The table and the notes get the room that is left."""
    answer = _answer(result, HEIGHT - _LEAST_TABLE)
    room = HEIGHT - _height(answer)
    table = _overview_that_fits(result, room - 1)
    room -= _height(table) + 1
    notes: list[str] = []
    for remark in [*_vital_remarks(result), *_call_remarks(result)]:
        note = paragraph(phrases.clip(remark, _LONGEST_ENTRY), "- ")
        needed = _height(note)
        if not notes:
            needed += 1  # the blank line after the notes
        if needed <= room:
            room -= needed
            notes.append(note)
    return "\n\n".join(filter(None, [table, "\n".join(notes), answer])) + "\n"


def _overview_that_fits(result: Result, room: int) -> str:
    """The culprits' rows are the last to go."""
    for most_rows in range(max(room, 3), 2, -1):
        table = overview(result, most_rows)
        text = render_table(table).strip("\n") if table.rows else ""
        if _height(text) <= room:
            break
    return text


def _call_remarks(result: Result) -> Iterable[str]:
    """Beside a finding, the table counts the other calls."""
    return () if result.findings else sweeps.remarks(result, in_full=False)


def _height(text: str) -> int:
    return text.count("\n") + 1


def render_verbose(result: Result) -> str:
    shown = tables.findings_table(result), tables.cells_table(result), tables.cases_table(result)
    setup = [phrases.machine(result), *result.reasons, phrases.method(result)]
    sections = [
        bullets("Set-up", setup),
        *(render_table(table) for table in shown if table.rows),
        render_table(sweeps.releases_table(result)) if result.sweeps else "",
        bullets("The calls that changed", sweeps.remarks(result, in_full=True)),
        "\n".join(_last_words(result)),
        bullets("Notes", tables.remarks(result)),
        "\n".join(_changes(result)),
        bullets("The pin", explain_bounds(result)),
        "\n".join(chain.from_iterable(map(_install, result.installs))),
        _answer(result, None),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _answer(result: Result, room: int | None) -> str:
    """In so many lines, or with None in full."""
    lines, in_full = headline(result), room is None
    ending = [("Next", step) for step in _next_steps(result, in_full)]
    if room is None:
        return labelled([*lines, *ending])
    lines = [(n, text if n in _WHOLE else phrases.clip(text, _LONGEST_ENTRY)) for n, text in lines]
    # Drop lines until it fits, beginning with the last of the most repeated label.
    while _height(labelled([*lines, *ending])) > room:
        names = [name for name, _ in lines]
        spare = [at for at, name in enumerate(names) if name not in ("Verdict", "Pin")]
        if not spare:
            break
        del lines[max(spare, key=lambda at: (names[:at].count(names[at]), at))]
    return labelled([*lines, *ending])


def _next_steps(result: Result, in_full: bool) -> Iterator[str]:
    install = own_install(result)
    if install and not in_full:
        is_short = all(len(command) <= _LONGEST_COMMAND for command in install.commands)
        if is_short and len(install.commands) <= _MOST_COMMANDS and not install.file:
            yield from (Code(f"$ {command}") for command in install.commands)
        else:
            yield "--verbose shows how to install the pin."
    steps = {}
    is_explained = any(finding.reproducer for finding in result.findings)
    if result.verdict == "regression" and not is_explained:
        steps["explain --dest upstream"] = "a reproducer and workarounds"
    if not in_full:
        steps["report --verbose"] = "every table and note"
    cache = _cache_option(result)
    for step, purpose in steps.items():
        line = f"$ wheelbisect {step}{cache}"
        yield Code(line if cache else f"{line:37}  # {purpose}")


def _cache_option(result: Result) -> str:
    """The run's --cache-dir, without which the next command would find another run."""
    words = []
    for word in takewhile(lambda word: word != "--", result.command):
        words += word.split("=", 1) if word.startswith("--") else [word]
    folders = [value for flag, value in pairwise(words) if flag == "--cache-dir"]
    return f" --cache-dir {shlex.quote(_CONTROL.sub(' ', folders[-1]))}" if folders else ""


def _vital_remarks(result: Result) -> list[str]:
    """Beside a regression, the headline has said what matters, but not what a star means."""
    is_told = result.verdict in ("regression", "fixed") and not result.stopped
    if is_told and sweeps.calls_fill_the_overview(result):
        return []
    return list(tables.footnotes(result) if is_told else tables.remarks(result))


def labelled(lines: Sequence[tuple[str, str]]) -> str:
    """Each text beside its label. `Code` is never wrapped."""
    indent = max(len(name) for name, _ in lines) + 2
    printed = []
    previous = ""
    for name, text in lines:
        label = "" if name == previous == "Next" else f"{name}:"
        if isinstance(text, Code):
            printed.append(label.ljust(indent) + _CONTROL.sub(" ", text))
        else:
            printed.append(paragraph(text, label.ljust(indent)))
        previous = name
    return "\n".join(printed)


def _changes(result: Result) -> Iterator[str]:
    findings = [finding for finding in result.findings if not finding.calls]
    if findings:
        yield "What changed"
    for finding in findings:
        yield paragraph(causes.explain(result, finding), "- ")
        for row in causes.cost_rows(finding):
            amounts = " -> ".join(filter(None, [row.before, row.after]))
            text = f"{row.change} ({amounts}): {row.name}"
            if row.is_call:
                yield paragraph(text, "  ")
            else:
                yield paragraph(f"{row.kind} {text}", "    ")


def _last_words(result: Result) -> Iterator[str]:
    endings = list(tables.last_words(result))
    if endings:
        yield "The last output of what failed"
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


def paragraph(text: str, prefix: str = "") -> str:
    """Words stay whole, so that a pin or a path can be copied."""
    return _fill(
        _CONTROL.sub(" ", text),
        WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _fill(text: str, width: int, **options: Any) -> str:
    """A number stays on one line with its unit."""
    tied = _AMOUNT.sub(lambda match: match[0].replace(" ", "\0"), text)
    return textwrap.fill(tied, width, **options).replace("\0", " ")


def bullets(title: str, items: Iterable[str]) -> str:
    lines = [paragraph(item, "- ") for item in items]
    return "\n".join([title, *lines]) if lines else ""


def render_table(table: Table) -> str:
    """Wraps the widest columns until the table fits. Words and ratios are broken last."""
    grid = [[_CONTROL.sub(" ", text) for text in row] for row in [table.headers, *table.rows]]
    widths = [max(1, *map(len, column)) for column in zip(*grid, strict=True)]
    unbroken = [max([1, *map(len, _UNIT.findall("\n".join(c)))]) for c in zip(*grid, strict=True)]
    while sum(widths) + _GAP * (len(widths) - 1) > WIDTH and max(widths) > 1:
        loose = [at for at, width in enumerate(widths) if width > unbroken[at]]
        widths[max(loose or range(len(widths)), key=widths.__getitem__)] -= 1
    header, *rows = (
        [_fill(text, width) for text, width in zip(row, widths, strict=True)] for row in grid
    )
    rule = ["-" * width for width in widths]
    # As a row, the header gets none of the padding that tabulate gives to headers.
    text = tabulate([header, rule, *rows], tablefmt="plain", disable_numparse=True)
    return f"{table.title}\n{text}"
