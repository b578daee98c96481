"""The words and numbers that a result's notes and all its renderings share."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from wheelbisect.model import MOST_NAMED_AXES, OTHER_THRESHOLD, Metric, Moved, label, shown
from wheelbisect.result import Figure, Finding, Result

MAIN: tuple[Metric, ...] = ("steady", "wall")  # each case has one of these
_LONGEST_KERNEL = 130
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Without what would steer a terminal, or turn the text around. Tabs and line feeds stay."""
    return _CONTROL.sub(" ", text)


def metric(result: Result, name: Metric) -> str:
    return "own figure" if name == "wall" and result.metric_pattern else name


def main_metric(result: Result) -> str:
    """The names of the metrics that --threshold applies to in this run."""
    found = {name for cell in result.cells for case in cell.cases.values() for name in case.metrics}
    return " and ".join(metric(result, name) for name in MAIN if name in found) or "steady"


def amount(result: Result, value: float, metric: Metric) -> str:
    if metric == "wall" and result.metric_pattern:
        return f"{value:.5g}"
    return size(value) if metric == "memory" else seconds(value)


def seconds(value: float) -> str:
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "us")
    return f"{value * scale:.4g} {unit}"


def size(count: float) -> str:
    if 0 < count < 2**20:
        return f"{math.ceil(count / 2**10)} KiB"
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def number(ratio: float) -> str:
    return (
        f"{ratio:.3f}" if 0.8 < ratio < 1.25 else f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"
    )


def ratio_text(ratio: float, interval: tuple[float, float] | None) -> str:
    if interval and interval[1] > 1000 * interval[0]:
        return f"{number(ratio)}x [very wide]"
    bounds = f" [{number(interval[0])}, {number(interval[1])}]" if interval else ""
    return f"{number(ratio)}x{bounds}"


def answer(figure: Figure, metric: Metric) -> str:
    if figure.answer != "different":
        return figure.answer
    worse, better = ("more", "less") if metric == "memory" else ("slower", "faster")
    return worse if (figure.ratio or 0) > 1 else better


def versions(cell: Mapping[str, str]) -> str:
    return label(tuple(cell.items())) if cell else ""


def is_wide(result: Result) -> bool:
    """Whether its cells are many-sided but near the baseline, and so best named by that."""
    if result.states:
        return len(result.axes) != 1
    return result.mode == "bisect" and len(result.axes) > MOST_NAMED_AXES


def cell(result: Result, own: Mapping[str, str]) -> str:
    if not is_wide(result):
        return versions(own)
    differing = tuple(pair for pair in own.items() if pair not in result.baseline.items())
    if result.states and not differing:
        return "the good state"
    is_whole = len(differing) == len(result.changed) > 1 and not result.findings
    return "the bad state" if is_whole else label(differing, tuple(result.baseline.items()))


def cell_name(result: Result, own: Mapping[str, str]) -> str:
    """For a list of cells, in which the axes go without saying."""
    return cell(result, own) if is_wide(result) else " with ".join(map(shown, own.values()))


def moved_text(moved: Moved) -> str:
    return ", ".join(
        f"{name} {old or 'none'} -> {new or 'none'}" for name, (old, new) in moved.items()
    )


def change(finding: Finding) -> str:
    """Such as `4.1% slower` or `1.72x faster`."""
    if finding.ratio is None:
        return finding.kind
    word = {"more-memory": "more memory", "fixed": "less memory"}.get(finding.kind, finding.kind)
    size = extent(max(finding.ratio, 1 / finding.ratio), finding.ratio)
    return f"{'at least ' * finding.at_least}{size} {word}"


def extent(factor: float, like: float) -> str:
    """A percentage if the ratio `like` is near 1."""
    return f"{factor - 1:.1%}" if 0.8 < like < 1.25 else f"{factor:.2f}x"


def figure_name(result: Result, finding: Finding) -> str:
    return f"{finding.case} {metric(result, finding.metric)}" if finding.ratio else finding.case


