"""Learns from their own logs whether cuBLAS and NCCL did any work.

torch maps both at import, so being mapped shows nothing. Logging is slow: a traced process is
never timed.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from wheelbisect import nvidia

_SIGNS_OF_WORK = {
    "cublas": re.compile(rb"matmul|gemm|gemv|trsm|getr|dot|axpy|nrm2|syrk"),
    # A communicator of one rank only copies.
    "nccl": re.compile(rb"nranks (?!1\b)\d+\b.*init complete"),
}
_READ_LIMIT = 8 * 1024 * 1024


def traceable(packages: Iterable[str]) -> list[str]:
    return [package for package in packages if nvidia.library_of(package) in _SIGNS_OF_WORK]


def trace_variables(folder: Path) -> dict[str, str]:
    return {
        "CUBLASLT_LOG_LEVEL": "2",  # the calls that launch kernels
        "CUBLASLT_LOG_FILE": str(folder / "cublas-lt-%i.trace"),
        "CUBLAS_LOGINFO_DBG": "1",
        "CUBLAS_LOGDEST_DBG": str(folder / "cublas.trace"),
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT",
        "NCCL_DEBUG_FILE": str(folder / "nccl-%p.trace"),
    }


def worked(packages: Iterable[str], folder: Path) -> set[str]:
    found = set()
    for package in traceable(packages):
        library = nvidia.library_of(package) or ""
        for trace in folder.glob(f"{library}*.trace"):
            with trace.open("rb") as file:
                text = file.read(_READ_LIMIT).lower()
            if _SIGNS_OF_WORK[library].search(text):
                found.add(package)
    return found
