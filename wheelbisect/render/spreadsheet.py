"""The result as CSV: one row for each cell, case and metric."""

import csv
import io
from collections.abc import Iterator

from wheelbisect.calls import call_name
from wheelbisect.model import Metric
from wheelbisect.phrases import printable
from wheelbisect.result import CellReport, Result

_COLUMNS = (
    "status",
    "standing",
    "case",
    "case_status",
    "metric",
    "unit",
    "median",
    "samples",
    "ratio",
    "low",
    "high",
    "answer",
    "detail",
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def render_csv(result: Result) -> str:
    names = list(result.axes)
    for cell in result.cells:
        names += cell.versions
    packages = list(dict.fromkeys(names))
    text = io.StringIO()
    writer = csv.writer(text)
    # A package's name has no space, so these cannot clash with the other columns.
    writer.writerow([*(f"{package} version" for package in packages), *_COLUMNS])
    for cell in result.cells:
        versions = [cell.versions.get(package) for package in packages]
        for row in _rows(result, cell):
            row |= {"status": cell.status, "standing": cell.standing}
            writer.writerow(map(_as_text, [*versions, *map(row.get, _COLUMNS)]))
    return text.getvalue()


def _rows(result: Result, cell: CellReport) -> Iterator[dict[str, object]]:
    """The rows of one cell. A cell or a case with no figure still gets one, which says why."""
    if not cell.cases:
        yield {"detail": cell.detail}
    yield from _call_rows(result, cell)
    for case, report in cell.cases.items():
        about: dict[str, object] = {
            "case": case,
            "case_status": report.status,
            "detail": report.detail,
        }
        if not report.metrics:
            yield about
        for metric, figure in report.metrics.items():
            low, high = figure.interval or (None, None)
            yield about | {
                "metric": metric,
                "unit": _unit(result, case, metric),
                "median": figure.median,
                "samples": figure.samples,
                "ratio": figure.ratio,
                "low": low,
                "high": high,
                "answer": figure.answer,
            }


def _call_rows(result: Result, cell: CellReport) -> Iterator[dict[str, object]]:
    for case, sweep in result.sweeps.items():
        for swept in (each for each in sweep.cells if each.versions == cell.versions):
            for line, seconds in zip(sweep.lines, swept.seconds, strict=True):
                about = {
                    "case": call_name((case, line)),
                    "case_status": swept.problems.get(line, "ok"),
                }
                yield {**about, "metric": "steady", "unit": "seconds", "median": seconds}


def _unit(result: Result, case: str, metric: Metric) -> str:
    if metric == "wall" and case in result.figures:
        return result.figures[case].unit or "own"
    return "bytes" if metric == "memory" else "seconds"


def _as_text(value: object) -> object:
    """Makes a field safe for a spreadsheet, which would run one that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
