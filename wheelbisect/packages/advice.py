"""The pins in a project's own terms. They shut out what is bad, and leave its other bounds be."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.utils import canonicalize_name

from wheelbisect import nvidia
from wheelbisect.config.project import Project
from wheelbisect.config.states.poetry_lock import specifier_of
from wheelbisect.result import Install, Result


def advise_project(result: Result, project: Project, has_torch: bool) -> Iterator[Install]:
    limits = [*_limits(result), *map(Requirement, result.holds)]
    lock = project.lock.name if project.lock else None
    if lock == "poetry.lock":
        yield from _for_poetry(result, project, limits)
    elif project.uses_uv:
        yield from _for_uv(result, project, limits, has_torch)
    elif limits:
        lines = [str(_joined(result, _declared(project, each)[2], each)[0]) for each in limits]
        remark = "In the project's dependencies, in place of any line for the same package."
        yield Install("project", remark, [], "pyproject.toml", [f"{json.dumps(x)}," for x in lines])


def _limits(result: Result) -> Iterator[Requirement]:
    """The pins, without any bound that is only where the range ended."""
    for pin in map(Requirement, result.pins):
        bounds, kept = result.bounds[pin.name], []
        for each in pin.specifier:
            is_exact = each.operator in ("==", "===")
            if each.operator == "!=":
                kept.append(f"!={each.version}")
            if bounds.lower != "range" and (is_exact or each.operator.startswith(">")):
                kept.append(f">={each.version}")
            if bounds.upper != "range" and (is_exact or each.operator.startswith("<")):
                operator = "<=" if is_exact else each.operator
                kept.append(f"{operator}{each.version}")
        if any("+" in each for each in kept):  # a local version, which only == can name
            yield pin
        elif kept:
            yield Requirement(pin.name + ",".join(kept))


def _declared(project: Project, limit: Requirement) -> tuple[str, str, Requirement | None]:
    own = (each for each in project.declared() if canonicalize_name(each[2].name) == limit.name)
    return next(own, ("", "", None))


def _joined(result: Result, own: Requirement | None, limit: Requirement) -> tuple[str, str]:
    """The project's line with the limit in it, and a remark if a bound of its own had to go."""
    if not own or limit.name not in result.bounds:
        return str(limit), ""
    bounds = result.bounds[limit.name]
    good = [*bounds.measured, *bounds.partly_measured, *bounds.inferred]
    kept = [each for each in own.specifier if any(each.filter(good, prereleases=True))]
    dropped = [str(each) for each in own.specifier if each not in kept]
    specifiers = []
    if any(not each.startswith("<") for each in dropped):
        specifiers.append(f">={bounds.oldest.public}")
    kept = [each for each in kept if not _is_redundant(each, limit.specifier)]
    specifiers += sorted(map(str, kept), reverse=True)
    specifiers += sorted(map(str, limit.specifier), reverse=True)
    extras = f"[{','.join(sorted(own.extras))}]" if own.extras else ""
    line = f"{own.name}{extras}{','.join(dict.fromkeys(specifiers))}"
    if own.marker:
        line += f"; {own.marker}"
    if not dropped:
        return line, ""
    return line, f" Its {own.name}{','.join(dropped)} admits no good release, and goes."


def _is_redundant(own: Specifier, limit: SpecifierSet) -> bool:
    """Whether the limit has a tighter bound on the same side, as `<8.2` is to `<9`."""
    side = own.operator[0]
    if side not in "<>":
        return False
    same_side = (each for each in limit if each.operator.startswith(side))
    return any(own.contains(each.version, prereleases=True) for each in same_side)


def _add_command(tool: str, kind: str, group: str, line: str) -> str:
    flags = [f"--{kind}", group] if kind else []
    return shlex.join([tool, "add", *flags, line])


def _for_uv(
    result: Result, project: Project, limits: Sequence[Requirement], has_torch: bool
) -> Iterator[Install]:
    commands, remarks = [], []
    lists: dict[str, list[str]] = {}
    for limit in limits:
        kind, group, own = _declared(project, limit)
        if has_torch and nvidia.comes_with_torch(limit.name):
            # An override drops torch's own marker, and these wheels are not made for every system.
            pin = next(
                pin for pin in (*result.pins, *result.holds) if Requirement(pin).name == limit.name
            )
            lists.setdefault("override-dependencies", []).append(f"{pin}; sys_platform == 'linux'")
        elif own:
            line, remark = _joined(result, own, limit)
            commands.append(_add_command("uv", kind, group, line))
            remarks.append(remark)
        else:
            lists.setdefault("constraint-dependencies", []).append(str(limit))
    settings, names = project.table("tool", "uv"), {limit.name for limit in limits}
    lines = []
    for key, new in lists.items():
        kept = [line for line in settings.get(key, ()) if _name(line) not in names]
        lines.append(f"{key} = {json.dumps([*kept, *new])}")
    # A table such as [tool.uv.sources] does not open [tool.uv].
    has_table = re.search(r"(?m)^\s*\[\s*tool\.uv\s*\]", project.text)
    if lines and has_table:
        remarks.append(" The lines go under [tool.uv], in place of any of the same name.")
    elif lines:
        lines.insert(0, "[tool.uv]")
    if lines or commands:
        yield Install(
            "uv-project",
            "In your uv project." + "".join(remarks),
            commands or ["uv lock"],
            "pyproject.toml" if lines else None,
            lines,
        )


def _name(line: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])


def _for_poetry(
    result: Result, project: Project, limits: Sequence[Requirement]
) -> Iterator[Install]:
    groups = {"main": project.table("tool", "poetry", "dependencies")}
    for name in project.table("tool", "poetry", "group"):
        groups[name] = project.table("tool", "poetry", "group", name, "dependencies")
    commands, remarks = [], []
    for limit in limits:
        kind, group, own = _declared(project, limit)
        for title, table in groups.items():
            for name, given in table.items():
                if _name(name) == limit.name:
                    kind = "" if title == "main" else "group"
                    group = title
                    own = own or _from_poetry(limit.name, given)
        line, remark = _joined(result, own, limit)
        commands.append(_add_command("poetry", kind, group, line))
        remarks.append(remark)
    if commands:
        yield Install("poetry", "In your Poetry project." + "".join(remarks), commands)


def _from_poetry(name: str, given: object) -> Requirement:
    table: dict[str, Any] = given if isinstance(given, dict) else {"version": given}
    requirement, constraint = Requirement(name), str(table.get("version", ""))
    if "|" not in constraint:
        requirement.specifier = specifier_of(constraint)
    requirement.extras = set(table.get("extras", ()))
    return requirement
