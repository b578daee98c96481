"""From what a command reports to the figures of its cases.

A figure is a case to the search, but no process of its own: one run of its command gives them all.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from wheelbisect.config import harness
from wheelbisect.config.figures import PRINTED, SKIP_PREFIX, Figures, figure_cases
from wheelbisect.config.metric import Reading
from wheelbisect.errors import BadInputError
from wheelbisect.measure.workers.process import LONGEST_COMPARED, Printed
from wheelbisect.model import Case, CaseResult, Reported, Round, Sample
from wheelbisect.phrases import listing


class FigureFile:
    """The JSON of one run of a command. It is made just before that run."""

    def __init__(self, figures: Figures, view: Path | None) -> None:
        self._is_printed, self._text = figures.json_file == PRINTED, ""
        self.path = None
        if figures.json_file and not self._is_printed:
            self.path = (view or Path.cwd()) / Path(figures.json_file).expanduser()
        self._before, self._stamp = self._read()

    def take(self) -> str:
        """What the run wrote. A file that it made goes: a harness may refuse to replace it."""
        content, stamp = self._read()
        if self.path and stamp and not self._stamp:
            self.path.unlink()
        if stamp == self._stamp:
            content = b""
        elif len(content) > len(self._before):  # it may have appended
            content = content.removeprefix(self._before)
        self._text = content.decode(errors="replace")
        return self._text

    def leave_out(self, printed: Printed, written: dict[str, tuple[Path, int]]) -> None:
        """Of the JSON, only what says whether the work was done right stays, to be compared."""
        for name, (path, _) in list(written.items()):
            if self.path and path == self.path.resolve():
                del written[name]
        text = printed.stdout.decode(errors="replace")
        found = list(harness.find_documents(text if self._is_printed else self._text))
        documents = [document for document, *_ in found]
        if self._is_printed:
            for _, start, end in reversed(found):
                text = text[:start] + text[end:]
        if documents:
            printed.stdout[:] = "\n".join([text, *harness.outcome_lines(documents)]).encode()

    def _read(self) -> tuple[bytes, int]:
        if self.path:
            with suppress(OSError), self.path.open("rb") as file:
                return file.read(4 * LONGEST_COMPARED), self.path.stat().st_mtime_ns
        return b"", 0


def add_readings(
    result: CaseResult, runs: Sequence[Mapping[str, Reading]], figures: Figures, is_timed: bool
) -> None:
    """Of several runs of a client, the first only warmed its server."""
    for name, last in runs[-1].items():
        own = result.reported.setdefault(name, CaseResult("ok", calls=1)) if name else result
        own.unit, own.matched = last.unit, last.line
        readings = [run[name] for run in runs[1:] or runs if name in run]
        costs = [figures.convert(each.cost, each.unit, last.unit) for each in readings]
        if is_timed:
            own.figures["steady"] = geometric_mean(filter(None, costs))


class ReportedFigures:
    """Gives each figure's case its result, in the unit in which it was first reported."""

    def __init__(self, figures: Figures | None, cases: Sequence[Case]) -> None:
        self._figures, self._cases = figures, cases
        self._commands = {case.name: case.reported_by for case in cases if case.reported_by}
        self._first: dict[str, dict[str, CaseResult]] = {}  # by command and figure
        self.known: dict[str, Reported] = {}  # by case

    def with_commands(self, round: Round) -> Round:
        """The round with each figure replaced by its command."""
        cases = {}
        for cell, own in round.cases.items():
            cases[cell] = list(dict.fromkeys(self._commands.get(case, case) for case in own))
        return replace(round, cases=cases)

    def spread(self, sample: Sample) -> None:
        for command, result in list(sample.cases.items()):
            if result.reported:
                self._first.setdefault(command, result.reported)
            elif result.matched:
                self._first.setdefault(command, {"": result})
                sample.cases[command] = self._converted(command, command, "", result)
            for case in (case for case in self._cases if case.reported_by == command):
                own = result.reported.get(case.function)
                if result.status != "ok":
                    own = CaseResult("skipped", detail=f"{command} did not pass")
                elif own:
                    self._first[command].setdefault(case.function, own)
                    own = self._converted(case.name, command, case.function, own)
                sample.cases[case.name] = own or CaseResult("unsupported", detail="not reported")

    @property
    def unclear(self) -> list[str]:
        names = [(command, name) for command, own in self._first.items() for name in own]
        return [name for command, name in names if self._is_rate(command, name) is None]

    def new_cases(self, skips: Sequence[str]) -> list[Case]:
        """For the figures of each command that has none yet."""
        texts = [s.strip().removeprefix(SKIP_PREFIX) for s in skips if SKIP_PREFIX in s]
        names = {}
        for command, own in self._first.items():
            if "" in own or command in self._commands.values():
                continue
            clear = [name for name in own if self._is_rate(command, name) is not None]
            names[command] = [name for name in clear if not any(text in name for text in texts)]
            if not clear:
                cause = f"nothing says whether more is better for {listing(own)}"
                raise BadInputError(cause, "Give --higher-is-better or --lower-is-better.")
            if not names[command]:
                raise BadInputError("--skip leaves no figure", f"The job has {listing(clear, 8)}.")
        return figure_cases(self._cases, names)

    def _is_rate(self, command: str, name: str) -> bool | None:
        assert self._figures
        first = self._first[command][name]
        return self._figures.is_rate(name, first.unit, first.matched)

    def _converted(self, case: str, command: str, name: str, result: CaseResult) -> CaseResult:
        assert self._figures
        first, is_rate = self._first[command][name], bool(self._is_rate(command, name))
        self.known[case] = Reported(name, command, first.unit, is_rate)
        cost = self._figures.convert(result.figures.get("steady", 1), result.unit, first.unit)
        if cost is None:
            detail = f"it printed {result.matched!r}, in another unit than {first.matched!r}"
            return CaseResult("unsupported", detail=detail)
        if "steady" in result.figures:
            result.figures["steady"] = self._figures.as_loss(cost, is_rate)
        return result
