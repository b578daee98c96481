"""One device, on which rounds are taken with nothing else running."""

import fcntl
import hashlib
import os
import random
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelbisect.measure.coverage import Coverage
from wheelbisect.measure.figures import make_samples
from wheelbisect.measure.gpu_monitor import GpuLostError, GpuMonitor, Seen, watch_activity
from wheelbisect.measure.job_files import watch_uses
from wheelbisect.measure.servers import serve
from wheelbisect.measure.specs import RoundSpec, SampleSpec, cases_of
from wheelbisect.measure.sweeps import SideBySide, gather, share_out, sweep
from wheelbisect.measure.turns import take_slices, take_turns
from wheelbisect.measure.workers.fork_server import ForkServerPool
from wheelbisect.measure.workers.recordings import Trace
from wheelbisect.measure.workers.runner import SampleRunner
from wheelbisect.model import FAILURES, Case, CaseResult, Disturbance, OutOfTimeError, Sample, Uses
from wheelbisect.progress import Progress
from wheelbisect.system.gpu import Gpu
from wheelbisect.system.host import available_memory
from wheelbisect.worker.orphans import descendants

_MOST_TRIES = 4
_MOST_TOGETHER = 16
_IN_TURN_SECONDS = 0.6
_MEMORY_SHARE = 0.5  # of the host's, for a round

_FOLDER = Path("/tmp")  # TMPDIR differs between users and jobs
_POLL_SECONDS = 0.05
_UNCALLED = ("hold", "list_cases")  # tasks that are one step after the set-up


