"""What a reader must know to weigh a result."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise

from packaging.requirements import Requirement
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.analysis.cpu_reference import reference_notes
from wheelbisect.analysis.verdict import Doubt
from wheelbisect.calls import call_name
from wheelbisect.model import IMPORT, shown
from wheelbisect.phrases import counted, figure_names, listing
from wheelbisect.result import Result, loosest_bound, losses
from wheelbisect.search.judge import Assessment
from wheelbisect.search.priorities import candidates_that_matter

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
        past = [finding for finding in losses(result, package, version) if not finding.is_gain]
        if not past:
            continue
        note = (
            f"The baseline itself, {package} {version}, is on the worse side of"
            f" {figure_names(result, past)}, and the verdict and the pin compare with it."
        )
        if past[0].before not in result.copies.get(package, ()):
            note += (
                f" To pin what came before, run again with --baseline {package}={past[0].before}."
            )
        yield note


def make_notes(
    result: Result, known: Assessment, unlisted: Collection[str], gpus: int, wants_cpu: bool
) -> list[str]:
    notes = [*_stopped(result), *unconfirmed_changes(known), *_crowding(known)]
    notes += _disturbances(result)
    if not known.question.lines:
        notes += explain_slow_baseline(result)
    notes += [*_unused_releases(result, known, gpus), *_idle_gpu(result, known)]
    notes += reference_notes(result)
    if wants_cpu and not gpus:
        notes.append("--cpu-reference was left out, since this run was on the CPU.")
    return [*notes, *_copies(result), *_unlisted(result, unlisted), *blind_spots(known)]


def make_remedy(result: Result, doubt: Doubt, has_command: bool) -> str:
    """The one step that would settle an inconclusive run."""
    libraries = {"cudnn", "cublas"} & set(map(nvidia.library_of, result.axes))
    is_noisy = doubt.is_close or result.stopped == "budget"
    if has_command and libraries and is_noisy and "torch" in (*result.fixed, *result.axes):
        return (
            "Compare only its library calls. Run wheelbisect record --dest calls.jsonl -- COMMAND,"
            " and give --workload calls.jsonl in place of the command."
        )
    if result.stopped == "budget":
        return "Run it again with --resume and a larger --budget."
    if result.stopped:
        return "Run it again with --resume."
    if not doubt.is_close:
        return doubt.remedy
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


def unconfirmed_changes(known: Assessment) -> Iterator[str]:
    """How far the search had got with each change that it had not yet confirmed."""
    figures = defaultdict(list)
    for each in candidates_that_matter(known):
        if each.is_plain or each.rounds > 1:
            before, after = (shown(each.line.versions[cell]) for cell in (each.before, each.after))
            is_main = each.metric in ("steady", None) or each.case == IMPORT
            figure = each.case if is_main else f"{each.case} {each.metric}"
            figures[f"{each.line.package} {before} and {after}".strip()].append(figure)
    for call in known.calls.doubts:
        before, after = (shown(call.line.versions[cell]) for cell in (call.before, call.after))
        name = call_name(known.evidence.calls.keys[call.column])
        figures[f"{call.line.package} {before} and {after}"].append(name)
    for between, names in figures.items():
        yield f"Not confirmed: {listing(dict.fromkeys(names))} seems to change between {between}."


def _crowding(known: Assessment) -> Iterator[str]:
    evidence = known.evidence
    if evidence.crowded and not evidence.unrepeated_crashes:
        cases = listing(dict.fromkeys(each.case for each in evidence.crowded))
        yield f"{cases} failed or stalled beside a copy of itself, but not alone."
    if evidence.most_together == 1 and len(evidence.records) > 1:
        yield "The processes took no turns, so a noisy machine widens the intervals more."


def _copies(result: Result) -> Iterator[str]:
    for package, versions in result.copies.items():
        yield f"Not from a wheel, and so never pinned: {package} {listing(versions)}."


def _unlisted(result: Result, packages: Collection[str]) -> Iterator[str]:
    named = {finding.package for finding in result.findings}
    named |= {Requirement(pin).name for pin in result.pins}
    alone = {package for package, versions in result.axes.items() if len(versions) == 1}
    unlisted = sorted(named & set(packages) - alone)
    if unlisted:
        yield (
            f"No index was read, so there may be releases of {listing(unlisted)} between these."
            " One of those could hold a change, or lie inside the pin."
        )


def blind_spots(known: Assessment) -> Iterator[str]:
    """What `bisect` did not look at."""
    evidence = known.evidence
    if not known.question.bisect or known.question.find == "fix":
        return
    longest = dict.fromkeys((line.package for line in known.lines), 0)
    for line in known.lines:
        good = [cell for cell in line.cells if known.cell(cell).is_good]
        for low, high in pairwise(good):
            between = line.between(low, high)
            if not any(evidence[cell].is_tried for cell in between):
                longest[line.package] = max(longest[line.package], len(between))
    for package, length in longest.items():
        if length:
            yield (
                f"Up to {length} {package} releases in a row did not run, so a fault that comes"
                " and goes there could hide. grid measures them all."
            )
    if len(longest) > 1 and not known.question.lines:
        yield "Only the grid's edges were searched: two inner versions may still be bad as a pair."


def _unused_releases(result: Result, known: Assessment, gpus: int) -> Iterator[str]:
    """Why a job may show no change, whatever the releases do."""
    ran = [record for record in known.evidence.records.values() if record.passed]
    if not ran:
        return
    if result.unproven:
        yield (
            f"There is no proof of what {listing(result.unproven)} ran: no process of it reported"
            " the environment's Python or loaded one of its libraries. Start it with plain"
            " `python`, without -I, -E or -S, and let its children inherit their variables."
        )
    if known.question.lines:
        if result.unused:
            yield f"Not used by the job, as far as could be seen: {listing(result.unused, 8)}."
        return
    for package in result.axes:
        if all(package in (record.unimported or ()) for record in ran):
            yield f"No case imported {package}."
        elif package in result.unused:
            yield _unused(result, package, gpus)


def _idle_gpu(result: Result, known: Assessment) -> Iterator[str]:
    commands: list[str] = []
    calls: list[str] = []
    for case, share in result.gpu_busy.items():
        if share < _MOSTLY_IDLE:
            (commands if case in known.question.commands else calls).append(
                f"{case} {1 - share:.0%}"
            )
    if commands:
        tip = "To time its work alone, have it print a figure for --metric."
        if result.figures:
            tip = "The figure that it prints may not include that time."
        shares = listing(commands)
        yield f"The GPU was idle for most of the process, imports included ({shares}). {tip}"
    if calls:
        yield (
            f"The GPU was idle most of the time ({listing(calls)}). Such a job is launch-bound, or"
            " bound by other work on the host, so a slower kernel would hardly show in it. To test"
            " the kernels, give each call more work."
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
