"""Tells uv which packages have an index of their own.

It takes that only from a pyproject.toml, and only for the dependencies that the file lists.
"""

import json
from collections.abc import Collection, Iterable, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelbisect.packages.index.sources import Location

_VIA = " # via "


def pyproject_binding(homes: Mapping[str, Location]) -> list[str]:
    """The lines of a project that requires each of these from its location."""
    names = {home: f"own{number}" for number, home in enumerate(dict.fromkeys(homes.values()))}
    lines = ["[project]", 'name = "wheelbisect-cell"', 'version = "0"']
    lines += [f"dependencies = {json.dumps(list(homes))}", "[tool.uv.sources]"]
    lines += [f'"{package}" = {{ index = "{names[home]}" }}' for package, home in homes.items()]
    for home, name in names.items():
        lines += ["[[tool.uv.index]]", f'name = "{name}"', "explicit = true"]
        lines.append(f"url = {json.dumps(home.url, ensure_ascii=False)}")
        if home.is_flat:
            lines.append('format = "flat"')
    # It belongs to no workspace, whatever lies above the temporary folder.
    return [*lines, "[tool.uv.workspace]"]


def needed(lines: Iterable[str], unbound: Collection[str] = ()) -> list[Requirement]:
    """The packages in uv's answer that the job's requirements lead to, and not only the project.

    An `unbound` package may be a stranger's, so what it requires is not followed.
    """
    items: dict[str, Requirement] = {}
    needs: dict[str, list[str]] = {}
    waiting: list[str] = []
    for line in lines:
        item = requirement_in(line)
        name: str = canonicalize_name(item.name)
        items[name] = item
        for user in line.partition(_VIA)[2].split(", "):
            if user.startswith("-r "):
                waiting.append(name)
            else:
                needs.setdefault(user, []).append(name)
    reached: set[str] = set()
    while waiting:
        name = waiting.pop()
        if name not in reached and name not in unbound:
            waiting += needs.get(name, [])
        reached.add(name)
    return [item for name, item in items.items() if name in reached]


def requirement_in(line: str) -> Requirement:
    return Requirement(line.partition(_VIA)[0].strip())