class Device:
    """Runs processes on one GPU, or on the CPU."""

    def __init__(
        self,
        gpu: Gpu | None,
        progress: Progress,
        check_budget: Callable[[], None] = lambda: None,
        devices: int = 1,
    ) -> None:
        self._gpu = gpu
        self._progress = progress
        self._check_budget = check_budget
        self._servers = ForkServerPool(gpu, progress, self._check, devices)
        self._monitor = GpuMonitor(gpu, progress) if gpu else None
        self._devices = devices
        self._stopped = False
        self._runners: list[SampleRunner] = []
        self._random = random.Random()  # a caller may have seeded the global one
        uuid = gpu.visible[0] if gpu else None
        self.key = hashlib.sha256(f"{socket.gethostname()} {uuid}".encode()).hexdigest()[:12]

    def take(self, round: RoundSpec) -> list[Sample]:
        """Takes a round. A disturbed one is taken again once the GPU is quiet, and says so."""
        if not round.alone:
            round = replace(
                round, specs=share_out(round.specs, min(round.fits, self._servers.width))
            )
        with self._lease(round.specs[0]):
            if not self._monitor:
                return self._take(round, Seen())
            avoided: set[Disturbance] = set()
            for tries in range(1, _MOST_TRIES + 1):
                trouble, remains = self._monitor.wait_for_quiet(self._check)
                if trouble and not remains:
                    avoided.add(trouble)
                at_once = 1 if round.alone else len(round.specs)
                with self._monitor.during(at_once, self._own_processes) as seen:
                    samples = self._take(round, seen)
                found = seen.troubles
                can_retry = not remains and tries < _MOST_TRIES
                if "lost" in found or (found and can_retry):
                    avoided |= found
                    continue
                endured = set(found)
                if trouble and remains:
                    endured.add(trouble)
                for sample in samples:
                    sample.avoided = sorted(avoided)
                    sample.endured = sorted(endured)
                return samples
        raise GpuLostError

    def trace(self, specs: Sequence[SampleSpec], serial: bool) -> list[Trace]:
        """Traces each spec. Steady calls take turns; if that fails, each process runs alone."""
        tracing = specs[0].tracing
        in_turns = tracing and "steady" in tracing.parts and not serial
        with self._lease(specs[0]):
            self._servers.prepare(specs[:2], independent=False, alone=not in_turns)
            if self._monitor:
                self._monitor.wait_for_quiet(self._check)
            traces = []
            if in_turns:
                traces = [runner.traced() for runner in self._run(specs, Seen())]
            if not traces or any(trace.failure for trace in traces):
                traces = [self._run([spec], Seen())[0].traced() for spec in specs]
            self._servers.tidy()
        return traces

    def coverage(self, spec: SampleSpec) -> Coverage:
        with self._lease(spec):
            (runner,) = self._run([spec], Seen())
        return runner.coverage

    def list_cases(self, spec: SampleSpec) -> tuple[CaseResult, dict[str, bool]]:
        """Lists a suite's cases. Returns how that went, and whether each case is timed."""
        with self._lease(spec):
            (runner,) = self._run([spec], Seen())
        (log,) = runner.logs.values()
        return log.result, {name: bool(is_timed) for name, is_timed in log.first.items()}

    def busy_shares(self, spec: SampleSpec) -> dict[str, float]:
        """The share of each case's time in which a kernel runs, unless it is plainly high."""
        assert self._gpu
        with self._lease(spec), watch_activity(self._gpu) as activity:
            (runner,) = self._run([spec], Seen())
        shares = {}
        for case, log in runner.logs.items():
            if "end" not in log.first:
                continue
            share = activity.busy_share(log.first["start"], log.first["end"])
            if share is not None:
                shares[case] = round(share, 3)
        return shares

    def stop(self) -> None:
        """Ends all of its processes. Any thread may call it."""
        self._stopped = True
        self._servers.stop()

    def close(self) -> None:
        self._servers.close()
        if self._monitor:
            self._monitor.close()

    def _take(self, round: RoundSpec, seen: Seen) -> list[Sample]:
        started = time.monotonic()
        specs = round.specs
        memory = available_memory()
        self._servers.prepare(specs, round.independent, round.alone)
        with watch_uses(round.watched) as file_uses:
            if round.alone:
                shuffled = self._random.sample(specs, len(specs))
                taken = {spec.built: self._run([spec], seen) for spec in shuffled}
                runners = [taken[spec.built][0] for spec in specs]
            else:
                runners = gather(self._run(specs, seen))
        self._servers.tidy()
        samples = make_samples(runners, bool(self._gpu))
        if any(map(_failed_for_being_watched, runners)):
            unwatched = tuple(replace(spec, watched=frozenset()) for spec in specs)
            samples = self._take(replace(round, specs=unwatched), seen)
            samples[0].uses = Uses(is_unknown=True)
            return samples
        samples[0].file_uses = file_uses
        footprint = max(1, *(runner.footprint for runner in runners))
        fits = min(memory * _MEMORY_SHARE / self._devices / footprint, seen.room, _MOST_TOGETHER)
        for sample in samples:
            sample.seconds = (time.monotonic() - started) / len(samples)
            sample.fits = max(int(fits), 1)
        return samples

    def _run(self, specs: Sequence[SampleSpec], seen: Seen) -> list[SampleRunner]:
        """Runs processes that are alive together, and go through the cases in step."""
        runners = [SampleRunner(spec, self._servers, bool(self._gpu)) for spec in specs]
        self._runners = runners
        # Compiling takes minutes, for which no process should wait until another is done.
        compiles = any(case.calls for case in cases_of(specs))
        pool = ThreadPoolExecutor(len(runners) if compiles else self._servers.width)

        def each(work: Callable[[SampleRunner], None], among: Sequence[SampleRunner]) -> None:
            list(pool.map(work, self._random.sample(among, len(among))))

        try:
            # A sample's processes share its JIT caches, so all start before any fills them.
            early = [r for r in runners if r.spec.times_import or r.spec.share[1] > 1]
            each(lambda runner: runner.open(None), early)
            # Commands come last, and before them calls files, which change torch's settings.
            for case in sorted(cases_of(specs), key=lambda c: (bool(c.command), bool(c.calls))):
                if case.workload.server:
                    each(SampleRunner.close, runners)
                    serve(_going(runners, case), case, self._random)
                elif case.command:
                    each(SampleRunner.close, runners)
                    self._run_whole(_going(runners, case), case, each)
                elif case.calls:
                    sweep(_going(runners, case), case, each, seen, self._random, self._progress)
                else:
                    self._run_calls(runners, case, each, seen)
            for runner in runners:
                runner.release()
            each(SampleRunner.close, runners)
        except BaseException as error:
            if not isinstance(error, OutOfTimeError):
                self.stop()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            for runner in runners:
                runner.interrupt()
            for runner in runners:
                runner.abandon()
        self._check_stopped()  # it was ended from outside, and did not crash
        return runners

    def _run_calls(
        self, runners: Sequence[SampleRunner], case: Case, each: SideBySide, seen: Seen
    ) -> None:
        """Runs a case that is a function: its set-up, its first call, and its turns."""
        each(partial(_begin, case=case, is_alone=len(runners) == 1), _going(runners, case))
        if case.runs_once:
            for runner in _going(runners, case):
                runner.end_test(case)
            return
        self._first_calls(_going(runners, case), case, each)
        timed = [runner for runner in _going(runners, case) if runner.spec.takes_turns]
        take_turns(timed, case, self._random)
        seen.look()
        each(partial(SampleRunner.end, case=case), _going(runners, case))

    def _first_calls(self, runners: Sequence[SampleRunner], case: Case, each: SideBySide) -> None:
        """Makes the first calls. Short ones go in turn: side by side, they scatter by half."""
        runners = [runner for runner in runners if runner.spec.task not in _UNCALLED]
        untraced = [runner for runner in runners if not runner.spec.tracing]
        seconds = sum(runner.spec.pace(case).first_seconds for runner in untraced)
        if seconds > _IN_TURN_SECONDS:
            each(partial(SampleRunner.first_call, case=case), runners)
        else:
            for runner in self._random.sample(runners, len(runners)):
                runner.first_call(case)

    def _run_whole(self, runners: Sequence[SampleRunner], case: Case, each: SideBySide) -> None:
        """Runs a case that is a whole process.

        What gives no time, as a cell's first run does, runs on all cores at once. The rest is
        timed in slices if all allow it, or else one by one.
        """

        def run(runner: SampleRunner) -> None:
            runner.open(case)
            runner.end_whole(case, runner.time(case, runner.whole_step(case, None)))

        timed = [r for r in runners if case.name in r.spec.primed and r.spec.task != "memory"]
        untimed = [runner for runner in runners if runner not in timed or len(timed) == 1]
        if (
            len(untimed) > 1
            and not self._gpu
            and all(r.spec.pace(case).may_overlap for r in untimed)
        ):
            for runner in untimed:
                runner.logs[case.name].overlapped = True
            each(run, untimed)
            runners = [runner for runner in runners if runner not in untimed]
        elif len(timed) > 1:
            for runner in untimed:
                run(runner)
            runners = timed
        if len(runners) > 1 and all(runner.spec.pace(case).sliceable for runner in runners):
            for runner in runners:
                runner.open(case)
            take_slices(runners, case, self._random)
        else:
            for runner in self._random.sample(runners, len(runners)):
                run(runner)

    def _own_processes(self) -> int:
        count = 0
        for runner in self._runners:
            process = runner.process  # read once, since another thread may clear it
            if process and process.pid:
                count += 1 + len(descendants(process.pid))
        return count

    def _lease(self, spec: SampleSpec) -> AbstractContextManager[None]:
        visible = self._gpu.visible if self._gpu else ()
        used = visible if spec.built.settings.spans_gpus else visible[:1]
        return lease(used, self._progress, self._check)

    def _check(self) -> None:
        self._check_stopped()
        self._check_budget()

    def _check_stopped(self) -> None:
        if self._stopped:
            raise KeyboardInterrupt


