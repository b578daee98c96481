"""Tries switches, and the newest release, on the bad side with the user's real job."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from wheelbisect import phrases
from wheelbisect.explanation import Change
from wheelbisect.explanation.trials import FEWEST_ROUNDS, Outcome, Trial
from wheelbisect.model import IMPORT, Case, Cell, Metric
from wheelbisect.progress import Progress
from wheelbisect.redact import anonymise, redact_job_text
from wheelbisect.result import Workaround
from wheelbisect.worker import switch

_VARIABLE = re.compile(r"([A-Z_][A-Z\d_]*)=(.*)")


class _Switch(msgspec.Struct, forbid_unknown_fields=True):
    setting: str
    calls: str
    source: str
    needs: str = ""
    device: str = ""


def switches_for(
    names: Sequence[str], installed: Collection[str], device: str
) -> Iterator[Workaround]:
    """Those that bear on any of these calls. None has been tried yet."""
    listed = tomllib.loads(Path(__file__).with_name("switches.toml").read_text())["switch"]
    for each in msgspec.convert(listed, list[_Switch]):
        name = next((name for name in names if re.search(each.calls, name, re.IGNORECASE)), None)
        if name and each.device in ("", device) and each.needs in ("", *installed):
            setting = each.setting.format(call=name.removesuffix(" backward"))
            is_variable = _VARIABLE.fullmatch(setting)
            yield Workaround(setting, "variable" if is_variable else "python", each.source)


def with_switch(cell: Cell, workaround: Workaround) -> Cell:
    if not (match := _VARIABLE.fullmatch(workaround.setting)):
        return (*cell, (f"${switch.VARIABLE}", workaround.setting))
    name, value = match.groups()
    if name.endswith("_FLAGS"):  # beside the user's own
        value = f"{os.environ.get(name, '')} {value}".strip()
    return (*cell, (f"${name}", value))


def _note(workaround: Workaround, summary: str, detail: str = "") -> None:
    """Only the detail may name a case or quote the job."""
    workaround.summary, workaround.detail = summary, detail or summary


def _masked(failure: str) -> str:
    return anonymise(redact_job_text(failure))


class WorkaroundSearch:
    """Fills in each `Workaround` as it goes, so that a spent budget loses nothing."""

    def __init__(
        self,
        change: Change,
        cases: Sequence[Case],
        trial: Trial,
        candidates: Mapping[Cell, Workaround],
        progress: Progress,
    ) -> None:
        self._change, self._cases, self._trial = change, cases, trial
        self._candidates, self._progress = candidates, progress
        self._case = cases[0].name if change.case == IMPORT else change.case
        for each in candidates.values():
            _note(each, "the budget ran out before it was settled")

    def run(self) -> bool:
        """False if the change itself no longer shows, so that nothing can be said to cure it."""
        self._progress.say(f"Trying {phrases.counted(len(self._candidates), 'workaround')}")
        metric = self._change.metric
        hopeful = self._time(metric) if metric else self._check()
        if hopeful is None:
            for each in self._candidates.values():
                _note(each, "the change itself did not show again")
            return False
        for cell, harm in self._harms(hopeful).items():
            self._candidates[cell].cures = not harm
            _note(self._candidates[cell], "it cures this, but harms a case" if harm else "", harm)
        return True

    def _check(self) -> list[Cell] | None:
        trial, bad = self._trial, self._change.bad
        cells = [bad, *self._candidates]
        trial.check(dict.fromkeys(cells, (self._case,)))
        if not trial.failure(bad, self._case) or trial.failure(trial.good, self._case):
            return None
        for _ in range(FEWEST_ROUNDS - 1):
            if cells := [cell for cell in self._candidates if not self._has_failed(cell)]:
                trial.check(dict.fromkeys(cells, (self._case,)))
        return [cell for cell in cells if not self._has_failed(cell)]

    def _time(self, metric: Metric) -> list[Cell] | None:
        trial, bad, case = self._trial, self._change.bad, self._change.case
        cells, hopeful = [bad, *self._candidates], []
        while cells:
            trial.measure(dict.fromkeys(cells, (case,)), metric)
            outcomes = {cell: trial.outcome(cell, case, metric) for cell in cells}
            if own := outcomes.pop(bad, None):
                is_seen = own.rounds and own.mean > max(own.threshold, abs(self._change.size) / 2)
                if is_seen or own.is_worse:
                    cells.remove(bad)
                elif not own.is_open or (own.rounds >= FEWEST_ROUNDS and not own.looks_worse):
                    return None
            for cell, outcome in outcomes.items():
                workaround = self._candidates[cell]
                workaround.ratio, workaround.interval = outcome.ratio, outcome.interval
                if self._has_failed(cell):
                    workaround.ratio = workaround.interval = None
                elif self._is_cured(outcome):
                    hopeful.append(cell)
                elif why := self._why_not(outcome):
                    _note(workaround, why)
                else:
                    continue
                cells.remove(cell)
        return hopeful

    def _is_cured(self, outcome: Outcome) -> bool:
        """It looks like the good side, and is known to take back at least half of the change."""
        most = max(outcome.threshold, abs(self._change.size) / 2)
        is_near = outcome.mean < outcome.threshold and outcome.mean + outcome.margin < most
        return outcome.rounds >= FEWEST_ROUNDS and is_near

    def _why_not(self, outcome: Outcome) -> str:
        size, excess = abs(self._change.size), outcome.mean - outcome.threshold
        if (
            outcome.rounds >= 2
            and excess > 0
            and outcome.mean > size / 2
            and excess > outcome.guess
        ):
            return "the change stays"
        if outcome.rounds >= FEWEST_ROUNDS and excess > 2 * outcome.guess:
            return "it takes back only a part of the change"
        return "" if outcome.is_open else "the machine is too noisy to tell"

    def _has_failed(self, cell: Cell) -> bool:
        if failure := self._trial.failure(cell, self._case):
            _note(self._candidates[cell], "the job fails or gives another result", _masked(failure))
        return bool(failure)

    def _harms(self, cells: Sequence[Cell]) -> dict[Cell, str]:
        """What each does to the run's cases that the bad side alone does not."""
        trial, bad = self._trial, self._change.bad
        harms = dict.fromkeys(cells, "")
        is_known = self._change.metric == "steady" and self._change.case != IMPORT
        timed = [
            c.name for c in self._cases if c.is_timed and (c.name, is_known) != (self._case, True)
        ]
        untimed = [c.name for c in self._cases if not c.is_timed and c.name != self._case]
        if not cells or not (timed or untimed):
            return harms
        self._progress.say("Checking that what cures it harms no case")
        if untimed:
            trial.check(dict.fromkeys((bad, *cells), untimed))
        wanted = dict.fromkeys(cells, timed)
        while wanted := {cell: cases for cell, cases in wanted.items() if cases}:
            union = list(dict.fromkeys(case for cases in wanted.values() for case in cases))
            trial.measure({bad: union, **wanted}, "steady")
            for cell, cases in wanted.items():
                slower = {case: self._excess(cell, case) for case in cases}
                # One that looks slower and can no longer be settled counts against it too.
                over = {case: each for case, each in slower.items() if each.mean > each.threshold}
                for case in [c for c, each in over.items() if each.is_worse or not each.is_open][
                    :1
                ]:
                    ratio = phrases.number(over[case].ratio or 0)
                    harms[cell] = f"it cures this, but {case} takes {ratio}x as long"
                unsure = (c for c, each in slower.items() if c in over or each.rounds < 2)
                wanted[cell] = [c for c in unsure if slower[c].is_open and not harms[cell]]
        for cell in cells:
            for case in (*timed, *untimed):
                if (failure := trial.failure(cell, case)) and not trial.failure(bad, case):
                    harms[cell] = f"it cures this, but {case} ends as {_masked(failure)}"
        return harms

    def _excess(self, cell: Cell, case: str) -> Outcome:
        """Over the good side or the bad, whichever is the slower."""
        own, bad = (self._trial.outcome(c, case, "steady") for c in (cell, self._change.bad))
        mean = own.mean - max(bad.mean, 0)
        return Outcome(mean, own.margin, own.guess, own.threshold, own.rounds, own.is_open)
