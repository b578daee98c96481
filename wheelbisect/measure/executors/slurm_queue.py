"""Runs functions as Slurm jobs, and again if a job is lost.

submitit submits them. They are followed with squeue, since sacct needs an accounting database.
"""

import getpass
import io
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from wheelbisect.config.placement import Slurm
from wheelbisect.errors import CannotRunError
from wheelbisect.measure.executors.slurm_node import Refusal, run_on_node
from wheelbisect.progress import Progress
from wheelbisect.redact import redact

Answer = TypeVar("Answer")

_ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
_USERS_DEFAULTS = ("account", "partition", "qos", "reservation", "constraint")
_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")  # how to reach it
_MOST_FAILURES = 4
_PREEMPTION = 0.2  # of a failure, since some queues do little else
_POLL_SECONDS = 0.1
_LONGEST_PAUSE = 30.0  # between questions to the controller
_DISK_LAG_SECONDS = 60.0  # a shared disk may show a new file this late
_CANCEL_SECONDS = 60.0
_RESUME = "Then add --resume to the command: what is finished is kept."


@dataclass
class _Task(Generic[Answer]):
    work: Callable[[bool], Answer]  # is told whether an earlier job may have begun it
    job: Any = None
    failures: float = 0
    problem: CannotRunError | None = None
    ended_at: float | None = None