def _failed_for_being_watched(runner: SampleRunner) -> bool:
    return runner.was_hindered and any(
        log.result.status in FAILURES for log in runner.logs.values()
    )


def _going(runners: Sequence[SampleRunner], case: Case) -> list[SampleRunner]:
    """The runners that have the case, and in which it has neither failed nor been cut off."""
    return [r for r in runners if case.name in r.logs and r.logs[case.name].is_going]


def _begin(runner: SampleRunner, case: Case, is_alone: bool) -> None:
    log = runner.logs[case.name]
    task = runner.spec.task
    runner.open(case)
    runner.set_up(case, is_alone)
    if log.is_going and task in _UNCALLED:
        log.first = runner.ask(case, {"do": task}) or {}


@contextmanager
def lease(uuids: Sequence[str], progress: Progress, check: Callable[[], None]) -> Iterator[None]:
    """Holds these GPUs against every other run, whoever started it. `check` may end the wait."""
    with ExitStack() as held:
        for uuid in sorted(uuids):
            # Whoever holds the queue goes next, so that two runs take turns.
            with _locked(f"{uuid}.queue", progress, check):
                held.enter_context(_locked(f"{uuid}.lock", progress, check))
        yield


@contextmanager
def _locked(name: str, progress: Progress, check: Callable[[], None]) -> Iterator[None]:
    path = _FOLDER / f"wheelbisect-{name.replace('/', '-')}"
    with suppress(FileExistsError):  # /tmp refuses O_CREAT on another user's file
        path.touch(exist_ok=False)
        path.chmod(0o644)
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        while not _try_lock(descriptor):
            progress.status("waiting for another wheelbisect run on this GPU")
            check()
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
