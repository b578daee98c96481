"""The words and numbers that a result's notes and all its renderings share."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import get_args

from wheelbisect.model import IMPORT, MOST_NAMED_AXES, Metric, Moved, label, shown
from wheelbisect.result import CaseReport, Figure, Finding, Result, Word

MAIN: tuple[Metric, ...] = ("steady", "wall")  # each case has one of these
JUDGEMENTS: dict[Word | None, str] = {
    **{word: word for word in get_args(Word)},
    "not-worse": "same or better",
    "unresolved": "too noisy to tell",
    "unmeasured": "not fully run",
    "suspect": "may be worse",
}
_LONGEST_KERNEL = 130
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BACKENDS = {
    "cudnn": "cuDNN's attention",
    "flash": "torch's flash attention",
    "fmha_cutlass": "torch's memory-efficient attention",
}


def printable(text: str) -> str:
    """Without what would steer a terminal, or turn the text around. Tabs and line feeds stay."""
    return _CONTROL.sub(" ", text)


def metric(result: Result, name: Metric) -> str:
    return "figure" if name == "wall" and result.figures else name


def main_metric(result: Result) -> str:
    """The names of the metrics that --threshold applies to in this run."""
    found = measured_metrics(result)
    names = [metric(result, name) for name in MAIN if name in found]
    return " and ".join(names) or "steady"


def measured_metrics(result: Result) -> set[Metric]:
    found: set[Metric] = set()
    for report in case_reports(result):
        found.update(report.metrics)
    return found


def case_reports(result: Result) -> Iterator[CaseReport]:
    """The report of every case in every cell."""
    for each in result.cells:
        yield from each.cases.values()


def amount(result: Result, value: float, case: str, metric: Metric) -> str:
    if metric == "wall" and case in result.figures:
        unit = result.figures[case].unit
        if unit in _SECONDS:
            return seconds(value * _SECONDS[unit])
        digits = f"{value:,.0f}" if value >= 1e4 else f"{value:.4g}"
        return digits + unit if unit.startswith("/") else f"{digits} {unit}".strip()
    return size(value) if metric == "memory" else seconds(value)


def seconds(value: float) -> str:
    if value >= 1:
        return f"{value:.4g} s"
    if value >= 1e-3:
        return f"{value * 1e3:.4g} ms"
    return f"{value * 1e6:.4g} us" if value >= 1e-6 or not value else f"{value * 1e9:.4g} ns"


def size(count: float) -> str:
    if 0 < count < 2**20:
        return f"{math.ceil(count / 2**10)} KiB"
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def number(ratio: float) -> str:
    if 0.8 < ratio < 1.25:
        return f"{ratio:.3f}"
    if ratio >= 100:
        return f"{ratio:.0f}"
    if ratio >= 0.1:
        return f"{ratio:.2f}"
    return f"{ratio:.2g}"


def ratio_text(ratio: float, interval: tuple[float, float] | None) -> str:
    if interval and interval[1] > 1000 * interval[0]:
        return f"{number(ratio)}x [very wide]"
    bounds = f" [{number(interval[0])}, {number(interval[1])}]" if interval else ""
    return f"{number(ratio)}x{bounds}"


def direction(metric: Metric, is_worse: bool) -> str:
    if metric == "memory":
        return "more" if is_worse else "less"
    return "slower" if is_worse else "faster"


def answer(figure: Figure, metric: Metric) -> str:
    """Its judgement, in the metric's own words."""
    if figure.judgement in ("worse", "better"):
        return direction(metric, figure.judgement == "worse")
    return JUDGEMENTS[figure.judgement]


def versions(cell: Mapping[str, str]) -> str:
    return label(tuple(cell.items())) if cell else ""


def is_wide(result: Result) -> bool:
    """Whether there are so many axes that a cell is named by how it differs from the baseline."""
    if result.states:
        return len(result.axes) != 1
    return result.mode == "bisect" and len(result.axes) > MOST_NAMED_AXES


def cell(result: Result, cell_versions: Mapping[str, str]) -> str:
    if not is_wide(result):
        return versions(cell_versions)
    differing = tuple(pair for pair in cell_versions.items() if pair not in result.baseline.items())
    if result.states and not differing:
        return "the good state"
    is_bad_state = len(differing) == len(result.changed) > 1 and not result.findings
    return "the bad state" if is_bad_state else label(differing, tuple(result.baseline.items()))


def cell_name(result: Result, cell_versions: Mapping[str, str]) -> str:
    """For a list of cells, in which a lone axis goes without saying."""
    if len(cell_versions) == 1 and not is_wide(result):
        return shown(*cell_versions.values())
    return cell(result, cell_versions)


def moved_text(moved: Moved) -> str:
    return ", ".join(
        f"{name} {old or 'none'} -> {new or 'none'}" for name, (old, new) in moved.items()
    )


def change(result: Result, finding: Finding) -> str:
    """Such as `4.1% slower` or `1.72x faster`."""
    if finding.ratio is None:
        return finding.kind
    word = {"more-memory": "more memory", "fixed": "less memory"}.get(finding.kind, finding.kind)
    reported = result.figures.get(finding.case) if finding.metric == "wall" else None
    if reported and reported.name:  # which need be no time
        word = "lower" if reported.higher_is_better != finding.is_gain else "higher"
    size = extent(max(finding.ratio, 1 / finding.ratio), finding.ratio)
    if finding.at_least:
        return f"at least {size} {word}"
    return f"{size} {word}"


def extent(factor: float, like: float) -> str:
    """A percentage if the ratio `like` is near 1."""
    if 0.8 < like < 1.25:
        return f"{factor - 1:.1%}"
    return f"{factor:.2f}x" if factor < 100 else f"{factor:.0f}x"


