"""The search from a good and a bad state: which packages, and then which of their releases."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from wheelbisect.model import Cell, Changes, Line, Question
from wheelbisect.progress import Progress
from wheelbisect.search.anchors import lines_through
from wheelbisect.search.moves import Moves
from wheelbisect.search.search import search
from wheelbisect.search.state import Sampler, SearchState
from wheelbisect.search.suspects import Suspects, find_suspects, whole_line

# Is given the suspects, each with the packages that it needs beside it, and returns their axes.
Narrow = Callable[[Mapping[str, Collection[str]]], dict[str, list[str]]]


@dataclass
class StateSearch:
    changes: Changes
    mixes: SearchState  # in which each cell names every package that differs
    suspects: Suspects
    releases: SearchState | None = None

    @property
    def answer(self) -> SearchState:
        """The one that the result is made from."""
        return self.releases if self.releases and self.releases.regressions() else self.mixes


def search_states(
    question: Question, changes: Changes, narrow: Narrow, sampler: Sampler, progress: Progress
) -> StateSearch:
    whole, suspects = whole_line(changes, changes.versions), Suspects()
    if not changes.versions:
        return StateSearch(changes, SearchState(question, sampler, progress), suspects)
    if not question.bisect:
        lines = list(_each_alone(changes, question))
        lines += [whole] * (len(lines) > 1)
        state = search(replace(question, lines=lines), sampler, progress)
        return StateSearch(changes, state, suspects)
    explore = partial(find_suspects, changes=changes, found=suspects)
    state = search(replace(question, lines=[whole]), sampler, progress, explore)
    found = StateSearch(changes, state, suspects)
    if suspects.symptoms:
        state.lines, state.steps = [whole], suspects.symptoms[:1]
        state.anchors = dict.fromkeys(whole.cells)
    if suspects.sets and not state.stopped:
        found.releases = search(_of_releases(question, found, narrow), sampler, progress)
        state.stopped = found.releases.stopped
    return found


def _each_alone(changes: Changes, question: Question) -> Iterator[Line]:
    """What a package needs has moved on both sides of its line, and so is not charged to it."""
    moves = Moves(changes)
    for unit in moves.units(changes.versions):
        head, moved = moves.ordered(unit)[-1], moves.closure(unit)
        cells = {dict(cell)[head]: cell for cell in map(changes.mix, (moved - unit, moved))}
        yield Line(head, {cells[version]: version for version in question.axes[head]})


def _of_releases(question: Question, found: StateSearch, narrow: Narrow) -> Question:
    suspects, versions = found.suspects, found.changes.versions
    # Where it takes a pair, the pin holds back the later axis.
    held = [each[-1] for each in suspects.sets]
    names = sorted(suspects.along, key=held.__contains__)
    axes = narrow({name: suspects.along[name] for name in names})

    def cell(moved: Collection[str]) -> Cell:
        return tuple((name, versions[name][name in moved]) for name in names)

    lines = {
        line.cells: line
        for each in suspects.sets
        for line in lines_through({name: axes[name] for name in each}, [cell(()), cell(each)])
    }
    crashes: dict[str, list[str]] = {}
    for symptom in suspects.symptoms:
        for case, problem in found.mixes.evidence[symptom.after].problems.items():
            crashes.setdefault(case, []).append(problem.detail)
    return replace(
        question,
        axes=axes,
        baselines=dict(cell(())),
        lines=[*lines.values()],
        known_crashes=crashes,
    )
