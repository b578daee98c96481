"""Tries switches, and the newest release, on the bad side with the user's real job."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from wheelbisect import phrases
from wheelbisect.explanation import Change
from wheelbisect.explanation.trials import Outcome, Trial
from wheelbisect.model import IMPORT, Case, CaseResult, Cell, Metric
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
    chooses_backend: bool = False


def switches_for(
    names: Sequence[str], installed: Collection[str], device: str, is_forced: bool = False
) -> Iterator[Workaround]:
    """Those that bear on any of these calls. None has been tried yet.

    `is_forced` says that the call names its own back ends.
    """
    listed = tomllib.loads(Path(__file__).with_name("switches.toml").read_text())["switch"]
    for each in msgspec.convert(listed, list[_Switch]):
        name = next((name for name in names if re.search(each.calls, name, re.IGNORECASE)), None)
        fits = each.device in ("", device) and each.needs in ("", *installed)
        if name and fits and not (is_forced and each.chooses_backend):
            setting = each.setting.format(call=name.removesuffix(" backward"))
            is_variable = _VARIABLE.fullmatch(setting)
            yield Workaround(setting, "variable" if is_variable else "python", each.source)


def with_switch(cell: Cell, workaround: Workaround, folder: Path) -> Cell:
    """The file that it names, if any, is written to the folder."""
    match = _VARIABLE.fullmatch(workaround.setting)
    if not match:
        return (*cell, (f"${switch.VARIABLE}", workaround.setting))
    name, value = match.groups()
    if workaround.file:
        (folder / value).write_text(workaround.file)
        value = str(folder / value)
    if name.endswith("_FLAGS"):  # beside the user's own
        value = f"{os.environ.get(name, '')} {value}".strip()
    return (*cell, (f"${name}", value))


def _settle(workaround: Workaround, summary: str, detail: str = "") -> None:
    """With no summary, it cures. Only the detail may name a case or quote the job."""
    workaround.settled, workaround.cures = True, not summary
    workaround.summary, workaround.detail = summary, detail or summary


def _leave_open(workaround: Workaround, why: str) -> None:
    workaround.settled, workaround.summary, workaround.detail = False, why, why


def _quoted(failure: CaseResult) -> str:
    return anonymise(redact_job_text(f"{failure.status}: {failure.detail}"))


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
        self._fewest_rounds = trial.policy.fewest_rounds
        for each in candidates.values():
            _leave_open(each, "the budget ran out first")

    def run(self) -> bool:
        """False if the change itself no longer shows, so that nothing can be said to cure it."""
        self._progress.say(f"Trying {phrases.counted(len(self._candidates), 'workaround')}")
        metric = self._change.metric
        hopeful = self._time(metric) if metric else self._check()
        if hopeful is None:
            for each in self._candidates.values():
                _leave_open(each, "the change itself did not show again")
            return False
        self._check_for_harm(hopeful)
        return True

    def _check(self) -> list[Cell] | None:
        trial, bad = self._trial, self._change.bad
        trial.check(dict.fromkeys([bad, *self._candidates], (self._case,)))
        if not trial.failure(bad, self._case) or trial.failure(trial.good, self._case):
            return None
        cells = list(self._candidates)
        for _ in range(self._fewest_rounds - 1):
            cells = [cell for cell in cells if not self._has_failed(cell)]
            if cells:
                trial.check(dict.fromkeys(cells, (self._case,)))
        return [cell for cell in cells if not self._has_failed(cell)]

    def _time(self, metric: Metric) -> list[Cell] | None:
        trial, bad, case = self._trial, self._change.bad, self._change.case
        cells, hopeful = [bad, *self._candidates], []
        while cells:
            trial.measure(dict.fromkeys(cells, (case,)), metric)
            for cell in list(cells):
                outcome = trial.outcome(cell, case, metric)
                if cell != bad:
                    cures = self._judge(cell, outcome)
                    if cures:
                        hopeful.append(cell)
                    if cures is not None:
                        cells.remove(cell)
                elif outcome.is_worse or (outcome.rounds and outcome.mean > self._half(outcome)):
                    cells.remove(bad)
                elif not outcome.is_open or self._is_gone(outcome):
                    return None
        return hopeful

    def _half(self, outcome: Outcome) -> float:
        return max(outcome.threshold, abs(self._change.size) / 2)

    def _is_gone(self, outcome: Outcome) -> bool:
        return outcome.rounds >= self._fewest_rounds and not outcome.looks_worse

    def _judge(self, cell: Cell, outcome: Outcome) -> bool | None:
        """Whether it cures the change. None while more rounds may tell."""
        workaround = self._candidates[cell]
        if self._has_failed(cell):
            workaround.ratio = workaround.interval = None
            return False
        workaround.ratio, workaround.interval = outcome.ratio, outcome.interval
        # It looks like the good side, and is known to take back at least half of the change.
        is_near = outcome.mean < outcome.threshold
        is_known = outcome.mean + outcome.margin < self._half(outcome)
        if outcome.rounds >= self._fewest_rounds and is_near and is_known:
            return True
        if outcome.is_worse:
            stays = outcome.mean > self._half(outcome)
            _settle(workaround, "the change stays" if stays else "it takes back only a part of it")
        elif outcome.is_open:
            return None
        else:
            _leave_open(workaround, "the machine is too noisy to tell")
        return False

    def _has_failed(self, cell: Cell) -> bool:
        failure = self._trial.failure(cell, self._case)
        if failure:
            _settle(
                self._candidates[cell], "the job fails or gives another result", _quoted(failure)
            )
        return bool(failure)

    def _check_for_harm(self, cells: Sequence[Cell]) -> None:
        """Settles those that cure the change, by what they do to the run's other cases."""
        trial, bad = self._trial, self._change.bad
        is_known = self._change.metric == "steady" and self._change.case != IMPORT
        timed = [
            c.name for c in self._cases if c.is_timed and not (is_known and c.name == self._case)
        ]
        untimed = [c.name for c in self._cases if not c.is_timed and c.name != self._case]
        if cells and (timed or untimed):
            self._progress.say("Checking that what cures it harms no case")
        if cells and untimed:
            trial.check(dict.fromkeys((bad, *cells), untimed))
        slower = self._slower_cases(cells, timed)
        for cell in cells:
            workaround = self._candidates[cell]
            _settle(workaround, "")
            if cell in slower:
                case, outcome = slower[cell]
                harm = f"{case} takes {phrases.number(outcome.ratio or 0)}x as long"
                _settle(workaround, "it cures this, but harms a case", f"it cures this, but {harm}")
                if not outcome.is_worse:
                    _leave_open(workaround, "it cures this, but may slow another case")
            for case in (*timed, *untimed):
                failure = trial.failure(cell, case)
                if failure and not trial.failure(bad, case):
                    harm = f"it cures this, but {case} ends as {_quoted(failure)}"
                    _settle(workaround, "it cures this, but harms a case", harm)

    def _slower_cases(
        self, cells: Sequence[Cell], cases: list[str]
    ) -> dict[Cell, tuple[str, Outcome]]:
        """For each cell, one case that is slower, or that looks so and cannot be settled."""
        slower: dict[Cell, tuple[str, Outcome]] = {}
        wanted = dict.fromkeys(cells, cases)
        while any(wanted.values()):
            wanted = {cell: own for cell, own in wanted.items() if own}
            union = list(dict.fromkeys(case for own in wanted.values() for case in own))
            self._trial.measure({self._change.bad: union, **wanted}, "steady")
            for cell, own in wanted.items():
                unsure = []
                for case in own:
                    outcome = self._excess(cell, case)
                    is_over = outcome.mean > outcome.threshold
                    if is_over and (outcome.is_worse or not outcome.is_open):
                        slower.setdefault(cell, (case, outcome))
                    elif outcome.is_open and (is_over or outcome.rounds < 2):
                        unsure.append(case)
                wanted[cell] = [] if cell in slower else unsure
        return slower

    def _excess(self, cell: Cell, case: str) -> Outcome:
        """Over the good side or the bad, whichever is the slower."""
        own, bad = (self._trial.outcome(c, case, "steady") for c in (cell, self._change.bad))
        mean = own.mean - max(bad.mean, 0)
        return replace(own, mean=mean, is_worse=own.is_worse and mean > own.margin)
