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
from wheelbisect.result import Install, Result


def advise_project(result: Result, project: Project, has_torch: bool) -> Iterator[Install]:
    limits = list(_limits(result))
    if (lock := project.lock and project.lock.name) == "poetry.lock":
        yield from _for_poetry(result, project, limits)
    elif lock == "uv.lock" or project.table("tool", "uv"):
        yield from _for_uv(result, project, limits, has_torch)
    elif limits:
        lines = [str(_joined(result, _declared(project, each)[2], each)[0]) for each in limits]
        remark = "In the project's dependencies, in place of any line for the same package."
        yield Install("project", remark, [], "pyproject.toml", [f"{json.dumps(x)}," for x in lines])


def _limits(result: Result) -> Iterator[Requirement]:
    """Without a bound that is only where the range ended."""
    for pin in map(Requirement, result.pins):
        bounds, kept = result.bounds[pin.name], []
        for each in pin.specifier:
            sides = {"==": "><", "===": "><", "!=": "!"}.get(each.operator, each.operator[0])
            kept += [f"!={each.version}"] * (sides == "!")
            kept += [f">={each.version}"] * (">" in sides and bounds.lower != "range")
            below = each.operator if sides == "<" else "<="
            kept += [f"{below}{each.version}"] * ("<" in sides and bounds.upper != "range")
        if kept:
            is_local = any("+" in each for each in kept)  # which only == can name
            yield pin if is_local else Requirement(pin.name + ",".join(kept))


def _declared(project: Project, limit: Requirement) -> tuple[str, str, Requirement | None]:
    own = (each for each in project.declared() if canonicalize_name(each[2].name) == limit.name)
    return next(own, ("", "", None))


def _joined(result: Result, own: Requirement | None, limit: Requirement) -> tuple[str, str]:
    """The project's line with the limit in it, and a remark if a bound of its own had to go."""
    if not own:
        return str(limit), ""
    bounds = result.bounds[limit.name]
    good = [*bounds.measured, *bounds.partly_measured, *bounds.inferred]
    kept = [each for each in own.specifier if any(each.filter(good, prereleases=True))]
    dropped = [str(each) for each in own.specifier if each not in kept]
    floor = [f">={bounds.oldest.public}"] * any(each[0] != "<" for each in dropped)
    extras = f"[{','.join(sorted(own.extras))}]" * bool(own.extras)
    kept = [each for each in kept if not _is_outdone(each, limit.specifier)]
    specifiers = [
        *floor,
        *sorted(map(str, kept), reverse=True),
        *sorted(map(str, limit.specifier), reverse=True),
    ]
    line = f"{own.name}{extras}{','.join(dict.fromkeys(specifiers))}" + f"; {own.marker}" * bool(
        own.marker
    )
    return line, f" Its {own.name}{','.join(dropped)} admits no good release, and goes." * bool(
        dropped
    )


def _is_outdone(own: Specifier, limit: SpecifierSet) -> bool:
    """Such as `<9` beside `<8.2`."""
    closer = (each for each in limit if each.operator[0] == own.operator[0] in "<>")
    return any(own.contains(each.version, prereleases=True) for each in closer)


def _for_uv(
    result: Result, project: Project, limits: Sequence[Requirement], has_torch: bool
) -> Iterator[Install]:
    commands, remarks, lists = [], [], dict[str, list[str]]()
    for limit in limits:
        kind, group, own = _declared(project, limit)
        if has_torch and nvidia.comes_with_torch(limit.name):
            # An override drops torch's own marker, and these wheels are not made for every system.
            pin = next(pin for pin in result.pins if Requirement(pin).name == limit.name)
            lists.setdefault("override-dependencies", []).append(f"{pin}; sys_platform == 'linux'")
        elif own:
            line, remark = _joined(result, own, limit)
            commands.append(shlex.join(["uv", "add", *[f"--{kind}", group] * bool(kind), line]))
            remarks.append(remark)
        else:
            lists.setdefault("constraint-dependencies", []).append(str(limit))
    settings, names = project.table("tool", "uv"), {limit.name for limit in limits}
    kept = {key: [x for x in settings.get(key, ()) if _name(x) not in names] for key in lists}
    lines = [f"{key} = {json.dumps([*kept[key], *new])}" for key, new in lists.items()]
    # A table such as [tool.uv.sources] does not open [tool.uv].
    has_table = re.search(r"(?m)^\s*\[\s*tool\.uv\s*\]", project.text)
    if lines and has_table:
        remarks.append(" The lines go under [tool.uv], in place of any of the same name.")
    if lines or commands:
        yield Install(
            "uv-project",
            "In your uv project." + "".join(remarks),
            commands or ["uv lock"],
            "pyproject.toml" if lines else None,
            ["[tool.uv]"] * bool(lines and not has_table) + lines,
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
            for given in (given for name, given in table.items() if _name(name) == limit.name):
                kind, group = "group" * (title != "main"), title
                own = own or _from_poetry(limit.name, given)
        line, remark = _joined(result, own, limit)
        commands.append(shlex.join(["poetry", "add", *[f"--{kind}", group] * bool(kind), line]))
        remarks.append(remark)
    if commands:
        yield Install("poetry", "In your Poetry project." + "".join(remarks), commands)


def _from_poetry(name: str, given: object) -> Requirement:
    table: dict[str, Any] = given if isinstance(given, dict) else {"version": given}
    requirement, parts = Requirement(name), []
    for sign, version in re.findall(r"([<>=!~^]*)\s*(\d[\w.*]*)", str(table.get("version", ""))):
        numbers = [int(each) for each in re.findall(r"\d+", version)]
        if sign in ("^", "~"):
            first = next((at for at, each in enumerate(numbers) if each), len(numbers) - 1)
            at = first if sign == "^" else min(1, len(numbers) - 1)
            parts += [f">={version}", f"<{'.'.join(map(str, [*numbers[:at], numbers[at] + 1]))}"]
        else:
            parts.append(f"{'==' if sign in ('', '=') else sign}{version}")
    if "|" not in str(table.get("version")):
        requirement.specifier = SpecifierSet(",".join(parts))
    requirement.extras = set(table.get("extras", ()))
    return requirement
