"""Takes a round's processes through a calls file.

They check their calls side by side, since compiling is what takes the time. Then they take turns
at having the GPU alone. A call that ends its process costs only that call.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import msgspec

from wheelbisect.calls import Call, Convolution
from wheelbisect.calls.source import checked_names, source_of, upstream_of
from wheelbisect.measure.gpu_monitor import Seen
from wheelbisect.measure.specs import SampleSpec
from wheelbisect.measure.workers.outcomes import is_out_of_memory
from wheelbisect.measure.workers.process import WorkerProcess
from wheelbisect.measure.workers.runner import SampleRunner, Values
from wheelbisect.model import CallResult, Case, CaseResult
from wheelbisect.progress import Progress
from wheelbisect.redact import redact_job_text

SideBySide = Callable[[Callable[[SampleRunner], None], Sequence[SampleRunner]], None]

_CALLS_A_TURN = 32  # few enough that the card's clocks stay as they are from turn to turn
_HANG_SECONDS = 60  # a call takes milliseconds, and a second or two to compile
_LEAST_PRODUCTS_A_SECOND = 1e10  # of the reference, on a card that is slow in float64
_MOST_CPU_PRODUCTS = 2**28
# On a CPU, the built-in sweep only shows that the path works.
_TINY_PRODUCTS, _TINY_SIZE = 2**22, 2**15
_MOST_SHARED_SIZE = 2**27  # elements, past which a call's reference takes several GiB
_MOST_DEATHS = 10  # if a file begins with so many, it is the environment that is broken
# By how much a row may be off: 32 times the dtype's epsilon. Sums in float32 lose more than that.
_BOUNDS = {"bf16": 2**-2, "fp16": 2**-5, "fp32": 2**-9, "fp64": 2**-30}
# The reference takes the same rounded operands. int8's sums are exact, and FP8's have 16 bits.
_BOUNDS |= {"fp8": _BOUNDS["bf16"], "int8": _BOUNDS["fp64"]}
_LONGEST_DETAIL = 300
_RAN = ("ok", "wrong-result")


def sweep(
    runners: Sequence[SampleRunner],
    case: Case,
    each: SideBySide,
    seen: Seen,
    shuffler: random.Random,
    progress: Progress,
) -> None:
    replays = {runner: _Replay(runner, case) for runner in runners}

    def check(runner: SampleRunner) -> None:
        for line, call in replays[runner].calls.items():
            if not _needs_the_card(call):
                replays[runner].check(line)
            if len(replays[runner].results) % _CALLS_A_TURN == 0:
                done = sum(len(replay.results) for replay in replays.values())
                total = sum(len(replay.calls) for replay in replays.values())
                progress.status(f"{case.name}: {done / total:.0%} of the calls are checked")

    each(check, runners)
    seen.look()
    each(lambda runner: replays[runner].release(), runners)
    for replay in replays.values():
        replay.check_alone()
    timed = [runner for runner in runners if runner.spec.task == "time"]
    each(lambda runner: replays[runner].prepare(), timed)
    lines = sorted({line for runner in timed for line in replays[runner].results})
    for start in range(0, len(lines), _CALLS_A_TURN):
        progress.status(f"{case.name}: {start / len(lines):.0%} of the calls are timed")
        for runner in shuffler.sample(timed, len(timed)):
            replays[runner].time(lines[start : start + _CALLS_A_TURN])
    each(lambda runner: replays[runner].end(), runners)


def bound_of(call: Call) -> float:
    """TF32 has the precision of float16."""
    return _BOUNDS["fp16" if call.tf32 else call.dtype]


def order_for(call: Call, on_gpu: bool) -> dict[str, object]:
    """What a worker needs to make the call."""
    return {
        "line": msgspec.to_builtins(call),
        "source": source_of(call, on_gpu),
        "upstream": upstream_of(call),
        "names": checked_names(call),
    }


def _suits_a_cpu(case: Case, call: Call) -> bool:
    if case.workload.is_built_in:
        return call.products <= _TINY_PRODUCTS and call.size <= _TINY_SIZE
    return call.products <= _MOST_CPU_PRODUCTS


def _needs_the_card(call: Call) -> bool:
    """Beside other processes, `cudnn.benchmark` would choose its kernel by their noise."""
    return call.size > _MOST_SHARED_SIZE or (isinstance(call, Convolution) and call.benchmark)


def share_out(specs: Sequence[SampleSpec], processes: int) -> tuple[SampleSpec, ...]:
    """Gives the samples with the most calls further processes, to build plans on idle cores."""
    counts = [_count_calls(spec) for spec in specs]
    parts = [1] * len(specs)
    while sum(parts) < processes:
        # Equal samples are cut alike, or not at all: only the slowest of them counts.
        most = max(count / part for count, part in zip(counts, parts, strict=True))
        busiest = [at for at, count in enumerate(counts) if count / parts[at] == most]
        if most <= _CALLS_A_TURN or sum(parts) + len(busiest) > processes:
            break
        for at in busiest:
            parts[at] += 1
    own, further = [], []
    for spec, count in zip(specs, parts, strict=True):
        own.append(replace(spec, share=(0, count)))
        only_calls = replace(
            spec, cases=tuple(c for c in spec.cases if c.calls), times_import=False
        )
        further += [replace(only_calls, share=(part, count)) for part in range(1, count)]
    return (*own, *further)


def gather(runners: Sequence[SampleRunner]) -> list[SampleRunner]:
    """One for each sample, which has taken in what its further processes did."""
    own = {runner.spec.built: runner for runner in runners if not runner.spec.share[0]}
    for runner in runners:
        if runner.spec.share[0]:
            own[runner.spec.built].take_in(runner)
    return list(own.values())


class _Replay:
    """One sample's way through its calls, in as many processes as that takes."""

    def __init__(self, runner: SampleRunner, case: Case) -> None:
        self._runner, self._case, self._log = runner, case, runner.logs[case.name]
        self.calls = _chosen(runner, case)
        self.results: dict[int, CallResult] = {}
        self._process: WorkerProcess | None = None
        self._is_cold = False  # its JIT caches were empty, the one state in which first calls count
        self._planned: set[int] = set()  # the calls that the process which is alive has made
        self._deaths = 0  # since the last call that left its process alive

    def check(self, line: int) -> None:
        call, settings = self.calls[line], self._runner.spec.built.settings
        if not self._runner.on_gpu and not _suits_a_cpu(self._case, call):
            self.results[line] = CallResult("skipped", detail="too large for the CPU")
            return
        # The reference's own use of cuBLAS must not pass for the call's.
        compares = settings.compares and self._runner.spec.task not in ("trace", "plans")
        bound = (settings.tolerance or bound_of(call)) if compares else None
        follows_a_death = self._deaths > 0  # and so pays for the start of a process
        for result in self._ask("check", [line], bound=bound):
            result.first = result.first if self._is_cold and not follows_a_death else 0
            self.results[line] = result

    def check_alone(self) -> None:
        """The calls that were left out, or lacked memory, beside those of the other processes."""
        for line in self.calls:
            if line not in self.results or self.results[line].status == "out-of-memory":
                self.check(line)
                self.release()

    def prepare(self) -> None:
        """A new process must build its plans again, which need not hold up the others' turns."""
        ran = [line for line, result in self.results.items() if result.status in _RAN]
        for line in ran:
            if line not in self._planned:
                self._ask("check", [line], bound=None)
        if ran and self._open():
            self._rest(traces=True)

    def time(self, lines: Sequence[int]) -> None:
        waiting = [n for n in lines if n in self.results and self.results[n].status in _RAN]
        while waiting and self._log.is_going:
            for timed in self._ask("time", waiting):
                line = waiting.pop(0)
                result = self.results[line]
                if timed.status == "ok":
                    result.seconds, result.kernels = timed.seconds, timed.kernels
                else:
                    self.results[line] = timed

    def release(self) -> None:
        if self._process and self._process is self._runner.process:
            self._rest(traces=False)

    def end(self) -> None:
        self.release()
        if not self._log.is_going or self._runner.spec.task == "trace":
            return
        for line, result in self.results.items():
            if result.status == "out-of-memory":
                self.results[line] = CallResult("skipped", detail="too large for the card")
        self._log.result.by_call = self.results

    def _ask(self, action: str, lines: Sequence[int], **options: object) -> list[CallResult]:
        """The results of these calls, as far as the one that ends the process."""
        process = self._open()
        if not process:
            return []
        calls = [order_for(self.calls[line], self._runner.on_gpu) for line in lines]
        seconds = sum(self.calls[line].products for line in lines) / _LEAST_PRODUCTS_A_SECOND
        step = {"do": f"{action}_calls", "calls": calls, **options}
        is_alive = self._step(step, seconds) is not None
        results, process.calls = process.calls, []
        for result in results:
            result.plans = self._runner.take_plans(process)
            result.detail = redact_job_text(result.detail)[:_LONGEST_DETAIL]
            if is_out_of_memory(result.detail):  # as the libraries say it
                result.status = "out-of-memory"
        self._planned.update(lines)
        self._deaths = 0 if is_alive else self._deaths + 1
        is_hopeless = self._deaths > max(len(self.results), _MOST_DEATHS)
        if is_alive or (is_hopeless and self._runner.spec.calls is None):
            return results
        failure, self._log.result = self._log.result, CaseResult("ok", on_gpu=self._runner.on_gpu)
        detail = failure.detail.partition("\n")[0][:_LONGEST_DETAIL]
        return [*results[: len(lines) - 1], CallResult(failure.status, detail=detail)]

    def _open(self) -> WorkerProcess | None:
        """A process that is ready for calls. One that cannot even start fails the whole case."""
        if self._log.is_going and not (self._process and self._process is self._runner.process):
            self._runner.open(self._case)
            self._is_cold = self._is_cold if self._process else self._log.began_empty
            self._process, self._planned = self._runner.process, set()
            self._step({"do": "open_replay"})
        return self._process if self._log.is_going else None

    def _rest(self, traces: bool) -> None:
        values = self._step({"do": "rest", "traces": traces})
        if values:
            self._runner.footprint = max(self._runner.footprint, values["footprint"])

    def _step(self, step: Mapping[str, object], work_seconds: float = 0) -> Values | None:
        self._log.seconds = 0  # --timeout is for each call
        return self._runner.ask(self._case, step, _HANG_SECONDS + work_seconds)


