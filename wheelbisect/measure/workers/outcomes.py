"""From what one worker said, and how it ended, to why a case failed."""

import re
import signal
from pathlib import Path

from wheelbisect.measure.workers.process import Event
from wheelbisect.measure.workers.tracebacks import public_error
from wheelbisect.model import FAILURES, CaseResult, CaseStatus, Cell
from wheelbisect.redact import redact_job_text
from wheelbisect.system.disk import require_room_after_failure

_LAST_WORDS = 4096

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
    hungry = event.status == "crashed" and is_out_of_memory(event.detail)
    status = "out-of-memory" if hungry else event.status
    return CaseResult(status, detail=redact_job_text(event.detail)[:2000])


def ended(code: int, text: str) -> CaseResult:
    if code == -signal.SIGKILL:
        return CaseResult("out-of-memory", detail="killed by SIGKILL, as when memory runs out")
    how = f"died of {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
    last_words = redact_job_text(text[-2 * _LAST_WORDS :])[-_LAST_WORDS:].strip()
    exceptions = [found[1] or found[0] for found in _EXCEPTION.finditer(last_words)]
    last_line = " ".join((exceptions or [last_words.rpartition("\n")[2]])[-1].split())[:500]
    detail = f"the process {how}{last_line and ': '}{last_line}"
    status: CaseStatus = "out-of-memory" if is_out_of_memory(last_words) else "crashed"
    return CaseResult(status, detail=detail, error=f"the process {how}" if code < 0 else "")


def excused(result: CaseResult, text: str, caveat: str) -> CaseResult:
    """A mismatch with the framework is no fault of the release. Any other gets its `error`."""
    result.detail = redact_job_text(result.detail)
    if result.status in ("crashed", "out-of-memory") and not result.error:
        result.error = public_error(text, result.detail)
    if result.status == "crashed" and (refusal := version_refusal(text)):
        return CaseResult("unsupported", detail=redact_job_text(refusal))
    if result.status in FAILURES and caveat:
        return CaseResult("unsupported", detail=f"{result.detail} ({caveat})")
    return result


def untestable(result: CaseResult) -> CaseResult:
    """As in `git bisect run`."""
    if re.match(r"(the process exited with status|SystemExit:) 125\b", result.detail):
        return CaseResult("unsupported", detail="it cannot be tested: it exited with status 125")
    return result


def leaves_process_sound(result: CaseResult) -> bool:
    """After an error of its own, CUDA fails every later call."""
    return result.status == "crashed" and not re.search(r"(?i)cu(da|dnn|blas)|nccl", result.detail)


def is_out_of_memory(text: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(text))


def version_refusal(text: str) -> str:
    found = _REFUSAL.search(text)
    return "; ".join(line.rstrip(".") for line in found[0].splitlines())[:500] if found else ""


def cpu_fallback(text: str) -> str:
    """JAX and TensorFlow go on with a warning, on the CPU, which would look like a slow release."""
    found = _FALLBACK.search(text)
    if not found:
        return ""
    return f"it fell back to the CPU: {redact_job_text(version_refusal(text) or found[0])[:500]}"


def lacks_module(text: str) -> bool:
    return "ModuleNotFoundError" in text


def keep_log(folder: Path, cell: Cell, case: str, output: str) -> list[str]:
    """Much of what a failed process printed goes to a log. Returns its end, for the report."""
    text = redact_job_text(output[-2 * _LOGGED_CHARACTERS :])[-_LOGGED_CHARACTERS:]
    require_room_after_failure(folder, text)
    name = re.sub(r"[^\w.+-]", "_", "-".join(dict(cell).values()), flags=re.ASCII)
    log = folder / f"logs/{name[:200] or 'unset'}.log"
    log.parent.mkdir(exist_ok=True)
    with log.open("a", encoding="utf-8") as file:
        if file.tell() < _LARGEST_LOG:
            file.write(f"--- {case}\n{text}\n")
    return [line[:_LONGEST_LINE] for line in text.splitlines()[-_LAST_LINES:]]
