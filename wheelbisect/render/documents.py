"""What the commands other than `grid` and `bisect` print."""

import math
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from wheelbisect import phrases
from wheelbisect.documents import (
    CacheSummary,
    Catalogue,
    Diagnosis,
    Fetched,
    PastRuns,
    Preview,
    Recorded,
    Shapes,
)
from wheelbisect.model import shown
from wheelbisect.render import markup, tables, terminal
from wheelbisect.render.tables import Table

_INDENT = len("warning  ")


def render_document(document: Struct, as_markdown: bool) -> str:
    forms: dict[type, Sequence[Callable[[Any], str]]] = {
        Preview: (_preview_terminal, _preview_markdown),
        Fetched: (_fetched_terminal, _fetched_markdown),
        Recorded: (_recorded_terminal, _recorded_markdown),
        Diagnosis: (_diagnosis_terminal, _diagnosis_markdown),
        Catalogue: (_catalogue_terminal, _catalogue_markdown),
        Shapes: (_shapes_terminal, _shapes_markdown),
        PastRuns: (_past_runs_terminal, _past_runs_markdown),
        CacheSummary: (_storage_terminal, _storage_markdown),
    }
    kind = next(kind for kind in forms if isinstance(document, kind))
    for_terminal, for_markdown = forms[kind]
    return for_markdown(document) if as_markdown else for_terminal(document)