def _room_for(call: Call) -> int:
    return call.size * (2 if call.backward else 1)


def _asked(spec: SampleSpec, case: Case) -> Sequence[int]:
    return list(case.calls) if spec.calls is None else spec.calls[case.name]


def _count_calls(spec: SampleSpec) -> int:
    if spec.task == "trace":
        return 0
    return sum(len(_asked(spec, case)) for case in spec.cases if case.calls)


def _chosen(runner: SampleRunner, case: Case) -> Mapping[int, Call]:
    """Its share. Neighbours have kernels in common, and those that must be compiled lie in
    clusters, so the calls are dealt out in short runs.

    A check only learns what a process needs, and a trace whether it uses a library. The largest
    call that shares the card shows both.
    """
    lines, (part, count) = _asked(runner.spec, case), runner.spec.share
    if runner.spec.task in ("check", "trace"):
        shared = [n for n in lines if case.calls[n].size <= _MOST_SHARED_SIZE]
        if not runner.on_gpu:
            shared = [n for n in shared if _suits_a_cpu(case, case.calls[n])]
        lines = [max(shared or lines, key=lambda n: _room_for(case.calls[n]))]
    run = max(min(len(lines) // count, _CALLS_A_TURN), 1)
    own = [line for at, line in enumerate(lines) if at // run % count == part]
    return {line: case.calls[line] for line in own}
