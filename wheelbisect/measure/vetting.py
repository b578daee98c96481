"""Keeps from the search the samples that would mislead it, and says what experiment is needed.

They come from a crash that is the fault of a release's dependencies, a job that ends before its
work or lacks its input, and a file or a port through which samples see each other.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wheelbisect import phrases
from wheelbisect.config.cases import check_count
from wheelbisect.measure.coverage import Coverage
from wheelbisect.measure.dependency_trials import DependencyTrials
from wheelbisect.measure.experiment import Experiment, VoidSamplesError, require_packages
from wheelbisect.measure.history import note_sources, portable_name
from wheelbisect.measure.job_files import JobFiles
from wheelbisect.measure.journal import Run
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.measure.standard_input import Input, Pipe
from wheelbisect.model import CaseResult, Cell, Precautions, Round, Sample, label
from wheelbisect.packages.plan import Plan
from wheelbisect.progress import Progress


class VettingSampler:
    """It outlives its experiments, so that nothing that proved hopeless is tried again."""

    def __init__(
        self,
        open_sampler: Callable[[Experiment], ProcessSampler],
        files: JobFiles,
        pipe: Pipe,
        run: Run,
        progress: Progress,
    ) -> None:
        self._open, self._files, self._pipe = open_sampler, files, pipe
        self._run, self._progress = run, progress
        self._dependencies = DependencyTrials(self._passing, progress)
        self._has_passed = False
        self._coverage: dict[tuple[Cell, str], Coverage] = {}
        self._say_what_is_hidden()

    def begin(self, experiment: Experiment) -> None:
        self.experiment, self.sampler = experiment, self._open(experiment)
        self.width = self.sampler.width
        self._needed: Counter[str] = Counter()  # files and addresses, by how many watched samples
        self._rewatched: set[Cell] = set()

    @property
    def precautions(self) -> Precautions:
        return Precautions(
            self._hidden_names(), _names(self._files.shared), self.experiment.why_serial
        )

    def take(self, rounds: Sequence[Round]) -> list[list[Sample]]:
        taken, plan = self._take(self.sampler, rounds), self.experiment.plan
        results = (result for each in taken for sample in each for result in sample.cases.values())
        self._has_passed |= any(result.status == "ok" for result in results)
        for round, samples in zip(rounds, taken, strict=True):
            for sample in samples:
                self._void_idle_cases(sample)
                if round.alone:  # a crash beside other processes will be tried alone
                    plan = self._dependencies.better_plan(plan, sample, self._has_passed)
            self._watch_again(round, samples)
        plan = self._with_figures(plan)
        if plan is not self.experiment.plan:
            raise VoidSamplesError(replace(self.experiment, plan=plan))
        return taken

    def vet(self, fast: Cell, slow: Cell, case: str) -> None:
        """A job that printed its figure has done its work."""
        experiment = self.experiment
        if (
            not self.sampler.is_whole(case)
            or experiment.plan.config.figures
            or self._is_served(case)
        ):
            return
        if case in experiment.full_runs:
            return
        self._progress.status("seeing whether both sides do the same work")
        quick = self._covered(fast, case)
        why = quick.left_out(self._covered(slow, case)) if quick.seconds else ""
        if why:
            self._progress.say(f"{case} does not do its work with {label(fast)}: {why}.")
            full_runs = {**experiment.full_runs, case: self._covered(slow, case)}
            raise VoidSamplesError(replace(experiment, full_runs=full_runs))

    def _is_served(self, case: str) -> bool:
        return any(c.name == case and c.workload.server for c in self.experiment.plan.config.cases)

    def _with_figures(self, plan: Plan) -> Plan:
        """Only a run of a command shows which figures it reports."""
        config = plan.config
        new = self.sampler.reported.new_cases(config.options.skip)
        if not new:
            return plan
        check_count([*config.cases, *new])
        self._progress.say(f"Figures: {phrases.listing((case.name for case in new), 8)}")
        return plan.with_config(replace(config, cases=(*config.cases, *new)))

    def swaps(self, before: Cell, after: Cell) -> Mapping[str, Sequence[str]]:
        return self.sampler.swaps(before, after)

    def mismatch(self, reference: Sequence[str], value: str) -> CaseResult | None:
        return self.sampler.mismatch(reference, value)

    def _take(self, sampler: ProcessSampler, rounds: Sequence[Round]) -> list[list[Sample]]:
        taken = sampler.take(rounds, self._files.watched)
        samples = [sample for each in taken for sample in each]
        self._require_input(samples)
        results = (result for sample in samples for result in sample.cases.values())
        require_packages(self.experiment.plan.config, results)
        has_leaked = self._files.notice(samples)
        loaded = {Path(file) for each in samples if each.uses for file in each.uses.sources}
        note_sources(self._run, self.experiment.plan.config, loaded - {*self._files.created})
        if has_leaked:
            self._say_what_is_hidden()
            raise VoidSamplesError(replace(self.experiment, hidden=frozenset(self._files.hidden)))
        self._keep_apart(samples)
        return taken

    def _require_input(self, samples: Sequence[Sample]) -> None:
        given = self.experiment.input
        if given.is_in_pipe and any(sample.read_input for sample in samples):
            self._progress.say("The job reads its standard input. Waiting for all of it.")
            self._pipe.drain()
            raise VoidSamplesError(replace(self.experiment, input=Input(self._pipe.file)))
        if given.file == self._pipe.file and self._pipe.drain(patience=0):
            self._progress.say("More came on standard input, so the samples are taken again.")
            raise VoidSamplesError(self.experiment)

    def _keep_apart(self, samples: Sequence[Sample]) -> None:
        """A name that two samples need is a fixed one, which samples would share in a round."""
        watched = [sample.uses for sample in samples if sample.uses]
        if not watched or not self._runs_side_by_side():
            return
        for uses in watched:
            self._needed.update(set(uses.needs))
        fixed = [Path(name) for name, count in self._needed.items() if count > 1]
        if fixed:
            why = f"each needs {phrases.listing(_names(fixed))} to itself"
        elif any(uses.is_unknown for uses in watched):
            why = "the job could not be watched for shared files and ports"
        else:
            return
        self._progress.say(f"The processes run one at a time, since {why}.")
        raise VoidSamplesError(replace(self.experiment, why_serial=why))

    def _runs_side_by_side(self) -> bool:
        config = self.experiment.plan.config
        is_serial = config.options.serial or self.experiment.why_serial
        return not is_serial and any(case.is_timed for case in config.cases)

    def _watch_again(self, round: Round, samples: Sequence[Sample]) -> None:
        """A name that only one release needs may be a fixed one too, which a second run shows.

        Every cell's first run of a command is watched, so that needs none.
        """
        for sample in samples:
            if not (sample.uses and sample.uses.needs) or sample.cell in self._rewatched:
                continue
            functions = [
                c.name for c in self.experiment.plan.config.cases if c.is_timed and not c.command
            ]
            cases = [case for case in round.cases[sample.cell] if case in functions]
            if cases and self._runs_side_by_side():
                self._rewatched.add(sample.cell)
                again = Round(
                    {sample.cell: cases}, "check", alone=True, independent=True, brief=True
                )
                self._take(self.sampler, [again])

    def _hidden_names(self) -> list[str]:
        hidden = self._files.hidden
        return _names(file for file in hidden if file.parent not in hidden)

    def _say_what_is_hidden(self) -> None:
        names = phrases.listing(self._hidden_names())
        if names:
            self._progress.say(f"The job creates {names}, so each environment gets its own.")

    def _covered(self, cell: Cell, case: str) -> Coverage:
        if (cell, case) not in self._coverage:
            self._coverage[cell, case] = self.sampler.coverage(cell, case)
        return self._coverage[cell, case]

    def _void_idle_cases(self, sample: Sample) -> None:
        for case, full_run in self.experiment.full_runs.items():
            if case in sample.cases and sample.cases[case].status == "ok":
                why = self._covered(sample.cell, case).left_out(full_run)
                if why:
                    sample.cases[case] = CaseResult("unsupported", detail=why)

    def _passing(self, plan: Plan, cell: Cell, cases: Sequence[str]) -> list[str]:
        round = Round({cell: cases}, "check", alone=True, independent=True)
        ((sample,),) = self._take(self._open(replace(self.experiment, plan=plan)), [round])
        return [c for c in cases if c in sample.cases and sample.cases[c].status == "ok"]


def _names(files: Iterable[Path]) -> list[str]:
    return sorted(map(portable_name, files))