def figure_name(result: Result, finding: Finding) -> str:
    return name_of(result, finding.case, finding.metric) if finding.ratio else finding.case


def name_of(result: Result, case: str, metric: Metric) -> str:
    """A figure in plain words. Memory is told by its unit."""
    if case == IMPORT:
        return "the import"
    if metric == "first":
        return "the server's start-up" if case in result.served else f"the first call of {case}"
    if metric == "cold":
        return f"the start of {case} with empty caches"
    return case


def culprit(finding: Finding) -> str:
    """The release at fault, or a span of releases if some in between were not measured."""
    package = finding.package
    if finding.cause == "drift":
        where = f"{package} drifts from {finding.before} to {finding.after}, with no single step"
    elif finding.untested:
        count = len(finding.untested) + 1
        where = f"one of the {count} {package} releases {finding.untested[0]} to {finding.after}"
    else:
        where = f"{package} {shown(finding.after)}"
    if finding.given:
        where += f", only with {versions(finding.given)}"
    return where


def largest(findings: Sequence[Finding]) -> Finding:
    """The most important finding: a failure, or else the largest change in time.

    Of the metrics in which that case changed, the first that shows half of the change is chosen.
    """
    top = max(findings, key=lambda f: (not f.is_gain, f.metric != "memory", _magnitude(f)))
    alike = [f for f in findings if (f.case, f.after, f.kind) == (top.case, top.after, top.kind)]
    return next(finding for finding in alike if _magnitude(finding) >= _magnitude(top) / 2)


def _magnitude(finding: Finding) -> float:
    return abs(math.log(finding.ratio)) if finding.ratio else math.inf


def backend_move(before: Iterable[str], after: Iterable[str]) -> str:
    """Of attention, by the kernels on each side. Empty if it stays where it is."""
    old, new = _attention_backend(before), _attention_backend(after)
    return f"moves from {old} to {new}" if old and new and old != new else ""


def _attention_backend(kernels: Iterable[str]) -> str:
    """By the names of its kernels. Empty if there are none."""
    names = " ".join(kernels)
    for mark, backend in _BACKENDS.items():
        if mark in names:
            return backend
    return "torch's unfused attention" if names else ""


def engines(sides: tuple[list[str], list[str]] | None) -> str:
    """A sentence on cuDNN's engines before and after, or empty."""
    if not sides:
        return ""
    before, after = (" and ".join(each) or "none of cuDNN's" for each in sides)
    return f"Both run the engine {before}." if before == after else f"Engine: {before} -> {after}."


def kernel(name: str) -> str:
    """A GPU kernel's short name: no common prefix, and only the outermost template arguments."""
    if name.startswith("_Z"):  # too long for the demangler, which gives up
        return clip("::".join(dict.fromkeys(_mangled_words(name))), _LONGEST_KERNEL)
    name = re.sub(r"^void |\(anonymous namespace\)::|at::native::|(?<=>)\([^<>]*\)$", "", name)
    if len(name) > _LONGEST_KERNEL and "<" in name:
        name = _without_inner_templates(name).partition(">(")[0].removesuffix(">") + ">"
    return clip(name, _LONGEST_KERNEL)


def _mangled_words(name: str) -> Iterator[str]:
    """The identifiers in a mangled C++ name, each of which follows its length."""
    while length := re.search(r"\d+(?=[A-Za-z])", name):
        end = length.end() + int(length[0])
        yield name[length.end() : end]
        name = name[end:]


def _without_inner_templates(name: str) -> str:
    kept = ""
    depth = 0
    for char in name:
        if char == "<":
            depth += 1
        if depth < 2:
            kept += char
        if char == ">":
            depth -= 1
    return kept


def share(part: float) -> str:
    """To two digits."""
    rounded = float(f"{part * 100:.2g}")
    return f"{rounded:.10f}".rstrip("0").rstrip(".") + "%"


def percent(share: float) -> str:
    return f"{share * 100:g}%"


def is_timed(result: Result) -> bool:
    return len(result.untimed) < len(result.cases)


def method(result: Result) -> str:
    untimed = (
        "One failure of a case counts. Its boundary is confirmed by more runs of both"
        " sides, until chance would put its failures on one side less than once in 200 times."
    )
    parts = []
    if is_timed(result):
        parts.append(_timing(result))
    if result.untimed:
        parts.append(untimed)
    return " ".join(parts)


def _timing(result: Result) -> str:
    text = (
        "Each sample is one process; those of a round take shuffled turns. Ratios come with 99%"
        f" intervals. A change counts from {percent(result.threshold)} for {main_metric(result)},"
        f" and from {percent(result.threshold_of('first'))} for first, cold and memory. Each"
        " finding was confirmed with fresh samples."
    )
    warm = [case for case in case_reports(result) if "steady" in case.metrics]
    calls = sorted({case.calls for case in warm if case.calls})
    if calls:
        span = " to ".join(dict.fromkeys(f"{count:,}" for count in (calls[0], calls[-1])))
        text += f" Each case was watched for {span} calls in one process."
    if result.figures:
        text += f" The job itself reports {listing(result.figures)}."
    if any(each.higher_is_better for each in result.figures.values()):
        text += " Where higher is better, ratios are inverted: above 1 is slower."
    return text


def machine(result: Result) -> str:
    found = result.machine
    device = f"{found.gpu}, driver {found.driver}" if found.gpu else "CPU only"
    return f"{device}, {found.platform}, {result.tool}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def clip(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def listing(names: Iterable[str], most: int = 4) -> str:
    items = list(names)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def figure_names(result: Result, findings: Iterable[Finding]) -> str:
    return listing(figure_name(result, finding) for finding in findings)
