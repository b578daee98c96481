"""What a result says of a good and a bad state: what differs, and which packages are at fault."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import replace

from wheelbisect import phrases
from wheelbisect.analysis.findings import metric_name
from wheelbisect.analysis.verdict import Doubt, idle_cases
from wheelbisect.model import ABSENT, PYTHON, Cell, Changes, Moved
from wheelbisect.phrases import listing
from wheelbisect.redact import anonymise
from wheelbisect.result import WORDS, Install, Mix, Result, Verdict, ratio_interval, rounded
from wheelbisect.search.judge import Assessment
from wheelbisect.search.mixes import shows_failure
from wheelbisect.search.states import StateSearch


def changed_packages(changes: Changes) -> Moved:
    changed: Moved = {name: pair for name, pair in changes.unvaried.items() if name != PYTHON}
    for name, (old, new) in changes.versions.items():
        changed.setdefault(name, (None if old == ABSENT else old, None if new == ABSENT else new))
    return dict(sorted(changed.items()))


def revise_verdict(
    changes: Changes, verdict: Verdict, doubt: Doubt | None
) -> tuple[Verdict, Doubt | None]:
    """For states that are the same, or that differ in what could not be varied."""
    if not changes.versions:
        verdict, doubt = "clean", None
    unseen = [*changes.unvaried, *(f"conda's build of {name}" for name in changes.conda_builds)]
    if verdict == "clean" and unseen:
        reason = f"nothing that was varied is worse, but {listing(unseen)} differs too"
        return "inconclusive", Doubt(reason)
    return verdict, doubt


def culprits(known: Assessment) -> list[list[str]]:
    sets = set()
    for step, blame in known.attribution.blames.items():
        if step in known.regressions and step.line.package and not blame.explained_by:
            partners = [
                p for p, version in blame.given.items() if (p, version) not in known.baseline
            ]
            sets.add(frozenset([step.line.package, *partners]))
    return sorted(sorted(each) for each in sets if not any(other < each for other in sets))


def describe_mixes(found: StateSearch) -> list[Mix]:
    if not found.suspects.symptoms:
        return []
    known = Assessment(found.mixes)
    return [_mix(found, known, cell) for cell in found.mixes.records if cell != known.baseline]


def _mix(found: StateSearch, known: Assessment, cell: Cell) -> Mix:
    evidence, record, symptoms = found.mixes, found.mixes[cell], found.suspects.symptoms
    comparison, ratios = evidence.against_reference(cell), {}
    for symptom in (each for each in symptoms if each.metric):
        assert symptom.metric
        column = evidence.columns.index[symptom.case, symptom.metric]
        if comparison.count[column]:
            name = metric_name(evidence.question, symptom.case, symptom.metric)
            ratios[f"{symptom.case} {name}"] = rounded(math.exp(comparison.mean[column]))
    problems = [each for case, each in record.problems.items() if evidence.home.works(case)]
    moved = sorted(name for name, _ in set(cell) - set(evidence.baseline))
    mix = Mix(moved, "ok", "", ratios, WORDS[known.cell(cell)])
    if record.void or problems:
        mix.detail = anonymise(record.void.detail if record.void else problems[0].detail)
        shows = any(shows_failure(evidence, cell, each) for each in symptoms if not each.metric)
        mix.status = "fails" if shows else "skipped"
    return mix


def describe_the_rest(found: StateSearch) -> tuple[str, bool | None]:
    """How the bad state does with the suspects held back, and whether that is good."""
    suspects = found.suspects
    if not suspects.rest or not found.mixes[suspects.rest.cells[-1]].samples:
        return "", None
    evidence, rest = copy(found.mixes), suspects.rest.cells[-1]
    evidence.ask(replace(evidence.question, lines=[suspects.rest]))
    known, subject = Assessment(evidence), f"With the old {listing(suspects.held)}, the bad state"
    idle = idle_cases(known, rest)
    if idle:
        return f"{subject} did not run {idle[0]}.", None
    if WORDS[known.cell(rest)] == "unmeasured":
        return "", None
    if not known.cell(rest).is_good:
        return f"{subject} still looks worse, though that is not confirmed.", False
    symptom = suspects.symptoms[-1]
    if not symptom.metric:
        return f"{subject} passes.", True
    column = evidence.columns.index[symptom.case, symptom.metric]
    comparison = evidence.against_reference(rest)
    mean, margin = float(comparison.mean[column]), float(comparison.shown_margin[column])
    ratio = phrases.ratio_text(math.exp(mean), ratio_interval(mean - margin, mean + margin))
    return f"{subject} was not found worse than the good one ({symptom.case}: {ratio}).", True


def advise_presence(result: Result, changes: Changes) -> Iterator[Install]:
    """For a culprit that was added or removed, which no range of versions can shut out."""
    for name in dict.fromkeys(each[0] for each in result.culprits if len(each) == 1):
        old, new = changes.versions.get(name, ("", ""))
        if old == ABSENT:
            remark = f"Do without {name}."
            users = [other for other, needs in changes.needs.items() if name in needs]
            if users:
                remark += (
                    f" The new {listing(users)} requires it, and so must keep its old version."
                )
            yield Install("uninstall", remark, [f"pip uninstall {name}"])
        elif new == ABSENT:
            yield Install("reinstall", f"Put {name} back.", [f"pip install {name}=={old}"])


def state_caveats(result: Result, found: StateSearch) -> list[str]:
    return [
        *_unvaried(found.changes),
        *_what_moved_along(result, found),
        *_open_ends(result, found),
    ]


def _unvaried(changes: Changes) -> Iterator[str]:
    held = dict(changes.unvaried)
    pythons = held.pop(PYTHON, None)
    if pythons:
        yield (
            f"The states differ in Python, {pythons[0]} and {pythons[1]}, and everything ran on"
            f" one. To compare those, use --python {pythons[0]},{pythons[1]}."
        )
    if held:
        moves = listing(phrases.moved_text({name: pair}) for name, pair in held.items())
        yield f"The same on both sides, though the states differ in them: {moves}."
    if changes.conda_builds:
        names = listing(changes.conda_builds)
        yield f"Only wheels are varied, so conda's builds of {names} were not compared."


def _what_moved_along(result: Result, found: StateSearch) -> Iterator[str]:
    named = {name for each in result.culprits for name in each}
    for name, others in found.suspects.inseparable.items():
        if others and name in named:
            yield f"{name} only runs with its own {listing(others)}, which may hold the fault."
    for name, needed in found.suspects.along.items():
        if needed and name in named:
            old = listing(sorted(needed))
            yield f"The new {name} does not run with the old {old}, which moved with it."


def _open_ends(result: Result, found: StateSearch) -> Iterator[str]:
    suspects, named = found.suspects, {name for each in result.culprits for name in each}
    unsure = [" with ".join(each) for each in suspects.sets if named.isdisjoint(each)]
    if unsure:
        yield f"Suspected, but not confirmed: {listing(unsure)}."
    if len(suspects.symptoms) > len(suspects.sets):
        what = "The other upgrades are worse too" if suspects.sets else "The bad state is worse"
        why = "the run was cut short" if result.stopped else "no one package accounts for it"
        where = f" It was narrowed to {listing(suspects.span, 8)}." if suspects.span else ""
        yield f"{what} at {suspects.symptoms[-1].case}, but {why}.{where}"
    elif result.verdict == "regression" and not (result.culprits or suspects.sets):
        yield "No one upgrade is worse alone, but all together are. bisect finds the set."
    elif result.culprits and not result.remainder and suspects.rest:
        yield "The other upgrades were not measured, and may hold another change."
