"""What looks changed and is worth more samples. None of it is a finding yet."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from wheelbisect.model import METRICS, OTHER_THRESHOLD, Cell
from wheelbisect.search.confirm import confirm
from wheelbisect.search.evidence import ENOUGH_ALONE, each
from wheelbisect.search.pairs import Need, Pair, members
from wheelbisect.search.state import Line, SearchState
from wheelbisect.search.stats import Floats, Mask, column_medians

# Standard errors past the threshold that earn more samples, before and after a regression is found.
_SUSPICION = 1.0
_SUSPICION_ONCE_FOUND = 4.0
_TWIN_SHARE = 0.7
_ROUNDS_TO_SEE_A_TWIN = 6
_LEAD_SUSPICION = 2.5
_LEAD_ROUNDS = 2
_LEAST_GUESSED_SPREAD = 0.1
# The same, in spreads of one round, for a start-up figure that may have had only one.
_FAR_SPREADS = 3.0
_FAR_SPREADS_AT_A_BOUNDARY = 1.0
_CASES_TO_COMPARE = 5
_SPREADS_A_MEDIAN = 1.5


def sample_strongest_lead(state: SearchState, pairs: list[Pair], taken: int) -> bool:
    """If it is real, most of the other samples are not needed."""
    leads, guess = [], _guess_spread(state, pairs)
    for pair in pairs:
        comparison = pair.comparison
        # Before the third round, a figure that was taken once is a lead too, if it is far out.
        once = _is_far(pair, guess, _FAR_SPREADS) & (taken < 3 and pair.neighbours)
        strong = np.where(comparison.count >= 2, comparison.suspect(_LEAD_SUSPICION), once)
        leads += [
            ((not state.columns.cold[column], comparison.excess[column]), pair, column)
            for column in each(pair.columns & strong)
        ]
    if leads:  # a cold one last, since its samples are slow
        _, pair, column = max(leads, key=lambda lead: lead[0])
        in_company = state.columns.startup[column] and len(state.question.cases) > 1
        rounds = ENOUGH_ALONE if in_company else _LEAD_ROUNDS
        state.sample([pair.low, pair.high], state.columns.only(column), rounds)
    return bool(leads)


def confirm_at_known_boundaries(
    state: SearchState, pairs: list[Pair], tried: set[tuple[Cell, Cell, int]]
) -> bool:
    """A release that changed one thing likely changed the rest, which saves bisecting them."""
    if not state.steps:
        return False
    guess, layout, before = _guess_spread(state, pairs), state.columns, len(tried)
    # Where even the steady figure is jittery, most such leads would be false.
    quiet = np.resize(state.evidence.noise().sd[layout.steady], len(guess)) < _LEAST_GUESSED_SPREAD
    for metric in ("first", "cold"):
        for pair in (pair for pair in pairs if pair.neighbours):
            far = pair.columns & layout.of_metric[metric] & quiet
            far &= _is_far(pair, guess, _FAR_SPREADS_AT_A_BOUNDARY)
            steps = state.steps_on(pair.line, pair.low, pair.high) if far.any() else ()
            sharp = (s for s in steps if s.metric and not s.line.between(s.before, s.after))
            if step := next(sharp, None):
                ends, new = (step.before, step.after), layout.none()
                for column in each(far):
                    new[column] = (*ends, column) not in tried
                    tried.add((*ends, column))
                plain = new & _is_far(pair, guess, _FAR_SPREADS)
                if (leads := plain | _seen_again(state, pair, new & ~plain)).any():
                    confirm(state, step.line, *ends, leads, pair.comparison.mean)
        if len(tried) > before:
            return True  # a change in a first call may account for that in a cold one
    return False


def _seen_again(state: SearchState, pair: Pair, columns: Mask) -> Mask:
    """One more round is much cheaper than a confirmation that fails."""
    if not columns.any():
        return columns
    first_block = state.evidence.blocks
    state.sample([pair.low, pair.high], columns)
    fresh = state.evidence.compare_fresh(pair.low, pair.high, first_block)
    again: Mask = columns & (fresh.mean * np.sign(pair.comparison.mean) > fresh.threshold)
    return again


def suspects_in(state: SearchState, pairs: list[Pair]) -> Iterator[Need]:
    errors = _SUSPICION
    if state.has_regression():
        errors, pairs = _SUSPICION_ONCE_FOUND, [pair for pair in pairs if pair.neighbours]
    taken_once = state.evidence.noise().degrees < 1
    guess = _guess_spread(state, pairs)
    unaccounted = {line: _unaccounted(state, line) for line in state.lines}
    for pair in pairs:
        comparison = pair.comparison
        by_guess = comparison.size - comparison.threshold > errors * guess
        suspect = np.where(taken_once, by_guess, comparison.suspect(errors))
        if pair.neighbours:
            young = state.columns.startup & (comparison.count < _ROUNDS_TO_SEE_A_TWIN)
            suspect |= young & _is_far(pair, guess, _FAR_SPREADS)
        thin = comparison.count < _ROUNDS_TO_SEE_A_TWIN
        reach = comparison.size + comparison.estimate.error
        flat = (comparison.count > 0) & (reach < comparison.threshold / 2)
        suspect |= unaccounted[pair.line] & thin & ~comparison.same & ~flat
        yield (pair.low, pair.high), pair.columns & suspect


def _is_far(pair: Pair, guess: Floats, spreads: float) -> Mask:
    """Far out beside its own noise, and beside how the other cases moved in the same processes."""
    comparison, estimate = pair.comparison, pair.comparison.estimate
    sizes = np.where(comparison.count > 0, np.abs(estimate.centre), np.nan)
    observed = np.where(estimate.degrees >= 2, estimate.usual_error * np.sqrt(comparison.count), 0)
    far: Mask = sizes - comparison.threshold > spreads * np.maximum(guess, observed)
    if far.any():
        # Figures so short that their threshold is an absolute one say little about the rest.
        long = np.where(comparison.threshold < 1.01 * np.log1p(OTHER_THRESHOLD), sizes, np.nan)
        by_case = long.reshape(len(METRICS), -1).T
        enough = (by_case == by_case).sum(axis=0) >= _CASES_TO_COMPARE
        usual = np.repeat(np.where(enough, column_medians(by_case), 0), len(by_case))
        far &= sizes - comparison.threshold > spreads * _SPREADS_A_MEDIAN * usual
    return far


def _unaccounted(state: SearchState, line: Line) -> Mask:
    """Columns that change on other lines only, or whose steps do not add up to the whole change."""
    changes, found = defaultdict(list), state.columns.none()
    for step in state.steps:
        if step.metric:
            found[column := state.columns.index[step.case, step.metric]] = True
            if step.line is line:
                changes[column].append(step.change)
    for column, steps in changes.items():
        cells = [cell for cell in line.cells if members(state, cell)[column]]
        whole = state.compare(cells[0], cells[-1]).estimate.centre[column] if cells else 0
        found[column] = abs(whole - sum(steps)) > _TWIN_SHARE * min(map(abs, steps))
    return found


def _guess_spread(state: SearchState, pairs: list[Pair]) -> Floats:
    """For a figure taken once: its case's steady spread, or how far neighbours usually lie."""
    sd = state.evidence.noise().sd
    guess = np.maximum(np.resize(sd[state.columns.steady], len(sd)), _LEAST_GUESSED_SPREAD)
    seen = [
        (p.comparison.size, p.columns & (p.comparison.count > 0)) for p in pairs if p.neighbours
    ]
    sizes = np.array([np.where(mask, size, np.nan) for size, mask in seen]).reshape(-1, len(sd))
    enough = (sizes == sizes).sum(axis=0) >= 3  # so that one true step is not the median
    return np.where(enough, np.maximum(guess, column_medians(sizes)), guess)
