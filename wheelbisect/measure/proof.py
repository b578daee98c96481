"""Checks that a sample ran the environment's own libraries, and whether it used them at all."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.envs.environment import Environment
from wheelbisect.envs.loader import bundled_shims
from wheelbisect.measure.process import Event
from wheelbisect.search.model import Loaded

# The shim and the graph library are mapped by an import or a version call. These need real work.
_CUDNN_ENGINES = re.compile(r"libcudnn_(engines|ops|cnn|adv|heuristic)")


@dataclass
class Proof:
    loaded: dict[str, Loaded] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    unimported: list[str] = field(default_factory=list)
    problem: str = ""


def check_proof(
    events: Sequence[Event],
    environment: Environment,
    versions: Mapping[str, Version],
    modules: Mapping[str, Sequence[str]],
) -> Proof:
    """`modules` holds the top-level modules of each axis that is no NVIDIA library."""
    mapped = {Path(file) for event in events for file in event.files}
    reported = {Path(file): said for event in events for file, said in event.versions.items()}
    imported = {pair for event in events for pair in event.modules.items()}
    problems = [
        f"{file} was imported instead of the environment's copy"
        for name, file in sorted(imported)
        if file and not environment.holds_module(name, Path(file))
    ]
    seen = {name for name, _ in imported}
    proof = Proof(unimported=[p for p, names in modules.items() if names and not seen & {*names}])
    own_files = {file.resolve() for files in environment.libraries.values() for file in files}
    for package, files in environment.libraries.items():
        library = nvidia.library_of(package) or ""
        kin = sorted(file for file in mapped if nvidia.LIBRARY_FILES[library].match(file.name))
        problems += [
            f"{file} was loaded, which is not part of {package} {versions[package]}"
            for file in kin
            if file not in own_files and not _is_bundled_shim(file, environment)
        ]
        if own := [file for file in files if file.resolve() in kin]:
            said = next(filter(None, (reported.get(file.resolve()) for file in own)), None)
            if said and Version(said).release != (*versions[package].release, 0, 0)[:3]:
                problems.append(f"{own[0]} reports version {said}, not {versions[package]}")
            names = sorted(str(file.relative_to(environment.site_packages)) for file in own)
            proof.loaded[package] = Loaded(said, names)
            if any(_CUDNN_ENGINES.match(file.name) for file in own):
                proof.used.add(package)
    proof.problem = problems[0] if problems else ""
    return proof


def _is_bundled_shim(file: Path, environment: Environment) -> bool:
    """Such a shim holds no kernels, and the sub-libraries that it opens are checked."""
    return file in bundled_shims(environment)
