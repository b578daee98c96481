"""All that a run's samples depend on. Where samples turn out void, a new one takes its place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelbisect import nvidia
from wheelbisect.config.settings import Config
from wheelbisect.measure.coverage import Coverage
from wheelbisect.measure.standard_input import Input
from wheelbisect.model import CaseResult, Question
from wheelbisect.packages.plan import Plan


@dataclass(frozen=True)
class Experiment:
    plan: Plan  # the axes, the cases, and how a cell is built
    bisect: bool
    input: Input = field(default_factory=Input)
    hidden: frozenset[Path] = frozenset()  # files of the job's making: each environment has its own
    why_serial: str = ""
    # For each case that is known to end early at times, the lines that a full run goes through.
    full_runs: Mapping[str, Coverage] = field(default_factory=dict)

    @property
    def question(self) -> Question:
        plan, config = self.plan, self.plan.config
        timed = [case for case in config.cases if case.is_timed]
        functions = [case for case in timed if not (case.command or case.calls)]
        unchosen = config.ranges.keys() - config.baselines
        return Question(
            axes=plan.axes,
            cases=[case.name for case in config.cases],
            find=config.options.find,
            baselines=plan.baselines,
            assumed=frozenset(each for each in plan.axes if nvidia.axis_key(each) in unchosen),
            bisect=self.bisect,
            serial=config.options.serial or bool(self.why_serial),
            may_share=any(not case.workload.is_built_in for case in functions),
            times_import=any(not case.workload.suite for case in functions),
            commands=frozenset(case.name for case in config.cases if case.command),
            prints_figure=bool(config.figures),
            reported_by={case.name: case.reported_by for case in timed if case.reported_by},
            served=frozenset(case.name for case in timed if case.workload.server),
            calls={case.name: case.calls for case in config.cases if case.calls},
            job_calls=frozenset(c.name for c in timed if c.calls and not c.workload.is_built_in),
            untimed=frozenset(case.name for case in config.cases if not case.is_timed),
        )


class MissingPackagesError(Exception):
    """The job tried to import these packages of its lock, and must be planned again with them."""

    def __init__(self, packages: Iterable[str]) -> None:
        self.packages = sorted(packages)


def require_packages(config: Config, results: Iterable[CaseResult]) -> None:
    """A test that skips itself for want of a package would hide that package's fault."""
    packages = config.contents.optional_packages({m for each in results for m in each.missing})
    packages -= {canonicalize_name(item.name) for item in config.requirements}
    if packages:
        raise MissingPackagesError(packages)


class VoidSamplesError(Exception):
    """The samples so far would mislead the search, which must start over on this experiment."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
