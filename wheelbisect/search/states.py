"""The search from a good and a bad state: which packages, and then which of their releases."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from wheelbisect.model import Cell, Changes, Line, Question
from wheelbisect.policy import Policy
from wheelbisect.progress import Progress
from wheelbisect.search.evidence import Evidence, Sampler
from wheelbisect.search.judge import Assessment
from wheelbisect.search.lines import Lines
from wheelbisect.search.mixes import MixSearch, Suspects, whole_line
from wheelbisect.search.moves import Moves
from wheelbisect.search.search import Outcome, noting_a_stop, search

# Is given the suspects, each with the packages that it needs beside it. Returns their releases,
# and a sampler of those.
Narrow = Callable[[Mapping[str, Collection[str]]], tuple[Mapping[str, Sequence[str]], Sampler]]


@dataclass
class StateSearch:
    changes: Changes
    mixes: Evidence  # in which each cell names every package that differs
    suspects: Suspects
    outcome: Outcome  # of the releases, if those hold a regression, and else of the two states


def search_states(
    question: Question,
    policy: Policy,
    changes: Changes,
    sampler: Sampler,
    narrow: Narrow,
    progress: Progress,
) -> StateSearch:
    lines = [whole_line(changes, changes.versions)]
    if not question.bisect:
        alone = list(_each_alone(changes, question))
        lines = [*alone, *lines] if len(alone) > 1 else alone
    question = replace(question, lines=lines)
    mixes = Evidence(question, policy, sampler)
    mix_search, outcome = MixSearch(mixes, changes, progress), Outcome(mixes)
    found = StateSearch(changes, mixes, mix_search.found, outcome)
    if not changes.versions:
        return found
    with noting_a_stop(outcome):
        if question.bisect:
            for _ in mix_search.sets():
                _search_releases(found, question, narrow, progress)
        else:
            search(mixes, progress)
    mixes.ask(question)
    return found


def _search_releases(
    found: StateSearch, question: Question, narrow: Narrow, progress: Progress
) -> None:
    """Of all the suspects so far, so that a run that is cut short later has its pins."""
    releases, outcome = _of_releases(found, question, narrow), found.outcome
    had = (
        len(Assessment(outcome.evidence).regressions) if outcome.evidence is not found.mixes else 0
    )
    try:
        search(releases, progress)
    finally:
        if len(Assessment(releases).regressions) > had:
            outcome.evidence = releases


def _each_alone(changes: Changes, question: Question) -> Iterator[Line]:
    """What a package needs has moved on both sides of its line, and so is not charged to it."""
    moves = Moves(changes)
    for unit in moves.units(changes.versions):
        head, moved = moves.ordered(unit)[-1], moves.closure(unit)
        cells = {dict(cell)[head]: cell for cell in map(changes.mix, (moved - unit, moved))}
        yield Line(head, {cells[version]: version for version in question.axes[head]})


def _of_releases(found: StateSearch, question: Question, narrow: Narrow) -> Evidence:
    suspects, versions = found.suspects, found.changes.versions
    # Where it takes a pair, the pin holds back the later axis.
    held = [each[-1] for each in suspects.sets]
    names = sorted(suspects.along, key=lambda name: name in held)
    axes, sampler = narrow({name: suspects.along[name] for name in names})

    def cell(moved: Collection[str]) -> Cell:
        return tuple((name, versions[name][1 if name in moved else 0]) for name in names)

    maker, lines = Lines(), []
    for each in suspects.sets:
        lines += maker.cross({name: axes[name] for name in each}, [cell(()), cell(each)])
    crashes: dict[str, list[str]] = {}
    for symptom in suspects.symptoms:
        for case, problem in found.mixes[symptom.after].problems.items():
            crashes.setdefault(case, []).append(problem.detail)
    question = replace(
        question,
        axes=axes,
        baselines=dict(cell(())),
        lines=list(dict.fromkeys(lines)),
        known_crashes=crashes,
        may_share=False,  # the mixes have shown that
    )
    return Evidence(question, found.mixes.policy, sampler)
