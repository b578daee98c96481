"""Works out why a case failed, from what its worker said and how that ended."""

import re
import signal
from pathlib import Path

from wheelbisect.measure.workers.process import Event
from wheelbisect.measure.workers.tracebacks import public_error
from wheelbisect.model import FAILURES, CaseResult, CaseStatus, Cell
from wheelbisect.redact import redact_job_text
from wheelbisect.system.disk import require_room_after_failure

_TAIL_CHARACTERS = 4096
UNTESTABLE_STATUS = 125  # as in `git bisect run`

# At the end of the output or of a traceback, with its first paragraph, which may have been wrapped.
_NAMED = r"[\w.]*(?:Error|Exception)\b: .*(?:\n.+){0,4}"
_EXCEPTION = re.compile(rf"^{_NAMED}\Z|^  .*\n({_NAMED})", re.MULTILINE)
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?memory|MemoryError|ALLOC(ATION)?_FAILED|RESOURCE_?EXHAUSTED|std::bad_alloc"
    r"|cudaErrorMemoryAllocation|(can'?t|cannot|failed to) allocate memory"
    r"|memory allocation of \d+ bytes failed",
    re.I,
)
_LIBRARY = r"lib(?:cudnn|cublas|nccl)\w*\.so"
# A framework that turns a library down by its version has found no fault in the release.
_REFUSAL = re.compile(
    "|".join(
        [
            r"Outdated \w+ installation found\.?(?:\n[\w ]+: \d+)*",  # JAX
            r"Found \w+ version \d+, but JAX was built against version \d+",
            r"Loaded runtime CuDNN library: \S+ but source was compiled with: [\d.]*\d",  # XLA
            r"cuDNN version incompatibility: .*",  # torch
            r"CUDA driver version is insufficient for CUDA runtime version",
            r"CUDNN_STATUS_(?:SUBLIBRARY_)?VERSION_MISMATCH",
            rf"CuPy failed to load {_LIBRARY}.*",
            rf"Library {_LIBRARY}\S* is not found or cannot be loaded",  # CTranslate2
            r"Requested \w+ compute type, but the target device or backend do not support.*",
            rf"Could not load library {_LIBRARY}\S*",
            rf"Unable to load any of \{{{_LIBRARY}[^}}]*\}}",  # cuDNN 9's shim
            r"no kernel image is available for execution on the device",
            r"CUDA_ERROR_NO_BINARY_FOR_GPU|cudaErrorNoKernelImageForDevice",
            r"operator torch(?:vision|audio)::\w+ does not exist",
            r"PyTorch and \w+ were compiled with different CUDA (?:major )?versions",
            # Built for another major, or for a newer minor.
            rf"{_LIBRARY}\S*: cannot open shared object file",
            r"undefined symbol: (?:cudnn|cublas|nccl)\w+",
        ]
    )
)
_FALLBACK = re.compile(
    r"CUDA backend failed to initialize.*|Jax plugin configuration error.*"
    r"|a CUDA-enabled jaxlib is not installed|Skipping registering GPU devices"
)

_LOGGED_CHARACTERS = 64 * 1024
_LARGEST_LOG = 16 * 1024 * 1024
_LAST_LINES, _LONGEST_LINE = 12, 200


def raised(event: Event) -> CaseResult:
    """The result of a step that raised an exception."""
    status = event.status
    if status == "crashed" and is_out_of_memory(event.detail):
        status = "out-of-memory"
    return CaseResult(status, detail=redact_job_text(event.detail)[:2000])


def ended(code: int, text: str, who: str = "the process") -> CaseResult:
    """The result of a process that ended with this exit status, having printed `text`."""
    if code == -signal.SIGKILL:
        return CaseResult("out-of-memory", detail="killed by SIGKILL, as when memory runs out")
    how = f"died of {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
    tail = redact_job_text(text[-2 * _TAIL_CHARACTERS :])[-_TAIL_CHARACTERS:].strip()
    detail = f"{who} {how}"
    if message := _last_message(tail):
        detail += f": {message}"
    status: CaseStatus = "out-of-memory" if is_out_of_memory(tail) else "crashed"
    return CaseResult(status, detail=detail, error=f"the process {how}" if code < 0 else "")


def _last_message(text: str) -> str:
    """The last exception in a process's output, or else its last line."""
    exceptions = [found[1] or found[0] for found in _EXCEPTION.finditer(text)]
    message = exceptions[-1] if exceptions else text.rpartition("\n")[2]
    return " ".join(message.split())[:500]


def excused(result: CaseResult, text: str, caveat: str, exception: str = "") -> CaseResult:
    """Turns a mismatch with the framework into `unsupported`, and gives a crash its `error`.

    `exception` is the name of the type that was raised, if the worker lived to say it.
    """
    result.detail = redact_job_text(result.detail)
    if result.status in ("crashed", "out-of-memory") and not result.error:
        result.error = public_error(text, exception)
    refusal = version_refusal(text) if result.status == "crashed" else ""
    if refusal:
        return CaseResult("unsupported", detail=redact_job_text(refusal))
    if result.status in FAILURES and caveat:
        return CaseResult("unsupported", detail=f"{result.detail} ({caveat})")
    return result


def untestable(text: str) -> CaseResult:
    """The result of a job that exited with `UNTESTABLE_STATUS`, having printed `text`."""
    if refusal := version_refusal(text):
        return CaseResult("unsupported", detail=redact_job_text(refusal))
    detail = f"it cannot be tested: it exited with status {UNTESTABLE_STATUS}"
    return CaseResult("unsupported", detail=detail)


def leaves_process_sound(result: CaseResult) -> bool:
    """Whether the process can go on. After an error of its own, CUDA fails every later call."""
    return result.status == "crashed" and not re.search(r"(?i)cu(da|dnn|blas)|nccl", result.detail)


def is_out_of_memory(text: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(text))


def version_refusal(text: str) -> str:
    """The message with which a framework turned down a library's version, or empty."""
    found = _REFUSAL.search(text)
    if not found:
        return ""
    return "; ".join(line.rstrip(".") for line in found[0].splitlines())[:500]


def cpu_fallback(text: str) -> str:
    """Says that JAX or TensorFlow fell back to the CPU, which would look like a slow release."""
    found = _FALLBACK.search(text)
    if not found:
        return ""
    return f"it fell back to the CPU: {redact_job_text(version_refusal(text) or found[0])[:500]}"


def lacks_module(text: str) -> bool:
    return "ModuleNotFoundError" in text


def keep_log(folder: Path, cell: Cell, case: str, output: str) -> list[str]:
    """Logs what a failed process printed, and returns the last lines for the report."""
    text = redact_job_text(output[-2 * _LOGGED_CHARACTERS :])[-_LOGGED_CHARACTERS:]
    require_room_after_failure(folder, text)
    name = re.sub(r"[^\w.+-]", "_", "-".join(dict(cell).values()), flags=re.ASCII)
    log = folder / f"logs/{name[:200] or 'unset'}.log"
    log.parent.mkdir(exist_ok=True)
    with log.open("a", encoding="utf-8") as file:
        if file.tell() < _LARGEST_LOG:
            file.write(f"--- {case}\n{text}\n")
    return [line[:_LONGEST_LINE] for line in text.splitlines()[-_LAST_LINES:]]