class Queue:
    """Submits jobs under one name, follows them, and collects their answers."""

    def __init__(self, slurm: Slurm, folder: Path, name: str, progress: Progress) -> None:
        self._slurm = slurm
        self._folder = folder
        self._progress = progress
        self._name = name
        self._selection: tuple[str, ...] = f"--name={name}", f"--user={getpass.getuser()}"
        if "clusters" in slurm.sbatch:
            self._selection += (f"--clusters={slurm.sbatch['clusters']}",)
        self._submitit = _import_submitit()
        self._unfit: list[str] = []
        if set(str(folder)) & set("%'\"\\\n"):
            raise CannotRunError(
                f"Slurm cannot write its logs to {folder}",
                "Give a --cache-dir whose path holds no %, quote or backslash.",
            )

    def run(
        self, works: Sequence[Callable[[bool], Answer]], check: Callable[[], None] = lambda: None
    ) -> Generator[tuple[int, Answer]]:
        """Yields each answer as it comes, with its work's position. `check` may end the wait."""
        tasks = dict(enumerate(map(_Task, works)))
        started = next_question = time.monotonic()
        try:
            while tasks:
                for task in list(tasks.values())[: self._slurm.jobs]:
                    task.job = task.job or self._submit(task)
                files = _listed(self._folder)
                for number, task in list(tasks.items()):
                    is_done = task.job and task.job.paths.result_pickle.name in files
                    answer = self._collect(task) if is_done else None
                    if answer:
                        del tasks[number]
                        yield number, answer[0]
                if not tasks:
                    break
                now = time.monotonic()
                if now >= next_question:
                    self._notice_lost_jobs([task for task in tasks.values() if task.job])
                    next_question = now + min(1 + (now - started) / 10, _LONGEST_PAUSE)
                check()
                time.sleep(_POLL_SECONDS)
        finally:
            if tasks:
                self.cancel()

    def cancel(self) -> None:
        """Cancels the jobs by name, which also reaches one whose number was never learnt."""
        _ask("scancel", *self._selection)
        deadline = time.monotonic() + _CANCEL_SECONDS
        while time.monotonic() < deadline and self._has_live_jobs():
            self._progress.status("waiting for Slurm to end the jobs")
            time.sleep(5 * _POLL_SECONDS)

    def _has_live_jobs(self) -> bool:
        states = self._states() or {}
        return any(state not in _ENDED for state, _ in states.values())

    def _submit(self, task: _Task[Answer]) -> Any:
        sbatch = {**self._slurm.sbatch, "no-requeue": True}
        if self._unfit:
            sbatch["exclude"] = ",".join([*self._unfit, str(sbatch.get("exclude", ""))]).strip(",")
        executor = self._submitit.SlurmExecutor(self._folder)
        executor.update_parameters(
            job_name=self._name,
            additional_parameters=sbatch,
            wckey=None,
            use_srun=False,
            stderr_to_stdout=True,
        )
        defaults = [f"SBATCH_{name.upper()}" for name in _USERS_DEFAULTS if name not in sbatch]
        kept = {name: os.environ[name] for name in (*_CLUSTER, *defaults) if name in os.environ}
        try:
            # This may itself run in an allocation, whose variables would pass to the job.
            with self._submitit.helpers.clean_env(), redirect_stderr(io.StringIO()):
                os.environ.update(kept)
                return executor.submit(run_on_node, task.work, bool(task.failures))
        except self._submitit.core.utils.FailedJobError as error:
            raise task.problem or CannotRunError(
                f"Slurm refused the job: {' '.join(str(error).split())}",
                "Check the --slurm options against sinfo.",
            ) from None

    def _collect(self, task: _Task[Answer]) -> tuple[Answer] | None:
        """A finished job's answer, in a tuple since it may be None itself. None if it failed."""
        try:
            answer = task.job.result()
        except self._submitit.core.utils.FailedJobError:
            self._give_up_on_job(task, "failed", self._log_tip(task))
            return None
        if isinstance(answer, Refusal):
            if answer.node:
                self._unfit.append(answer.node)
            self._give_up_on_job(task, f"could not work: {answer.cause}", answer.tip)
            return None
        self._remove_files(task.job, "*")
        return (answer,)

    def _notice_lost_jobs(self, tasks: Sequence[_Task[Answer]]) -> None:
        states = self._states()
        if states is None:
            self._progress.status("waiting for Slurm to answer")
            return
        waiting = [why for state, why in states.values() if state == "PENDING"]
        reason = f", {len(waiting)} of them in the queue ({waiting[0]})" if waiting else ""
        self._progress.status(f"waiting for Slurm jobs: {len(tasks)}{reason}")
        files = _listed(self._folder)  # after the states, so that a job that just ended shows
        for task in tasks:
            state = states.get(task.job.job_id, ("",))[0]
            if state not in ("", *_ENDED) or task.job.paths.result_pickle.name in files:
                task.ended_at = None
                continue
            task.ended_at = task.ended_at or time.monotonic()
            if state in ("", "COMPLETED") and time.monotonic() < task.ended_at + _DISK_LAG_SECONDS:
                continue
            if not state:  # Slurm may have forgotten it, or it may live on out of sight
                _ask("scancel", *self._selection, task.job.job_id)
            how = f"ended as {state}" if state else "is not listed by squeue, and left no answer"
            tip = "Raise --slurm-time." if state == "TIMEOUT" else self._log_tip(task)
            self._give_up_on_job(task, how, tip, _PREEMPTION if state == "PREEMPTED" else 1)

    def _give_up_on_job(self, task: _Task[Answer], how: str, tip: str, weight: float = 1) -> None:
        said = redact(f"Slurm job {task.job.job_id} {how}")
        self._remove_files(task.job, "*.pkl")
        task.job = task.ended_at = None
        task.failures += weight
        task.problem = CannotRunError(said, f"{tip}\n{_RESUME}")
        if task.failures >= _MOST_FAILURES:
            raise task.problem
        self._progress.say(f"{said}. It runs again.")

    def _log_tip(self, task: _Task[Answer]) -> str:
        log = task.job.paths.stdout
        if log.name not in _listed(self._folder):
            return "It left no log. The --cache-dir and wheelbisect must be on a shared disk."
        lines = log.read_text(errors="replace").splitlines()[-5:]
        return "\n".join(["Its log ends:", *(f"  {line[:200]}" for line in lines)])

    def _remove_files(self, job: Any, pattern: str) -> None:
        for file in self._folder.glob(f"{job.job_id}_{pattern}"):
            file.unlink(missing_ok=True)
        for link in self._folder.glob(".submission_file_*"):
            if not link.exists():
                link.unlink(missing_ok=True)

    def _states(self) -> dict[str, tuple[str, str]] | None:
        """Each job's state and the reason for it, or None if squeue fails."""
        # --all shows hidden partitions too.
        options = ("--noheader", "--all", "--states=all", "--format=%i|%T|%r")
        done = _ask("squeue", *options, *self._selection)
        if done.returncode:
            return None
        rows = (line.strip().split("|", 2) for line in done.stdout.splitlines() if "|" in line)
        return {job: (state, why) for job, state, why in rows}


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    """Runs a Slurm command without the user's own filters, which could hide our jobs."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(command, capture_output=True, text=True, env=variables)


def _listed(folder: Path) -> set[str]:
    """The names of a folder's files. Listing it makes NFS forget that a file was absent."""
    return {file.name for file in folder.iterdir()}


def _import_submitit() -> Any:
    for program in ("sbatch", "srun", "squeue", "scancel"):
        if not shutil.which(program):
            raise CannotRunError(
                f"--executor slurm needs {program}, which is not on the path",
                "Run it on the cluster's login node.",
            )
    try:
        import submitit
    except ImportError:
        raise CannotRunError(
            "--executor slurm needs submitit", "In the clone, run: pip install '.[slurm]'"
        ) from None
    return submitit
