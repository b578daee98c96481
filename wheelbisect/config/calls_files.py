"""Reads calls files as workloads: the user's own, and the parts of the built-in sweep."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.requirements import Requirement

from wheelbisect.calls import FORMAT, Attention, Call, Header, RecordedJob
from wheelbisect.config import bundled
from wheelbisect.errors import BadInputError
from wheelbisect.model import Case, Workload
from wheelbisect.phrases import clip, counted, listing

SWEEP = "sweep"
SUFFIX = ".jsonl"
MOST_CALLS = 20_000
_LARGEST_FILE = 32 * 2**20
_NEEDS = (Requirement("torch>=2.2"),)
_TIP = "docs/calls.md has the format."


def read_sweep() -> Workload:
    parts = bundled.sweep_parts()
    folder = next(iter(parts.values())).parent
    summary = "Thousands of calls, each timed by its kernels and held against float64."
    calls = {case: read_calls(file) for case, file in parts.items()}
    return replace(_workload(SWEEP, folder, calls), summary=summary, is_built_in=True)


def read_calls_file(path: Path) -> Workload:
    header, calls = _read(path)
    return replace(_workload(path.stem, path, {path.stem: calls}), recorded=header.job)


def _workload(name: str, path: Path, calls: dict[str, dict[int, Call]]) -> Workload:
    digest = hashlib.sha256(msgspec.json.encode(calls)).hexdigest()
    return Workload(name, path, digest, _NEEDS, calls=calls)


def text_of(calls: Iterable[Call], job: RecordedJob | None = None) -> str:
    lines = [Header(FORMAT, job), *dict.fromkeys(calls)]
    return msgspec.json.Encoder().encode_lines(lines).decode()


def read_header(path: Path) -> Header:
    return _header(path, _lines(path))


def read_calls(path: Path) -> dict[int, Call]:
    """Each call by the number of its line."""
    return _read(path)[1]


def _read(path: Path) -> tuple[Header, dict[int, Call]]:
    lines = _lines(path)
    header = _header(path, lines) if lines else None
    if not header or len(lines) < 2:
        raise BadInputError(f"{path.name} holds no call", _TIP)
    decoder, calls = msgspec.json.Decoder(Call), {}
    for number, line in lines[1:]:
        try:
            calls[number] = decoder.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            cause = f"{path.name}, line {number}: {clip(str(error), 200)}"
            raise BadInputError(cause, _TIP) from None
    return header, calls


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is over 32 MiB, the limit")
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise BadInputError(f"cannot read {path.name}: {error}", "It must be UTF-8 text.") from None
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) > MOST_CALLS + 1:
        raise BadInputError(f"{path.name} has over {MOST_CALLS} calls, the limit", "Split it.")
    return lines


def _header(path: Path, lines: Sequence[tuple[int, str]]) -> Header:
    try:
        header = msgspec.json.decode(lines[0][1] if lines else "", type=Header)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInputError(
            f"{path.name} is no calls file: {clip(str(error), 200)}",
            f'Its first line must be {{"wheelbisect_calls": {FORMAT}}}.',
        ) from None
    if header.wheelbisect_calls != FORMAT:
        raise BadInputError(
            f"{path.name} has format {header.wheelbisect_calls}, and this release reads {FORMAT}",
            "Update wheelbisect.",
        )
    return header


def for_jit_build(cases: Sequence[Case]) -> tuple[tuple[Case, ...], str]:
    """What NVIDIA's two builds of cuDNN serve alike, and a sentence on what is left out."""
    kept, left_out = [], []
    for case in cases:
        calls = {line: call for line, call in case.calls.items() if isinstance(call, Attention)}
        if not calls:
            left_out.append(case.name)
        elif len(calls) < len(case.calls):
            left_out.append(f"{counted(len(case.calls) - len(calls), 'call')} of {case.name}")
            job = case.workload.recorded
            workload = replace(case.workload, recorded=job and job.without_share())
            kept.append(replace(case, calls=dict(calls), workload=workload))
        else:
            kept.append(case)
    if not kept:
        raise BadInputError(
            "the JIT build serves only attention as the full one does, so nothing of this job"
            f" could be run: {listing(left_out)}",
            "Give --workload sweep or a calls file with attention, or leave out --cudnn-build.",
        )
    said = f"Left out, since the JIT build of cuDNN may serve it differently: {listing(left_out)}."
    return tuple(kept), said if left_out else ""
