"""`record`: from one run of a job to a calls file."""

import os
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from wheelbisect import phrases
from wheelbisect.api.outputs import OutputFiles, Recorded, require_writable
from wheelbisect.calls import RecordedJob
from wheelbisect.config.calls_files import MOST_CALLS, SUFFIX, read_header, text_of
from wheelbisect.config.options import RecordOptions
from wheelbisect.config.workloads import is_script
from wheelbisect.errors import BadInputError, CannotRunError
from wheelbisect.measure.recording import RecordedCalls, record_job, replay_once
from wheelbisect.progress import Progress
from wheelbisect.redact import remember_arguments
from wheelbisect.result import FORMAT, rounded
from wheelbisect.system.base import read_base
from wheelbisect.system.disk import write_whole

_RUN_IT_WHOLE = "Any other job can be timed whole: wheelbisect bisect --cudnn RANGE -- COMMAND"
_HAS_TORCH = "import importlib.util as u; raise SystemExit(not u.find_spec('torch'))"


def record(options: RecordOptions, progress: Progress) -> Recorded:
    options.parse_all()
    remember_arguments(options.command)
    dest, outputs = _dest(options), OutputFiles(options)
    if dest.resolve() in (each.resolve() for each in (options.json, options.markdown) if each):
        raise BadInputError("--dest and another option name the same file", "Give each its own.")
    outputs.spare([Path(word) for word in options.command if os.path.isfile(word)])  # noqa: PTH113
    variables = _variables(options.base)
    command = _command(options.command, variables)
    with tempfile.TemporaryDirectory(prefix="wheelbisect-") as folder:
        found = record_job(command, variables, Path(folder), options.budget, progress)
        _require_calls(found)
        answer = _describe(found, dest)
        job = RecordedJob(answer.seconds, found.processes)
        write_whole(dest, text_of(found.calls, job).encode())
        if found.device == "cuda" and found.kernels.total():
            progress.say(f"Replaying {phrases.counted(len(found.calls), 'call')} once")
            _add_coverage(answer, found, variables, Path(folder))
            job = RecordedJob(job.seconds, job.processes, answer.gpu_seconds, answer.covered)
            write_whole(dest, text_of(found.calls, job).encode())
    outputs.write(answer)
    return answer


def _dest(options: RecordOptions) -> Path:
    dest = options.dest
    if not dest or dest.suffix.lower() != SUFFIX:
        raise BadInputError(
            "record needs a file whose name ends in .jsonl", "Add --dest calls.jsonl"
        )
    require_writable("dest", dest)
    if dest.exists() and dest.stat().st_size:
        try:
            read_header(dest)
        except BadInputError:
            cause = f"--dest would overwrite {dest}, which is no calls file"
            raise BadInputError(cause, "Give another file.") from None
    return dest


def _variables(base: Path | None) -> dict[str, str]:
    """Those of the active environment, or as if the base were active."""
    variables = dict(os.environ)
    if base:
        found = read_base(base.absolute())
        folders = [str(found.python.parent), str(found.scripts), variables.get("PATH", "")]
        variables["PATH"] = os.pathsep.join(folders)
        variables["CONDA_PREFIX" if found.is_conda else "VIRTUAL_ENV"] = str(found.prefix)
    return variables


def _command(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    if not words:
        raise BadInputError("record needs a job", "Give it last: -- python train.py")
    words = ["python", *words] if is_script(words[0]) else list(words)
    program = shutil.which(words[0], path=variables.get("PATH"))
    if not program:
        raise BadInputError(
            f"there is no program {words[0]!r}",
            "Activate the job's environment, or give --base VENV. Give the command as separate"
            " words after --. For a shell line, use: -- sh -c 'LINE'",
        )
    is_python = Path(program).name.rstrip("0123456789.") == "python"
    if is_python and subprocess.call([program, "-c", _HAS_TORCH], env=variables):
        raise BadInputError(
            f"only torch's calls can be recorded, and {program} has no torch",
            f"For another environment, give --base VENV. {_RUN_IT_WHOLE}",
        )
    return words


def _require_calls(found: RecordedCalls) -> None:
    if found.calls:
        return
    if found.problem:
        raise CannotRunError(found.problem, f"Update torch. {_RUN_IT_WHOLE}")
    if found.status:
        raise CannotRunError(
            f"the job ended with status {found.status} before it made a call",
            "See its output above.",
        )
    if found.status is None:
        raise CannotRunError("the job was ended before it made a call", "Give it more time.")
    if not found.python:
        cause = "only torch's calls can be recorded, and the job did not import torch"
        tip = "A Python that is started with -I, -E or -S, or in a container, is not seen."
        raise BadInputError(cause, f"{tip} {_RUN_IT_WHOLE}")
    cause = "the job made no convolution, matrix product, attention, norm or RNN through torch"
    raise BadInputError(cause, _RUN_IT_WHOLE)


def _describe(found: RecordedCalls, dest: Path) -> Recorded:
    """Past the limit of a file, the smallest calls are left out."""
    largest = found.largest_first()[:MOST_CALLS]
    left_out, kept = found.left_out + len(found.calls) - len(largest), set(largest)
    found.calls = [call for call in found.calls if call in kept]
    operators = Counter(msgspec.to_builtins(call)["op"] for call in found.calls)
    return Recorded(
        format=FORMAT,
        dest=str(dest),
        device=found.device,
        seconds=rounded(found.seconds),
        status=found.status,
        calls=sum(call.count for call in found.calls),
        distinct=dict(operators.most_common()),
        left_out=left_out,
    )


def _add_coverage(
    answer: Recorded, found: RecordedCalls, variables: Mapping[str, str], folder: Path
) -> None:
    coverage = replay_once(found, variables, folder)
    answer.gpu_seconds = rounded(found.kernels.total() / 1e9)
    answer.different, answer.untried = coverage.different, coverage.untried
    if coverage.untried < len(found.calls):
        answer.covered = round(min(coverage.seconds / answer.gpu_seconds, 1), 3)
