"""Keeps from the search what would mislead it, and starts it over once that is put right.

Such things are a crash that is the fault of a release's dependencies, a job that ends before its
work or lacks its input, and a file or a port through which samples see each other. A search that
starts over is handed the rounds that still hold from the journal.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from wheelbisect import phrases
from wheelbisect.measure.coverage import Coverage
from wheelbisect.measure.history import note_sources, portable_name
from wheelbisect.measure.job_files import JobFiles
from wheelbisect.measure.journal import Run
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.measure.standard_input import Input, Pipe
from wheelbisect.model import CaseResult, Cell, Round, Sample, StartOverError, label
from wheelbisect.packages.plan import Plan
from wheelbisect.progress import Progress

Open = Callable[[Plan, Collection[Path], Input], ProcessSampler]  # is also given the hidden files


class VettingSampler:
    def __init__(
        self, plan: Plan, open_sampler: Open, run: Run, progress: Progress, given: Input, pipe: Pipe
    ) -> None:
        self.input, self._pipe = given, pipe
        self._needed: Counter[str] = Counter()  # by how many watched samples
        self.why_serial = ""
        self.plan, self._open, self._run, self._progress = plan, open_sampler, run, progress
        config = plan.config
        job = [(each.name, each.command) for each in config.workloads]
        self._files = JobFiles(config.folders, config.cache_dir, job)
        self.sampler = open_sampler(plan, self._files.hidden, given)
        self.width = self.sampler.width
        self._needs: dict[Cell, list[str]] = {}  # the cases that other dependencies have mended
        self._hopeless: set[object] = set()
        self._has_passed = False
        self._rewatched: set[Cell] = set()
        self._coverage: dict[tuple[Cell, str], Coverage] = {}
        self._working: dict[str, Coverage] = {}  # of each case that is known to end early at times
        self._say_what_is_hidden()

    @property
    def hidden_files(self) -> list[str]:
        hidden = self._files.hidden
        return _names(file for file in hidden if file.parent not in hidden)

    @property
    def shared_files(self) -> list[str]:
        return _names(self._files.shared)

    def take(self, rounds: Sequence[Round]) -> list[list[Sample]]:
        taken, plan = self._take(self.sampler, rounds), self.plan
        self._has_passed |= any(
            r.status == "ok" for t in taken for s in t for r in s.cases.values()
        )
        for round, samples in zip(rounds, taken, strict=True):
            for sample in samples:
                self._void_idle_cases(sample)
                if round.alone:  # a crash in company will be tried alone
                    self._try_other_dependencies(sample)
            self._watch_again(round, samples)
        if self.plan is not plan:
            raise StartOverError
        return taken

    def start_over(self) -> None:
        self._run.reload()
        self._needed.clear()  # the journal hands those samples out again
        self._rewatched.clear()
        self.sampler = self._open(self.plan, self._files.hidden, self.input)

    def vet(self, fast: Cell, slow: Cell, case: str) -> None:
        """A job that printed its own figure has done its work."""
        if not self.sampler.is_whole(case) or self.plan.config.figure_rule or case in self._working:
            return
        self._progress.status("seeing whether both sides do the same work")
        quick = self._covered(fast, case)
        if quick.seconds and (why := quick.left_out(usual := self._covered(slow, case))):
            self._progress.say(f"{case} does not do its work with {label(fast)}: {why}.")
            self._working[case] = usual
            raise StartOverError

    def swaps(self, before: Cell, after: Cell) -> Mapping[str, Sequence[str]]:
        return self.plan.swaps(before, after)

    def mismatch(self, reference: Sequence[str], value: str) -> str:
        return self.sampler.values.mismatch(reference, value)

    def _take(self, sampler: ProcessSampler, rounds: Sequence[Round]) -> list[list[Sample]]:
        taken = sampler.take(rounds, self._files.watched)
        samples = [sample for each in taken for sample in each]
        self._require_input(samples)
        has_leaked = self._files.notice(samples)
        loaded = {Path(file) for each in samples if each.uses for file in each.uses.sources}
        note_sources(self._run, self.plan.config, loaded - {*self._files.created})
        if has_leaked:
            self._say_what_is_hidden()
            raise StartOverError
        self._keep_apart(samples)
        return taken

    def _require_input(self, samples: Sequence[Sample]) -> None:
        if any(sample.read_input for sample in samples) and self.input.is_in_pipe:
            self._progress.say("The job reads its standard input. Waiting for all of it.")
            self._pipe.drain()
            self.input = Input(self._pipe.file)
            raise StartOverError
        if self.input.file == self._pipe.file and self._pipe.drain(patience=0):
            self._progress.say("More came on standard input, so the samples are taken again.")
            raise StartOverError

    def _keep_apart(self, samples: Sequence[Sample]) -> None:
        """A name that two samples need is a fixed one, which samples would share in a round."""
        watched = [sample.uses for sample in samples if sample.uses]
        for uses in watched:
            self._needed.update(set(uses.needs))
        fixed = [Path(name) for name, count in self._needed.items() if count > 1]
        if self.why_serial:
            for sample in samples:
                sample.fits = 1
        elif self.plan.config.options.serial or not any(c.is_timed for c in self.plan.config.cases):
            return
        elif fixed or any(uses.is_unknown for uses in watched):
            self.why_serial = "the job could not be watched for shared files and ports"
            if fixed:
                self.why_serial = f"each needs {phrases.listing(_names(fixed))} to itself"
            self._progress.say(f"The processes run one at a time, since {self.why_serial}.")
            raise StartOverError

    def _watch_again(self, round: Round, samples: Sequence[Sample]) -> None:
        """A name that only one release needs may be a fixed one too, which a second run shows.

        Every cell's first run of a command is watched, so that needs none.
        """
        config = self.plan.config
        timed = [case.name for case in config.cases if case.is_timed and not case.command]
        for sample in samples:
            cases = [case for case in round.cases[sample.cell] if case in timed]
            is_due = (
                cases and sample.uses and sample.uses.needs and sample.cell not in self._rewatched
            )
            if is_due and not (self.why_serial or config.options.serial):
                self._rewatched.add(sample.cell)
                again = Round({sample.cell: cases}, "check", alone=True, independent=True)
                self._take(self.sampler, [again])

    def _say_what_is_hidden(self) -> None:
        if names := phrases.listing(self.hidden_files):
            self._progress.say(f"The job creates {names}, so each environment gets its own.")

    def _covered(self, cell: Cell, case: str) -> Coverage:
        if (cell, case) not in self._coverage:
            self._coverage[cell, case] = self.sampler.coverage(cell, case)
        return self._coverage[cell, case]

    def _void_idle_cases(self, sample: Sample) -> None:
        for case, usual in self._working.items():
            is_ok = case in sample.cases and sample.cases[case].status == "ok"
            if is_ok and (why := self._covered(sample.cell, case).left_out(usual)):
                sample.cases[case] = CaseResult("unsupported", detail=why)

    def _try_other_dependencies(self, sample: Sample) -> None:
        """One set for the whole range if there is one, and else a set of this cell's own."""
        cell, plan = sample.cell, self.plan
        # One case stands for all that end in the same words, which may be a whole suite.
        cases = {each.detail: c for c, each in sample.cases.items() if each.status == "crashed"}
        crashes = {case: sample.cases[case] for case in cases.values()}
        # A job that has run nowhere, and always ends alike, is itself broken.
        endings = tuple(each.detail for each in crashes.values())
        if not crashes or cell in plan.own or (not self._has_passed and endings in self._hopeless):
            return
        output = "\n".join(line for r in crashes.values() for line in (r.detail, *r.last_lines))
        for dependencies in plan.alternatives(cell, output):
            if {key := (dependencies, endings), (dependencies, cell)} & self._hopeless:
                continue
            if not (own := plan.with_own(cell, dependencies)).differs(plan, cell):
                self._hopeless.add((dependencies, cell))
                continue
            self._progress.say(f"Trying {label(cell)} with {dependencies}, since it crashes")
            if passed := self._passing(own, cell, list(crashes)):
                break
            self._hopeless.add(key)
        else:
            self._hopeless.add(endings)
            return
        if self._passing(plan, cell, passed):  # it crashes only at times
            self._hopeless.add(key)
            return
        is_new, self._needs[cell] = cell not in self._needs, passed
        wholes = own.spread(cell) if is_new else ()
        self.plan = next(filter(self._runs_all, wholes), own)

    def _runs_all(self, plan: Plan) -> bool:
        needs = self._needs.items()
        return all(c in plan.own or self._passing(plan, c, cases) == cases for c, cases in needs)

    def _passing(self, plan: Plan, cell: Cell, cases: list[str]) -> list[str]:
        round = Round({cell: cases}, "check", alone=True, independent=True)
        ((sample,),) = self._take(self._open(plan, self._files.hidden, self.input), [round])
        return [
            case for case in cases if case in sample.cases and sample.cases[case].status == "ok"
        ]


def _names(files: Iterable[Path]) -> list[str]:
    return sorted(map(portable_name, files))
