"""uv.lock, which holds every platform's and every extra's packages. uv says which apply."""

import json
import os
import subprocess
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from wheelbisect.config.project import Part
from wheelbisect.config.states import Locked, git_url, local_path
from wheelbisect.config.states.lock_reader import Entries, LockReader, Table
from wheelbisect.errors import BadInputError


class UvLock(LockReader):
    def parts(self) -> set[Part]:
        groups = self._lock.get("manifest", {}).get("dependency-groups", {})
        parts = {("group", name) for name in groups}
        for root in self._roots():
            about = root.get("metadata", {})
            extras = [*root.get("optional-dependencies", {}), *about.get("provides-extras", ())]
            groups = [*root.get("dev-dependencies", {}), *about.get("requires-dev", {})]
            parts |= {("extra", name) for name in extras} | {("group", name) for name in groups}
        return parts

    def installed(self, parts: Collection[Part]) -> Entries:
        flags = []
        for kind, name in sorted({*parts, *self._default_groups(parts)}):
            flags.append(f"--{kind}={name}")
        own = next((root for root in self._roots() if "." in root["source"].values()), None)
        if own:
            about = f"[project]\nname = {json.dumps(own['name'])}\nversion = '0'\n"
        else:
            about = "[tool.uv.workspace]\n"
            flags.append("--all-packages" if self._roots() else "--script=job.py")
        entries: Entries = {}
        for line in _export(self._file.read(), about, tuple(flags)):
            requirement, _, marker = line.removeprefix("-e ").partition(" ; ")
            if self._holds(marker):
                entry = self._entry(requirement.strip(), parts)
                entries[entry["name"]] = entry
        return entries

    def needs(self, entry: Table) -> Iterable[str]:
        lists = [entry.get("dependencies", ()), *entry.get("optional-dependencies", {}).values()]
        return [needed["name"] for each in lists for needed in each]

    def package(self, entry: Table) -> Locked | None:
        source = entry["source"]
        if git := source.get("git"):
            parts = urlsplit(git)
            subfolder = parse_qs(parts.query).get("subdirectory", [None])[0]
            url = parts._replace(query="", fragment="").geturl()
            return self._locked(entry, git_url(url, parts.fragment, subfolder))
        folder = source.get("editable") or source.get("directory")
        # A copy of the lock that lies away from its project stands for the dependencies alone.
        is_away = folder == "." and not self._path("pyproject.toml").exists()
        if "virtual" in source or is_away:
            return None
        location = folder or source.get("path") or source.get("url", "")
        wheels, index = entry.get("wheels", ()), source.get("registry")
        is_editable, subfolder = "editable" in source, source.get("subdirectory")
        return self._locked(entry, location, is_editable, wheels, index, subfolder)

    def overrides(self) -> Iterator[Requirement]:
        """Those with which it was made, without which its own pins would conflict."""
        manifest = self._lock.get("manifest", {})
        for each in manifest.get("overrides", ()):
            if "name" in each:
                marker = f"; {each['marker']}" if "marker" in each else ""
                extras = f"[{','.join(each.get('extras', ()))}]"
                yield Requirement(f"{each['name']}{extras}{each.get('specifier', '')}{marker}")
        for name in manifest.get("excludes", ()):
            if isinstance(name, str):
                yield Requirement(f"{name}; os_name == ''")

    def _roots(self) -> list[Table]:
        """The project, or else the members of a workspace that has none at its top."""
        entries, members = self._lock["package"], self._lock.get("manifest", {}).get("members", ())
        own = [entry for entry in entries if "." in entry["source"].values()]
        return own or [entry for entry in entries if entry["name"] in members]

    def _default_groups(self, chosen: Collection[Part]) -> set[Part]:
        """But for those that conflict with what is chosen."""
        names = self._project.table("tool", "uv").get("default-groups", ["dev"])
        groups = {part for part in self.parts() if part[0] == "group"}
        if names != "all":
            groups &= {("group", canonicalize_name(name)) for name in names}
        for conflict in self._lock.get("conflicts", ()):
            parts = {pair for each in conflict for pair in each.items() if pair[0] != "package"}
            if parts.intersection(chosen):
                groups -= parts
        return groups

    def _entry(self, line: str, parts: Collection[Part]) -> Table:
        """The lock's entry for a line of uv's, which does not say from which index it comes."""
        found: list[Table] = [entry for entry in self._lock["package"] if _is_meant(entry, line)]
        named = []
        for root in self._roots():
            for kind, name in parts:
                key = "optional-dependencies" if kind == "extra" else "dev-dependencies"
                needs = root.get(key, {}).get(name, ())
                named += [
                    (n["name"], n.get("source")) for n in needs if self._holds(n.get("marker"))
                ]

        def merit(entry: Table) -> tuple[bool, bool]:
            is_here = any(map(self._holds, entry.get("resolution-markers", [""])))
            return (entry["name"], entry["source"]) in named, is_here

        return max(found, key=merit)


def _is_meant(entry: Table, line: str) -> bool:
    """A line is `NAME==VERSION`, `NAME @ URL` or a path."""
    (kind, place), *_ = entry["source"].items()
    if kind == "registry":
        return line == f"{entry['name']}=={entry['version']}"
    if kind in ("git", "url"):
        mark = place.rpartition("#")[2] if kind == "git" else place.rpartition("/")[2]
        return line.startswith(f"{entry['name']} @ ") and unquote(mark) in unquote(line)
    return Path(place) == (local_path(line) or Path(line))


@cache
def _export(lock: str, pyproject: str, flags: tuple[str, ...]) -> list[str]:
    """Beside a project of our own, since the user's may be at another revision, or away."""
    command = [find_uv_bin(), "export", "--frozen", "--offline", "--no-config", "--no-cache"]
    command += ["--no-hashes", "--no-annotate", "--no-header", "--color=never", *flags]
    files = {"pyproject.toml": pyproject, "uv.lock": lock}
    if "--script=job.py" in flags:
        files = {"job.py": "# /// script\n# dependencies = []\n# ///\n", "job.py.lock": lock}
    else:
        command.append("--no-default-groups")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    with TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, "utf-8")
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if done.returncode:
            cause = " ".join(done.stderr.replace(f"{folder}/", "").split()).removeprefix("error: ")
            tip = "Choose with --extra and --group." if "conflict" in cause else "Run uv lock."
            raise BadInputError(f"uv cannot read the lock file: {cause}", tip)
    return [line for line in done.stdout.splitlines() if line.strip()]