def culprit(finding: Finding) -> str:
    """Names one release only where nothing else lies between the two that were measured."""
    package, given = finding.package, finding.given and f", only with {versions(finding.given)}"
    if finding.cause == "drift":
        where = f"{package} drifts from {finding.before} to {finding.after}, with no single step"
    elif finding.untested:
        count = len(finding.untested) + 1
        where = f"one of the {count} {package} releases {finding.untested[0]} to {finding.after}"
    else:
        where = f"{package} {shown(finding.after)}"
    return where + (given or "")


def largest(findings: Sequence[Finding]) -> Finding:
    """The one that says most: a failure, or else a time. In its case, the plainest metric."""

    def weight(finding: Finding) -> tuple[bool, bool, float]:
        size = abs(math.log(finding.ratio)) if finding.ratio else math.inf
        return not finding.is_gain, finding.metric != "memory", size

    top = max(findings, key=weight)
    kin = [f for f in findings if (f.case, f.after, f.kind) == (top.case, top.after, top.kind)]
    return next(finding for finding in kin if weight(finding)[2] >= weight(top)[2] / 2)


def kernel(name: str) -> str:
    """Without what all have in common, and with only the outermost of a template's arguments."""
    if name.startswith("_Z"):  # too long for the demangler, which gives up
        words: list[str] = []
        while length := re.search(r"\d+(?=[A-Za-z])", name):
            end = length.end() + int(length[0])
            words, name = [*words, name[length.end() : end]], name[end:]
        return clip("::".join(dict.fromkeys(words)), _LONGEST_KERNEL)
    name = re.sub(r"^void |\(anonymous namespace\)::|at::native::|(?<=>)\([^<>]*\)$", "", name)
    if len(name) > _LONGEST_KERNEL and "<" in name:
        depths = accumulate((char == "<") - (char == ">") for char in name)
        kept = (c for c, depth in zip(name, depths, strict=True) if depth + (c == ">") < 2)
        name = "".join(kept).partition(">(")[0].removesuffix(">") + ">"
    return clip(name, _LONGEST_KERNEL)


def percent(share: float) -> str:
    return f"{share * 100:g}%"


def is_timed(result: Result) -> bool:
    return len(result.untimed) < len(result.cases)


def method(result: Result) -> str:
    untimed = (
        "One failure of an untimed case counts. A boundary is confirmed by fresh runs of both"
        " sides, until chance would put its failures on one side less than once in 200 times."
    )
    return " ".join([*[_timing(result)] * is_timed(result), *[untimed] * bool(result.untimed)])


def _timing(result: Result) -> str:
    text = (
        "Each sample is one process; those of a round take shuffled turns. Ratios come with 99%"
        f" intervals. A change counts from {percent(result.threshold)} for {main_metric(result)},"
        f" and from {percent(OTHER_THRESHOLD)} for first, cold and memory. Each finding was"
        " confirmed with fresh samples."
    )
    cases = (
        case for cell in result.cells for case in cell.cases.values() if "steady" in case.metrics
    )
    if calls := sorted({case.calls for case in cases if case.calls}):
        span = " to ".join(dict.fromkeys(f"{count:,}" for count in (calls[0], calls[-1])))
        text += f" Each case was watched for {span} calls in one process."
    if result.metric_pattern:
        text += f" The job's own figure is the last match of {result.metric_pattern} in its output."
    if result.higher_is_better:
        text += " Higher is better, so its ratios are inverted: above 1 is slower."
    return text


def machine(result: Result) -> str:
    found = result.machine
    device = f"{found.gpu}, driver {found.driver}" if found.gpu else "CPU only"
    return f"{device}, {found.platform}, {result.tool}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)


def clip(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def listing(names: Iterable[str], most: int = 4) -> str:
    items = list(names)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def figure_names(result: Result, findings: Iterable[Finding]) -> str:
    return listing(figure_name(result, finding) for finding in findings)
