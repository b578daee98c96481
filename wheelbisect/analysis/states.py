"""What a result says of a good and a bad state: what differs, and which packages are at fault."""

import math
from collections.abc import Iterator, Sequence

from wheelbisect import phrases
from wheelbisect.analysis.verdict import CellVerdict, unconfirmed
from wheelbisect.model import ABSENT, FAILURES, PYTHON, Changes, Moved
from wheelbisect.phrases import listing
from wheelbisect.redact import anonymise
from wheelbisect.result import Install, Mix, Result, ratio_interval, rounded
from wheelbisect.search.state import SearchState
from wheelbisect.search.states import StateSearch
from wheelbisect.search.suspects import shows_failure


def changed_packages(changes: Changes) -> Moved:
    varied = {
        name: (None if old == ABSENT else old, None if new == ABSENT else new)
        for name, (old, new) in changes.versions.items()
    }
    return dict(
        sorted((varied | {n: v for n, v in changes.unvaried.items() if n != PYTHON}).items())
    )


def set_mixes_aside(found: StateSearch) -> tuple[list[Mix], str]:
    """They only steered the search, and are no cells. Also says how the last of them did."""
    state, remainder = found.mixes, _remainder(found)
    evidence, symptoms, mixes = state.evidence, found.suspects.symptoms, []
    figures = dict.fromkeys((each.case, each.metric) for each in symptoms)
    for cell, record in evidence.records.items() if symptoms else ():
        comparison, ratios = evidence.against_reference(cell), {}
        for case, metric in figures:
            if metric and comparison.count[column := state.columns.index[case, metric]]:
                name = "wall" if metric == "steady" and case in state.columns.whole else metric
                ratios[f"{case} {name}"] = rounded(math.exp(comparison.mean[column]))
        problems = (p for c, p in record.problems.items() if evidence[state.baseline].works(c))
        detail = record.void.detail if record.void else next((p.detail for p in problems), "")
        mix = Mix(
            sorted(name for name, _ in {*cell} - {*state.baseline}), "ok", anonymise(detail), ratios
        )
        if record.void or detail:
            shows = any(shows_failure(evidence, cell, s) for s in symptoms if not s.metric)
            mix.status = "fails" if shows else "skipped"
        mixes += [mix] * bool(mix.moved)
    if symptoms:
        evidence.keep_only(state.anchors)
    return mixes, remainder


def _remainder(found: StateSearch) -> str:
    suspects, state = found.suspects, found.mixes
    if not suspects.rest or not (record := state.evidence[suspects.rest]).samples:
        return ""
    lead = f"With {listing(suspects.held)} held back, the bad state"
    home, comparison = (
        state.evidence[state.baseline],
        state.evidence.against_reference(suspects.rest),
    )
    for case, problem in record.problems.items():
        if home.works(case) and problem.status not in FAILURES:
            return f"{lead} did not run {case}."
    if unconfirmed(state, suspects.rest) != CellVerdict.GOOD:
        return f"{lead} still looks worse, though that is not confirmed."
    symptom = suspects.symptoms[-1]
    if not symptom.metric:
        return f"{lead} passes."
    column = state.columns.index[symptom.case, symptom.metric]
    mean, margin = float(comparison.mean[column]), float(comparison.margin[column])
    if not comparison.count[column]:
        return ""
    ratio = phrases.ratio_text(math.exp(mean), ratio_interval(mean - margin, mean + margin))
    return f"{lead} was not found worse than the good one ({symptom.case}: {ratio})."


def describe_states(result: Result, found: StateSearch, names: Sequence[str]) -> None:
    changes = found.changes
    result.states, result.changed = list(map(anonymise, names)), changed_packages(changes)
    result.culprits = culprits(found.answer) if result.findings else []
    if not changes.versions:
        result.verdict, result.reason = "clean", ""
    unseen = [*changes.unvaried, *(f"conda's build of {name}" for name in changes.conda_builds)]
    if result.verdict == "clean" and unseen:
        result.verdict = "inconclusive"
        result.reason = f"nothing that was varied is worse, but {listing(unseen)} differs too"
    result.caveats[:0] = [*_unvaried(changes), *_loose_ends(result, found)]


def culprits(state: SearchState) -> list[list[str]]:
    sets = {
        frozenset(
            [s.line.package, *(p for p, v in s.given.items() if (p, v) not in state.baseline)]
        )
        for s in state.regressions()
        if s.line.package and not s.explained_by
    }
    return sorted(sorted(each) for each in sets if not any(other < each for other in sets))


def advise_presence(result: Result, changes: Changes) -> Iterator[Install]:
    """For a culprit that was added or removed, which no range of versions can shut out."""
    for name in dict.fromkeys(each[0] for each in result.culprits if not each[1:]):
        old, new = changes.versions.get(name, ("", ""))
        if old == ABSENT:
            users = [other for other, needs in changes.needs.items() if name in needs]
            why = f" The new {listing(users)} requires it, and so must be held back." * bool(users)
            yield Install("uninstall", f"Do without {name}.{why}", [f"pip uninstall {name}"])
        elif new == ABSENT:
            yield Install("reinstall", f"Put {name} back.", [f"pip install {name}=={old}"])


def _unvaried(changes: Changes) -> Iterator[str]:
    held = dict(changes.unvaried)
    if pythons := held.pop(PYTHON, None):
        yield (
            f"The states differ in Python, {pythons[0]} and {pythons[1]}, and every mix ran on one."
            f" To compare those, use --python {pythons[0]},{pythons[1]}."
        )
    if held:
        moves = listing(phrases.moved_text({name: pair}) for name, pair in held.items())
        yield f"The same on both sides, though the states differ in them: {moves}."
    if changes.conda_builds:
        names = listing(changes.conda_builds)
        yield f"Only wheels are varied, so conda's builds of {names} were not compared."


def _loose_ends(result: Result, found: StateSearch) -> Iterator[str]:
    suspects, named = found.suspects, {name for each in result.culprits for name in each}
    for name, others in suspects.inseparable.items():
        if others and name in named:
            yield f"{name} only runs with its own {listing(others)}, which may hold the fault."
    for name, needed in suspects.along.items():
        if needed and name in named:
            old = listing(sorted(needed))
            yield f"The new {name} does not run with the old {old}, which moved with it."
    if unsure := [" with ".join(each) for each in suspects.sets if not named & {*each}]:
        yield f"Suspected, but not confirmed: {listing(unsure)}."
    if len(suspects.symptoms) > len(suspects.sets):
        what = "The bad state is worse" if not suspects.sets else "The other upgrades are worse too"
        where = f" It was narrowed to {listing(suspects.span, 8)}." * bool(suspects.span)
        why = "the run was cut short" if result.stopped else "no one package accounts for it"
        yield f"{what} at {suspects.symptoms[-1].case}, but {why}.{where}"
    elif result.verdict == "regression" and not (result.culprits or suspects.sets):
        yield "No one upgrade is worse alone, but all together are. bisect finds the set."
    elif result.culprits and not result.remainder and suspects.rest:
        yield "The other upgrades were not measured, and may hold another change."