def _preview_terminal(preview: Preview) -> str:
    held = [", ".join(_held(preview))] if preview.fixed else []
    sections = [
        terminal.bullets("Plan", _preview_summary(preview)),
        terminal.render_table(_cells_table(preview)),
        terminal.bullets("The same in all", held),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _preview_markdown(preview: Preview) -> str:
    held = [f"The same in all: {', '.join(_held(preview))}"] if preview.fixed else []
    table = markup.render_table(_cells_table(preview))
    return f"{markup.bullets([*_preview_summary(preview), *held])}\n\n{table}\n"


def _held(preview: Preview) -> list[str]:
    return [f"{package}=={version}" for package, version in preview.fixed.items()]


def _preview_summary(preview: Preview) -> list[str]:
    workloads = ", ".join(dict.fromkeys(preview.cases.values()))
    cost = (
        f"With an empty cache: {phrases.size(preview.download_bytes)} to download,"
        f" {phrases.size(preview.disk_bytes)} on disk."
    )
    if preview.unsized_wheels:
        cost += (
            f" Not counted, as their size is unknown: {phrases.listing(preview.unsized_wheels)}."
        )
    cases = phrases.counted(len(preview.cases), "case")
    if preview.changed:
        cells = "Environments between the two states"
    else:
        cells = phrases.counted(len(preview.cells), "environment")
    lines = [f"{cells}, each running {cases} of {workloads}."]
    if preview.calls:
        counts = ", ".join(f"{case} has {count}" for case, count in preview.calls.items())
        lines.append(f"{phrases.counted(sum(preview.calls.values()), 'call')} in all: {counts}.")
    if preview.seconds:
        minutes = phrases.counted(math.ceil(preview.seconds / 60), "minute")
        lines.append(f"Once built, a grid would take roughly {minutes} on a card like an H200.")
    return [*lines, *preview.reasons, cost]


def _cells_table(preview: Preview) -> Table:
    if preview.changed or not preview.axes:
        return tables.changed_table(preview.changed)
    rows = []
    for cell in preview.cells:
        if cell.status != "ok":
            state: str = cell.status
        elif cell.built:
            state = "built"
        else:
            state = "to build"
        moved = f"moves {phrases.moved_text(cell.moved)}" if cell.moved else ""
        remark = "; ".join(filter(None, [cell.detail, cell.caveat, moved]))
        rows.append([*map(shown, cell.versions.values()), state, remark])
    return Table("Environments", [*preview.axes, "state", "remark"], rows)


def _fetched_terminal(fetched: Fetched) -> str:
    return terminal.bullets("Wheelhouse", _fetched_summary(fetched)) + "\n"


def _fetched_markdown(fetched: Fetched) -> str:
    return markup.bullets(_fetched_summary(fetched)) + "\n"


def _fetched_summary(fetched: Fetched) -> list[str]:
    lines = [
        f"{fetched.dest} holds {phrases.counted(len(fetched.wheels), 'wheel')} for"
        f" {phrases.counted(len(fetched.cells), 'environment')}:"
        f" {phrases.size(fetched.disk_bytes)},"
        f" of which {phrases.size(fetched.download_bytes)} was downloaded now.",
        *fetched.reasons,
        *(
            f"{phrases.versions(cell.versions)} is {cell.status}: {cell.detail}"
            for cell in fetched.cells
            if cell.status != "ok"
        ),
        "Copy the whole folder, and run grid or bisect with the same axes and workloads, and"
        f" --no-index --find-links {shlex.quote(fetched.dest)}",
    ]
    if fetched.by_url:
        lines.append(f"There, require {phrases.listing(fetched.by_url)} by name and not by URL.")
    return lines


def _recorded_terminal(recorded: Recorded) -> str:
    return "\n".join([*map(terminal.paragraph, _recorded_summary(recorded)), _next(recorded), ""])


def _recorded_markdown(recorded: Recorded) -> str:
    return f"{markup.bullets(_recorded_summary(recorded))}\n\n{markup.code(_next(recorded))}\n"


def _next(recorded: Recorded) -> str:
    return f"$ wheelbisect grid --cudnn RANGE --workload {shlex.quote(recorded.dest)}"


def _recorded_summary(recorded: Recorded) -> Iterator[str]:
    distinct, seconds = sum(recorded.distinct.values()), phrases.seconds(recorded.seconds)
    kinds = ", ".join(f"{count} {operator}" for operator, count in recorded.distinct.items())
    yield (
        f"In {seconds}, the job made {phrases.counted(recorded.calls, 'library call')}."
        f" {recorded.dest} has the {distinct} distinct: {kinds}."
    )
    if recorded.status:
        yield f"The job failed with status {recorded.status}, so its later calls are missing."
    if recorded.left_out:
        yield f"Left out: {phrases.counted(recorded.left_out, 'call')} that the file cannot hold."
    if recorded.device != "cuda":
        yield f"They ran on the {recorded.device} device. On a GPU, the job may make other calls."
    elif recorded.gpu_seconds and recorded.covered is not None:
        bound = "at least " if recorded.untried else ""
        yield (
            f"They cover {bound}{phrases.share(recorded.covered)} of the job's"
            f" {phrases.seconds(recorded.gpu_seconds)} of GPU time."
        )
    else:
        yield "Their share of the job's GPU time could not be measured."
    if recorded.different:
        yield (
            f"Not counted in that: {phrases.counted(recorded.different, 'call')} that fail in a"
            " replay, or run another kernel than in the job."
        )


def _diagnosis_terminal(diagnosis: Diagnosis) -> str:
    lines = []
    for check in diagnosis.checks:
        lines.append(terminal.paragraph(check.message, check.status.ljust(_INDENT)))
        lines += [terminal.paragraph(tip, " " * (_INDENT + 2)) for tip in check.tip.splitlines()]
    sections = [_verdict(diagnosis), "\n".join(lines), terminal.paragraph(_machine(diagnosis))]
    return "\n\n".join(sections) + "\n"


def _diagnosis_markdown(diagnosis: Diagnosis) -> str:
    rows = [[check.status, check.message, check.tip] for check in diagnosis.checks]
    table = markup.render_table(Table("Checks", ["status", "check", "next step"], rows))
    return f"**{_verdict(diagnosis)}**\n\n{table}\n\n{markup.escape(_machine(diagnosis))}\n"


def _verdict(diagnosis: Diagnosis) -> str:
    return f"This machine {'can' if diagnosis.can_run else 'cannot'} run it."


def _machine(diagnosis: Diagnosis) -> str:
    cpu = diagnosis.cpu
    system = diagnosis.os
    inside = ""
    if system.wsl:
        inside += " in WSL"
    if system.container:
        inside += " in a container"
    return (
        f"{system.name}{inside}, Python {diagnosis.python}, {phrases.counted(cpu.cores, 'core')} of"
        f" {cpu.model or cpu.machine}, {phrases.size(diagnosis.memory_bytes)} of memory."
    )


def _catalogue_terminal(catalogue: Catalogue) -> str:
    sections = []
    for title, entries in _entries(catalogue).items():
        indent = max(map(len, entries)) + 2
        lines = []
        for name, paragraphs in entries.items():
            for number, text in enumerate(paragraphs):
                label = name if number == 0 else ""
                lines.append(terminal.paragraph(text, label.ljust(indent)))
        sections.append("\n".join([title, *lines]))
    return "\n\n".join(sections) + "\n"


def _catalogue_markdown(catalogue: Catalogue) -> str:
    sections = []
    for title, entries in _entries(catalogue).items():
        items = [f"{name}: {' '.join(paragraphs)}" for name, paragraphs in entries.items()]
        sections.append(f"{title}\n\n{markup.bullets(items)}")
    return "\n\n".join(sections) + "\n"


def _entries(catalogue: Catalogue) -> dict[str, dict[str, list[str]]]:
    """The paragraphs about each workload and preset, by section and name."""
    workloads = {}
    for name, workload in catalogue.workloads.items():
        workloads[name] = [workload.summary, f"Cases: {', '.join(workload.cases)}."]
        if workload.parameters:
            workloads[name].append(f"Parameters: {', '.join(workload.parameters)}.")
    presets = {name: [each.summary] for name, each in catalogue.presets.items()}
    return {"Workloads, for --workload": workloads, "Presets, for --matrix": presets}


def _shapes_terminal(shapes: Shapes) -> str:
    """A line for each, so that thousands can be searched."""
    width = max(map(len, shapes.cases))
    lines = (f"{name:{width}}  {text}".rstrip() for name, text in shapes.cases.items())
    return "".join(f"{phrases.printable(line)}\n" for line in lines)


def _shapes_markdown(shapes: Shapes) -> str:
    rows = [list(pair) for pair in shapes.cases.items()]
    return markup.render_table(Table(shapes.workload, ["case", "shapes"], rows)) + "\n"


def _past_runs_terminal(past: PastRuns) -> str:
    if not past.runs:
        return "There are no runs.\n"
    return terminal.render_table(_runs_table(past)) + "\n"


def _past_runs_markdown(past: PastRuns) -> str:
    return (markup.render_table(_runs_table(past)) or "There are no runs.") + "\n"


def _runs_table(past: PastRuns) -> Table:
    rows = []
    for each in past.runs:
        spans = {}
        for package, versions in each.axes.items():
            ends = dict.fromkeys(versions[:1] + versions[-1:])  # one, if they are the same
            spans[tables.short(package)] = "..".join(ends)
        rows.append([each.run, each.state, each.verdict or "", phrases.versions(spans)])
    return Table("Runs, the latest last", ["run", "state", "verdict", "axes"], rows)


def _storage_terminal(summary: CacheSummary) -> str:
    lines = [
        *map(terminal.paragraph, _cache_lines(summary)),
        terminal.render_table(_cache_table(summary)),
    ]
    return "\n".join(lines) + "\n"


def _storage_markdown(summary: CacheSummary) -> str:
    parts = [
        *map(markup.paragraph, _cache_lines(summary)),
        markup.render_table(_cache_table(summary)),
    ]
    return "\n\n".join(parts) + "\n"


def _cache_lines(summary: CacheSummary) -> Iterator[str]:
    if summary.freed_bytes is not None:
        yield f"Freed {phrases.size(summary.freed_bytes)}."
    yield from _counts("Removed", summary.removed)
    yield from _counts("Skipped, as in use", summary.skipped)
    yield from (f"warning: {warning}" for warning in summary.warnings)


def _counts(title: str, counts: Mapping[str, int]) -> Iterator[str]:
    if counts:
        yield f"{title}: {', '.join(f'{kind} ({count})' for kind, count in counts.items())}."


def _cache_table(summary: CacheSummary) -> Table:
    rows = [
        [name, str(part.count), str(part.in_use or ""), phrases.size(part.bytes)]
        for name, part in summary.parts.items()
    ]
    total = ["total", "", "", phrases.size(summary.total_bytes)]
    return Table(summary.folder, ["part", "count", "in use", "disk"], [*rows, total])
