"""What a reader must know to weigh a result."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise

from packaging.requirements import Requirement
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.analysis.cells import reference_notes
from wheelbisect.analysis.verdict import Judgement
from wheelbisect.model import IMPORT, shown
from wheelbisect.phrases import counted, figure_names, listing
from wheelbisect.result import Result, loosest_bound, losses
from wheelbisect.search.leads import find_leads
from wheelbisect.search.state import SearchState

_DISTURBANCES = {
    "process": "Another process used the GPU",
    "throttling": "The GPU was throttled by heat or its power supply",
    "lost": "The GPU stopped answering",
}

_MOSTLY_IDLE = 0.5
_CTRANSLATE2_WITHOUT_CUDNN = Version("4.6.3")


def explain_slow_baseline(result: Result) -> Iterator[str]:
    """The baseline that the user gave may be the very release at fault."""
    for package, version in result.baseline.items():
        if past := [f for f in losses(result, package, version) if not f.is_gain]:
            is_copy = past[0].before in result.copies.get(package, ())
            advice = (
                f" To pin what came before, run again with --baseline {package}={past[0].before}."
            )
            yield (
                f"The baseline itself, {package} {version}, is on the worse side of"
                f" {figure_names(result, past)}, and the verdict and the pin compare with it."
                + ("" if is_copy else advice)
            )


def make_notes(
    result: Result, state: SearchState, unlisted: Collection[str], gpus: int, wants_cpu: bool
) -> list[str]:
    needless = "--cpu-reference was left out, since this run was on the CPU."
    return [
        *_stopped(result),
        *unconfirmed_leads(state),
        *_company(state),
        *_disturbances(result),
        *(() if state.question.lines else explain_slow_baseline(result)),
        *explain_null_result(result, state, gpus),
        *reference_notes(result),
        *[needless] * (wants_cpu and not gpus),
        *_copies(result),
        *_unlisted(result, unlisted),
        *_blind_spots(state),
    ]


def make_remedy(result: Result, judged: Judgement) -> str:
    """The one option that would settle an inconclusive run."""
    if result.verdict != "inconclusive":
        return ""
    if result.stopped == "budget":
        return "Run it again with --resume and a larger --budget."
    if result.stopped:
        return "Run it again with --resume."
    if not judged.is_close:
        return judged.remedy
    bound = loosest_bound(result)
    if bound and bound.most > 1 + result.threshold:
        percent = math.floor(100 * (bound.most - 1)) + 1
        return f"Give --threshold {percent}%, which lies past every interval that was reached."
    return "Run that release against the baseline alone, with grid."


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


def unconfirmed_leads(state: SearchState) -> Iterator[str]:
    """How far the search had got with each change that it had not yet confirmed."""
    cases = defaultdict(list)
    for lead in find_leads(state, state.lines):
        case, metric = state.columns.names[lead.column]
        if lead.is_plain or lead.rounds > 1:
            before, after = (shown(lead.line.versions[cell]) for cell in (lead.before, lead.after))
            figure = case if metric == "steady" or case == IMPORT else f"{case} {metric}"
            cases[f"{lead.line.package} {before} and {after}".strip()].append(figure)
    for between, names in cases.items():
        yield f"Not confirmed: {listing(dict.fromkeys(names))} seems to change between {between}."


def _company(state: SearchState) -> Iterator[str]:
    if state.crowded and not any(state.flaky()):
        cases = listing(dict.fromkeys(case for _, case, _ in state.crowded))
        yield f"{cases} failed or stalled beside a copy of itself, but not alone."
    if state.company == 1 and len(state.evidence.records) > 1:
        yield "The processes ran one at a time, which is noisier than taking turns."


def _copies(result: Result) -> Iterator[str]:
    for package, versions in result.copies.items():
        yield f"Not from a wheel, and so never pinned: {package} {listing(versions)}."


def _unlisted(result: Result, packages: Collection[str]) -> Iterator[str]:
    named = {finding.package for finding in result.findings}
    named |= {Requirement(pin).name for pin in result.pins}
    alone = {package for package, versions in result.axes.items() if len(versions) == 1}
    if unlisted := sorted(named & {*packages} - alone):
        yield (
            f"No index was read, so there may be releases of {listing(unlisted)} between these."
            " One of those could hold a change, or lie inside the pin."
        )


def _blind_spots(state: SearchState) -> Iterator[str]:
    if not state.question.bisect:
        return
    if screened := [c for c in state.wanted if c not in state.anchors and state.evidence[c].passed]:
        yield f"Between the probes, {counted(len(screened), 'cell')} had only a brief look."
    longest = dict.fromkeys((line.package for line in state.lines), 0)
    for line in state.lines:
        anchors = [c for c in line.cells if c in state.wanted and state.evidence[c].passed]
        gaps = [len(line.between(low, high)) for low, high in pairwise(anchors)]
        longest[line.package] = max([longest[line.package], *gaps])
    for package, length in longest.items():
        if length:
            yield (
                f"A bad window of up to {length} of these {package} releases could still hide"
                " between the probes. grid measures them all."
            )
    if len(longest) > 1 and not state.question.lines:
        yield "Only the grid's edges were searched: two inner versions may still be bad as a pair."


def explain_null_result(result: Result, state: SearchState, gpus: int) -> Iterator[str]:
    """Why a job may show no change, whatever the releases do."""
    ran = [record for record in state.evidence.records.values() if record.passed]
    if not ran:
        return
    if result.unproven:
        yield (
            f"There is no proof of what {listing(result.unproven)} ran: no process of it reported"
            " the environment's Python or loaded one of its libraries. Start it with plain"
            " `python`, without -I, -E or -S, and let its children inherit their variables."
        )
    if state.question.lines and result.unused:
        yield f"Not used by the job, as far as could be seen: {listing(result.unused, 8)}."
    for package in () if state.question.lines else result.axes:
        if all(package in (record.unimported or ()) for record in ran):
            yield f"No case imported {package}."
        elif package in result.unused:
            yield _unused(result, package, gpus)
    idle = {
        c: f"{c} {1 - share:.0%}" for c, share in result.gpu_busy.items() if share < _MOSTLY_IDLE
    }
    if shares := listing(text for case, text in idle.items() if case in state.columns.whole):
        own = " Its own figure may not include that time." if result.metric_pattern else ""
        tip = own or " To time its work alone, have it print a figure for --metric."
        yield f"The GPU was idle for most of the process, imports included ({shares}).{tip}"
    if shares := listing(text for case, text in idle.items() if case not in state.columns.whole):
        yield (
            f"The GPU was idle most of the time ({shares}). Such a job is launch-bound, or bound by"
            " other work on the host, so a slower kernel would hardly show in it. To test the"
            " kernels, give each call more work."
        )


def _unused(result: Result, package: str, gpus: int) -> str:
    library = nvidia.library_of(package) or package
    who = "The cases" if gpus else "The CPU"
    why = "none of its kernels ran"
    ctranslate2 = Version(result.fixed.get("ctranslate2", "0"))
    if library == "nccl" and gpus == 1:
        why = "with one GPU it has nothing to exchange"
    elif gpus and library == "cudnn" and ctranslate2 >= _CTRANSLATE2_WITHOUT_CUDNN:
        why += f", and ctranslate2 has not used it since {_CTRANSLATE2_WITHOUT_CUDNN}"
    return (
        f"{who} did not use {nvidia.TITLES.get(library, package)}: {why}. These figures say"
        f" nothing about {package}, and it gets no pin."
    )
