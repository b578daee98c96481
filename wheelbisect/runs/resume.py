"""Finds the run that `--resume` goes on with, or says why it cannot."""

import hashlib
from pathlib import Path

from filelock import Timeout

from wheelbisect.errors import BadInputError, CannotRunError
from wheelbisect.plan.plan import Plan
from wheelbisect.runs.history import list_runs
from wheelbisect.runs.journal import RESULT, Header, Run, read_header
from wheelbisect.search.model import Question

_AFRESH = "Leave out --resume to start afresh."


def make_header(plan: Plan, question: Question) -> Header:
    """A new budget, executor or output file still resumes the same run."""
    settings, gpu = plan.settings, plan.gpu
    asked = question.bisect, question.axes, question.baselines, question.threshold
    rules = (
        *(settings.timeout, settings.installer, list(map(str, settings.requirements))),
        *(settings.figure_rule, settings.compares, settings.tolerance, settings.base),
    )
    exact = [(case.name, case.workload.digest, case.arguments) for case in settings.cases]
    named = [(each.name, each.command) for each in settings.workloads]
    arguments = sorted(
        {pair for case in settings.cases for pair in case.arguments.items()}, key=str
    )
    return Header(
        format=1,
        command_key=_digest((*asked, exact, *rules, gpu and (gpu.name, gpu.driver))),
        lineage=_digest((*asked, named, arguments, *rules, bool(gpu))),
        gpu=gpu.model if gpu else "",
        workloads={each.name: each.digest for each in settings.workloads},
    )


def resume(cache_dir: Path, header: Header) -> Run | None:
    """None if this command has no run here, or its latest is finished."""
    headers = {run: old for run in reversed(list_runs(cache_dir)) if (old := read_header(run))}
    same = next(
        (run for run, old in headers.items() if old.command_key == header.command_key), None
    )
    if same and not (same / RESULT).exists():
        try:
            return Run(same)
        except Timeout:
            raise CannotRunError(f"the run {same.name} is still going", _AFRESH) from None
    kin = next((run for run, old in headers.items() if old.lineage == header.lineage), None)
    if kin and not (kin / RESULT).exists():
        _refuse_if_changed(headers[kin], header)
    return None


def _refuse_if_changed(old: Header, new: Header) -> None:
    if old.gpu != new.gpu:
        raise CannotRunError(
            f"cannot resume: the samples so far are from {old.gpu}, and this is {new.gpu}", _AFRESH
        )
    if edited := [name for name, digest in new.workloads.items() if old.workloads[name] != digest]:
        raise BadInputError(
            f"cannot resume: the workload {', '.join(edited)} was edited since the samples so far",
            f"Undo the edit. Or else: {_AFRESH.lower()}",
        )


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
