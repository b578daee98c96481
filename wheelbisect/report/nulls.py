"""Why a job may show no change, whatever the releases do."""

from collections.abc import Iterator

from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.measure.gpu import Gpu
from wheelbisect.report.phrases import listing
from wheelbisect.report.result import Result
from wheelbisect.search.inquiry import Inquiry

_MOSTLY_IDLE = 0.5
_CTRANSLATE2_WITHOUT_CUDNN = Version("4.6.3")


def explain_null_result(result: Result, inquiry: Inquiry, gpu: Gpu | None) -> Iterator[str]:
    ran = [record for record in inquiry.evidence.records.values() if record.passed]
    if not ran:
        return
    if result.unproven:
        yield (
            f"There is no proof of what {listing(result.unproven)} ran: no process of it reported"
            " the environment's Python or loaded one of its libraries. Start it with plain"
            " `python`, without -I, -E or -S, and let its children inherit their variables."
        )
    for package in result.unused:
        yield _unused(result, package, gpu)
    for package in result.axes:
        if all(package in (record.unimported or ()) for record in ran):
            yield f"No case imported {package}."
    if idle := {case: share for case, share in result.gpu_busy.items() if share < _MOSTLY_IDLE}:
        shares = listing(f"{case} {1 - share:.0%}" for case, share in idle.items())
        yield (
            f"The GPU was idle most of the time ({shares}). Such a job is launch-bound, or bound by"
            " other work on the host, so a slower kernel would hardly show in it. To test the"
            " kernels, give each call more work."
        )


def _unused(result: Result, package: str, gpu: Gpu | None) -> str:
    library = nvidia.library_of(package) or package
    who = "The cases" if gpu else "The CPU"
    why = "none of its kernels ran"
    ctranslate2 = Version(result.fixed.get("ctranslate2", "0"))
    if gpu and library == "nccl" and len(gpu.visible) == 1:
        why = "with one GPU it has nothing to exchange"
    elif gpu and library == "cudnn" and ctranslate2 >= _CTRANSLATE2_WITHOUT_CUDNN:
        why += f", and ctranslate2 has not used it since {_CTRANSLATE2_WITHOUT_CUDNN}"
    return (
        f"{who} did not use {nvidia.TITLES.get(library, package)}: {why}. These figures say"
        f" nothing about {package}, and it gets no pin."
    )
