"""Turns `--workload`, `--skip` and `--param` into the list of cases to run."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec

from wheelbisect.config import bundled
from wheelbisect.config.calls_files import SUFFIX, SWEEP, read_calls_file, read_sweep
from wheelbisect.config.workloads import PREFIX, read_workload
from wheelbisect.errors import BadInputError, suggest
from wheelbisect.model import Case, Workload

_MOST_TIMED = 500
_MOST_CASES = 20_000


def select_cases(
    picks: Sequence[str],
    skips: Sequence[str],
    params: Mapping[str, str],
    job: Workload | None = None,
    suites: Sequence[Workload] = (),
) -> tuple[Case, ...]:
    """The cases to run. A suite counts as one, until an environment lists its own."""
    chosen: list[tuple[Workload, str]] = []
    for pick in picks:
        workload, names = read_pick(pick)
        chosen += [(workload, name) for name in names]
    chosen = list(dict.fromkeys(chosen))
    if job:
        chosen.append((job, job.name))
    suite_prefixes = tuple(f"{suite.name}:" for suite in suites)
    skipped: set[tuple[Workload, str]] = set()
    for skip in skips:
        if not skip.strip().startswith(suite_prefixes):  # a suite's cases are not known yet
            skipped.update(_skip(skip, chosen))
    chosen = [pair for pair in chosen if pair not in skipped]
    _check_params_are_taken(params, chosen)
    _check_workload_names([*(workload for workload, _ in chosen), *suites])
    uses = Counter(case for workload, case in chosen if not _is_sweep(workload))
    cases = [
        Case(
            name=f"{workload.name}:{case}" if uses[case] > 1 or _is_sweep(workload) else case,
            workload=workload,
            function=PREFIX + case,
            arguments=_arguments(workload, case, params),
            takes_device="device" in workload.cases[case],
            calls=workload.calls.get(case, {}),
        )
        for workload, case in chosen
    ]
    cases += [Case(f"({suite.name})", suite, "", {}, takes_device=False) for suite in suites]
    check_count(cases)
    return tuple(cases)


def _is_sweep(workload: Workload) -> bool:
    return workload.is_built_in and workload.name == SWEEP


def check_count(cases: Collection[Case]) -> None:
    if not cases:
        raise BadInputError("--skip leaves no case to run", "Skip fewer cases.")
    timed = len([case for case in cases if case.is_timed])
    for count, kind, limit in ((timed, "timed ", _MOST_TIMED), (len(cases), "", _MOST_CASES)):
        if count > limit:
            raise BadInputError(
                f"{count} {kind}cases are more than the limit of {limit}",
                "Pick some with --workload NAME:case, --pytest='-k WORD' or --asv DIR::REGEX.",
            )


def _split(text: str) -> tuple[str, str]:
    """Splits `NAME:case` in two. The case may be empty."""
    match = re.fullmatch(r"(.*?)\s*(?::\s*([\w-]+))?", text.strip(), re.DOTALL)
    assert match
    return match[1], match[2] or ""


def read_pick(text: str) -> tuple[Workload, list[str]]:
    """The workload of `NAME` or `NAME:case`, and the cases that it means."""
    name, case = _split(text)
    workload = _load(name)
    return workload, _matching(workload, case)


def _skip(text: str, chosen: Sequence[tuple[Workload, str]]) -> list[tuple[Workload, str]]:
    name, case = _split(text)
    workloads = {_spelling(workload.name): workload for workload, _ in chosen}
    workload = workloads.get(_spelling(re.sub(r"(?i)\.(py|jsonl)$", "", Path(name).name)))
    if not workload:
        raise BadInputError(
            f"--skip {text} names no workload of this run",
            f"Write NAME:case. {suggest(name, (w.name for w in workloads.values()))}",
        )
    return [(workload, found) for found in _matching(workload, case)]


def _load(name: str) -> Workload:
    built_in = bundled.workloads()
    if _spelling(name) in built_in:
        return read_workload(_spelling(name), built_in[_spelling(name)])
    if _spelling(name) == SWEEP:
        return read_sweep()
    path = Path(name).expanduser()
    if path.is_file() and path.suffix.lower() == SUFFIX:
        return read_calls_file(path.resolve())
    if path.is_file():
        return read_workload(path.stem, path.resolve())
    if path.suffix.lower() in (".py", SUFFIX) or "/" in name:
        raise BadInputError(f"there is no workload file {name}", "Check the path.")
    raise BadInputError(
        f"there is no workload {name!r}",
        f"{suggest(name, [*built_in, SWEEP])} Or give a Python file or a calls file.",
    )


def _matching(workload: Workload, case: str) -> list[str]:
    if not case:
        return list(workload.cases)
    if case in workload.cases:
        return [case]
    spelled = _spelling(case.removeprefix(PREFIX))
    if found := [name for name in workload.cases if _spelling(name) == spelled]:
        return found
    raise BadInputError(f"{workload.name} has no case {case!r}", suggest(case, workload.cases))


def _spelling(name: str) -> str:
    return name.lower().replace("_", "-")


def _check_workload_names(workloads: Sequence[Workload]) -> None:
    for name, count in Counter(workload.name for workload in set(workloads)).items():
        if count > 1:
            raise BadInputError(f"two workloads are named {name}", "Rename one of the files.")


def _check_params_are_taken(
    params: Mapping[str, str], chosen: Sequence[tuple[Workload, str]]
) -> None:
    parameters: set[str] = set()
    for workload, case in chosen:
        parameters.update(workload.cases[case])
    taken = sorted(parameters - {"device"})
    for name in params:
        if name not in taken:
            tip = suggest(name, taken) if taken else "These cases take no parameters."
            raise BadInputError(f"no case takes the parameter {name!r}", tip)


def _arguments(workload: Workload, case: str, params: Mapping[str, str]) -> dict[str, object]:
    arguments: dict[str, object] = {}
    for name, parameter in workload.cases[case].items():
        if name in params:
            text = params[name] if parameter.kind is str else params[name].strip()
            try:
                arguments[name] = msgspec.convert(text, parameter.kind, strict=False)
            except msgspec.ValidationError:
                raise BadInputError(
                    f"--param {name}={text} does not fit {workload.name}:{case}",
                    f"It takes a value of type {parameter.kind.__name__}.",
                ) from None
        elif parameter.required and name != "device":
            raise BadInputError(
                f"{workload.name}:{case} needs a value for {name}", f"Add --param {name}=VALUE."
            )
    return arguments
