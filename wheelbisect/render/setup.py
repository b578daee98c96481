"""How a run was made: its machine, its proof, its method and its command."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from wheelbisect import phrases
from wheelbisect.render import tables
from wheelbisect.render.tables import Table
from wheelbisect.result import PIPED, Result

COMMAND_NOTE = "Add any index options that these releases need. Files of your own are not included."
_COMMAND_WIDTH = 96


def hardware_lines(result: Result) -> Iterator[str]:
    found = result.machine
    memory = f" with {phrases.size(found.gpu_memory_bytes)}" if found.gpu_memory_bytes else ""
    if found.gpu:
        architecture = f" ({found.gpu_architecture})" if found.gpu_architecture else ""
        yield f"{found.gpu}{architecture}{memory}, driver {found.driver}."
    elif found.lacks_card:
        yield "The machine has no NVIDIA card, so the job ran on the CPU."
    else:
        yield "No GPU was used."
    if found.cores and found.memory_bytes:
        cores = phrases.counted(found.cores, "core") + (f" of {found.cpu}" if found.cpu else "")
        yield f"{cores}, {phrases.size(found.memory_bytes)} of memory."
    yield f"{', '.join(filter(None, [found.os, found.platform, result.tool]))}."


def machine_lines(result: Result) -> Iterator[str]:
    yield from hardware_lines(result)
    yield from result.reasons
    held = [f"{package} {version}" for package, version in result.fixed.items()]
    if held:
        yield f"The same everywhere: {phrases.listing(held, 30)}."


def method_lines(result: Result) -> Iterator[str]:
    samples = sum(cell.samples for cell in result.cells)
    yield f"{result.mode} took {samples} samples in {len(result.cells)} environments."
    yield phrases.method(result)
    if not phrases.is_timed(result):
        return
    yield (
        "steady is a warm call; first, the first call in a process; cold, the same with empty JIT"
        " caches; wall, a whole process. Ratios are formed inside rounds, so drift cancels."
    )
    if any(finding.profile and finding.profile.seconds for finding in result.findings):
        yield (
            "Calls, kernels and functions are medians of up to three further processes a side,"
            " which were traced and not timed."
        )


def proof_note(result: Result) -> str:
    note = (
        "Every sample recorded the cuDNN, cuBLAS and NCCL files that it had mapped, the version"
        " that each library gave, and where the other axes were imported from. A copy from outside"
        " its environment makes a sample void."
    )
    if result.unproven:
        note += f" No such proof could be had for {phrases.listing(result.unproven)}."
    return note


def proof_table(result: Result) -> Table:
    """Environments that loaded the same share a row."""
    cells = defaultdict(list)
    for cell in result.cells:
        for package, loaded in cell.loaded.items():
            installed = cell.versions.get(package) or result.fixed.get(package)
            if not installed:
                _, moved_to = cell.moved.get(package, (None, None))
                installed = moved_to or ""
            files = ", ".join(PurePath(file).name for file in loaded.files)
            cells[package, installed, loaded.version or "no answer", files].append(cell)
    rows = [
        [tables.short(package), installed, said, str(len(group)), files]
        for (package, installed, said, files), group in cells.items()
    ]
    rows.sort(key=lambda row: row[0] not in map(tables.short, result.axes))
    return Table(
        "Loaded", ["library", "installed", "it said", "environments", "files mapped"], rows
    )


def _quoted(word: str) -> str:
    return f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word)


def command_lines(result: Result) -> list[str]:
    """Each option stays on one line with its value."""
    groups: list[str] = []
    for word in result.reproduce or result.command:
        quoted = _quoted(word)
        if groups and not word.startswith("--"):
            groups[-1] += f" {quoted}"
        else:
            groups.append(quoted)
    if result.job and result.job.stdin:
        groups.append("< INPUT" if result.job.stdin == PIPED else f"< {_quoted(result.job.stdin)}")
    lines = groups[:1]
    for group in groups[1:]:
        if len(lines[-1]) + len(group) < _COMMAND_WIDTH:
            lines[-1] += f" {group}"
        else:
            lines[-1] += " \\"
            lines.append(f"  {group}")
    return lines
