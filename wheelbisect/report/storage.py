"""The cache's summary as text."""

from collections.abc import Iterator, Mapping

from wheelbisect.report import markup, phrases, terminal
from wheelbisect.report.tables import Table
from wheelbisect.storage.summary import CacheSummary


def storage_terminal(summary: CacheSummary) -> str:
    lines = [*map(terminal.paragraph, _lines(summary)), terminal.render_table(_table(summary))]
    return "\n".join(lines) + "\n"


def storage_markdown(summary: CacheSummary) -> str:
    parts = [*map(markup.paragraph, _lines(summary)), markup.render_table(_table(summary))]
    return "\n\n".join(parts) + "\n"


def _lines(summary: CacheSummary) -> Iterator[str]:
    if summary.freed_bytes is not None:
        yield f"Freed {phrases.size(summary.freed_bytes)}."
    yield from _counts("Removed", summary.removed)
    yield from _counts("Skipped, as in use", summary.skipped)
    yield from (f"warning: {warning}" for warning in summary.warnings)


def _counts(title: str, counts: Mapping[str, int]) -> Iterator[str]:
    if counts:
        yield f"{title}: {', '.join(f'{kind} ({count})' for kind, count in counts.items())}."


def _table(summary: CacheSummary) -> Table:
    rows = [
        [name, str(part.count), str(part.in_use or ""), phrases.size(part.bytes)]
        for name, part in summary.parts.items()
    ]
    total = ["total", "", "", phrases.size(summary.total_bytes)]
    return Table(summary.folder, ["part", "count", "in use", "disk"], [*rows, total])
