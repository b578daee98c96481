"""What a reader must know to weigh a result."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from packaging.requirements import Requirement

from wheelbisect.plan.plan import Plan
from wheelbisect.report.bounds import explain_slow_baseline
from wheelbisect.report.nulls import explain_null_result
from wheelbisect.report.phrases import counted, listing
from wheelbisect.report.reference import reference_notes
from wheelbisect.report.result import Result
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.pairs import open_pairs

_DISTURBANCES = {
    "process": "Another process used the GPU",
    "throttling": "The GPU was throttled by heat or its power supply",
    "lost": "The GPU stopped answering",
}


def make_notes(result: Result, inquiry: Inquiry, plan: Plan) -> list[str]:
    return [
        *_stopped(result),
        *(unconfirmed_leads(inquiry) if result.stopped else ()),
        *_disturbances(result),
        *explain_slow_baseline(result),
        *explain_null_result(result, inquiry, plan.gpu),
        *reference_notes(result),
        *_needless_reference(plan),
        *_uncompared(result),
        *_copies(result),
        *_unlisted(result, plan),
        *_blind_spots(inquiry),
    ]


def _stopped(result: Result) -> Iterator[str]:
    if result.stopped == "budget":
        yield "The budget ran out: this is what was known by then."
    elif result.stopped:
        yield "Interrupted: this is what is known so far. Add --resume to the command to go on."


def _disturbances(result: Result) -> Iterator[str]:
    for kind, count in result.avoided.items():
        yield f"{_DISTURBANCES[kind]}: {counted(count, 'sample')} waited for it or ran again."
    for kind, count in result.endured.items():
        yield (
            f"{_DISTURBANCES[kind]} for too long to wait, during {counted(count, 'sample')}."
            " That blurs the figures, for all versions alike."
        )


def unconfirmed_leads(inquiry: Inquiry) -> Iterator[str]:
    """How far the search had got with each change that it had not yet confirmed."""
    for line in inquiry.lines:
        for pair in open_pairs(inquiry, line):
            differing = pair.columns & pair.comparison.different
            if pair.neighbours and differing.any():
                yield (
                    f"Not confirmed: {listing(inquiry.columns.cases_in(differing))} seems to change"
                    f" between {line.package} {line.versions[pair.low]} and"
                    f" {line.versions[pair.high]}."
                )


def _needless_reference(plan: Plan) -> Iterator[str]:
    if plan.settings.cpu_reference and not plan.gpu:
        yield "--cpu-reference was left out, since this run was on the CPU."


def _uncompared(result: Result) -> Iterator[str]:
    cases = defaultdict(list)
    for case, reason in result.uncompared.items():
        cases[reason].append(case)
    for reason, names in cases.items():
        yield f"Not compared for wrong results: {listing(names)} ({reason})."


def _copies(result: Result) -> Iterator[str]:
    for package, versions in result.copies.items():
        yield f"Not from a wheel, and so never pinned: {package} {listing(versions)}."


def _unlisted(result: Result, plan: Plan) -> Iterator[str]:
    named = {finding.package for finding in result.findings}
    named |= {Requirement(pin).name for pin in result.pins}
    if unlisted := sorted(name for name in named if not plan.index.knows_every_release(name)):
        yield (
            f"No index was read, so there may be releases of {listing(unlisted)} between these."
            " One of those could hold a change, or lie inside the pin."
        )


def _blind_spots(inquiry: Inquiry) -> Iterator[str]:
    if not inquiry.question.bisect:
        return
    longest = dict.fromkeys((line.package for line in inquiry.lines), 0)
    for line in inquiry.lines:
        anchors = [c for c in line.cells if c in inquiry.anchors and inquiry.evidence[c].passed]
        gaps = [len(line.between(low, high)) for low, high in pairwise(anchors)]
        longest[line.package] = max([longest[line.package], *gaps])
    for package, length in longest.items():
        if length:
            yield (
                f"A bad window of up to {length} of these {package} releases could still hide"
                " between the probes. grid measures them all."
            )
    if len(longest) > 1:
        yield "Only the grid's edges were searched: two inner versions may still be bad as a pair."
