"""What a verdict does not cover. These stand beside it, and not among the notes."""

import math
from collections import defaultdict
from collections.abc import Iterator

from wheelbisect import phrases
from wheelbisect.explanation import FollowUp
from wheelbisect.model import FAILURES
from wheelbisect.phrases import clip, listing
from wheelbisect.result import Result
from wheelbisect.search.failures import PASSES_FOR_CLEAN
from wheelbisect.search.state import SearchState

_MOST_REASONS = 3
_LONGEST_REASON = 160


def make_caveats(result: Result, state: SearchState, follow_up: FollowUp) -> list[str]:
    return [
        *_job_files(result, follow_up),
        *_moved_baseline(result, state),
        *_not_run(result),
        *_few_passes(result, state),
        *_uncompared(result),
    ]


def _job_files(result: Result, follow_up: FollowUp) -> Iterator[str]:
    if shared := listing(follow_up.shared_files):
        yield (
            f"Have the job keep {shared} by a path relative to the working folder, or under"
            " $VIRTUAL_ENV. If it is the same for every release, touch it: it is then an input."
        )
    elif own := listing(follow_up.hidden_files):
        who = "sample" if result.metric_pattern else "environment"
        cold = " The work of making it shows only in cold." * (not result.metric_pattern)
        yield f"The job creates {own}, so each {who} had its own.{cold}"


def _moved_baseline(result: Result, state: SearchState) -> Iterator[str]:
    baseline = phrases.cell(result, result.baseline)
    if state.given_up:
        installed = phrases.versions(state.given_up)
        yield f"The installed {installed} is no good baseline, so {baseline} took its place."
    first = {p: state.question.baselines.get(p, versions[0]) for p, versions in result.axes.items()}
    for cell in result.cells:
        if cell.versions == first != result.baseline and cell.status != "ok":
            tip = " If a dependency is too new for it, hold that with --with."
            yield (
                f"The baseline is {baseline}, since {phrases.versions(first)} is {cell.status}"
                f" ({clip(cell.detail, _LONGEST_REASON)}). A change up to there cannot be seen."
            ) + tip * (cell.status == "crashed")


def _not_run(result: Result) -> Iterator[str]:
    """Cases that did none of their work, in all cells or in some."""
    if not any(cell.standing == "baseline" for cell in result.cells):
        return
    idle: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for cell in result.cells:
        name = phrases.cell_name(result, cell.versions)
        for case, report in cell.cases.items():
            if report.status in ("skipped", "unsupported"):
                idle[report.detail][case].append(name)
        if not cell.cases:
            idle[f"{cell.status}: {cell.detail}"]["any case"].append(name)
    for reason, cases in list(idle.items())[:_MOST_REASONS]:
        names = list(dict.fromkeys(name for each in cases.values() for name in each))
        where = "any cell" if len(names) == len(result.cells) else listing(names)
        yield f"Nothing is known of {listing(cases)} in {where} ({clip(reason, _LONGEST_REASON)})."
    reports = [cell.cases for cell in result.cells if cell.cases]
    broken = [
        case
        for case in result.cases
        if (statuses := {each[case].status for each in reports if case in each})
        and statuses <= {*FAILURES}
    ]
    if broken:
        yield f"Nothing is known of {listing(broken)}, which failed in every cell."
    if len(idle) > _MOST_REASONS:
        yield "More did not run, as the table shows."


def _few_passes(result: Result, state: SearchState) -> Iterator[str]:
    erratic = sorted(state.erratic)
    if erratic and result.verdict == "regression":
        yield f"{listing(erratic)} fails at times in the baseline too, so it blames nothing."
    ends = [state.evidence[line.cells[-1]] for line in state.lines]
    passes = [end.passed[case] for end in ends for case in state.columns.strict if end.works(case)]
    if result.verdict == "clean" and (runs := min(passes, default=math.inf)) < PASSES_FOR_CLEAN:
        yield f"It passed only {runs} runs, so a failure that comes at times could hide."


def _uncompared(result: Result) -> Iterator[str]:
    cases = defaultdict(list)
    for case, reason in result.uncompared.items():
        cases[reason].append(case)
    if cases:
        parts = (f"{listing(names)} ({reason})" for reason, names in cases.items())
        yield f"Not compared for wrong results: {listing(parts, _MOST_REASONS)}."
