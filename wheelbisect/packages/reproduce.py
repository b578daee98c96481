"""The command that makes the same cells on another machine, whatever has been released since."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.ranges import parse_range
from wheelbisect.model import PYTHON, is_setting
from wheelbisect.packages.index.wheels import IN_BASE
from wheelbisect.packages.plan import Plan
from wheelbisect.redact import anonymise
from wheelbisect.result import Result

_LONGEST_LIST = 12


def reproducing_command(plan: Plan, result: Result) -> list[str]:
    """The command, without this machine's options and those that exact versions replace."""
    options = plan.config.options
    words = ["wheelbisect", result.mode]
    if not options.good:
        words += _axes(plan, result.baseline)
    kept = [key for key, each in options.declared.items() if each.reproduced]
    if options.good or plan.config.built:
        kept += ["with", "with-requirements"]
    words += map(_portable, options.as_flags(kept))
    if PYTHON in plan.axes:
        words += ["--python", ",".join(map(_portable, plan.config.pythons))]
    elif not plan.base:
        python = plan.toolchain.python.version
        words += ["--python", f"{python.major}.{python.minor}"]
    if not options.good:
        words += [*_for_what_was_held(plan, result), *_for_what_moved(plan, result)]
    elif not options.bad:
        words += ["--bad", _portable(plan.config.contents.states[1].name)]
    if options.command:
        words += ["--", *map(_portable, options.command)]
    return words


def _for_what_was_held(plan: Plan, result: Result) -> Iterator[str]:
    for package, version in result.fixed.items():
        own = plan.index.in_base.get(package)
        if package not in plan.config.built and not (own and str(own.version) == version):
            yield from ("--with", f"{package}=={version}")


def _for_what_moved(plan: Plan, result: Result) -> Iterator[str]:
    """The flags for packages that moved: their requirements and a day, for want of one version."""
    for item in (*plan.config.extra_requirements, *map(Requirement, plan.dependencies.added)):
        name = canonicalize_name(item.name)
        is_needed = item.extras or item.url or name not in (*result.fixed, *plan.axes)
        if is_needed and name not in plan.config.built:
            yield from ("--with", anonymise(str(item)))
    has_moved = any(cell.moved for cell in result.cells)
    held = plan.recipe(tuple(result.baseline.items())).wheels.values()
    if has_moved and any(map(plan.index.release_day, held)):
        yield from ("--as-of", str(plan.dependencies.day or datetime.now(UTC).date()))


def _axes(plan: Plan, baseline: Mapping[str, str]) -> Iterator[str]:
    for package, versions in plan.axes.items():
        if is_setting(package):
            continue
        key, copies = nvidia.axis_key(package), plan.copies.get(package, {})
        named = {version: _folder(place) for version, place in copies.items() if place != IN_BASE}
        wheels = [version for version in versions if version not in copies]
        offered = {w.version for w in plan.index.wheels(package) if not w.place}
        text = ",".join([*named.values(), *_exact_range(wheels, offered)])
        if key in (*nvidia.TITLES, "torch"):
            yield from (f"--{key}", text)
        else:
            yield from ("--pkg", f"{key}={text}")
        # A baseline that nobody chose stays so: naming it changes what counts as a regression.
        if key in plan.config.baselines and baseline[package] in (*named, *wheels):
            chosen = baseline[package]
            yield from ("--baseline", f"{key}={named.get(chosen, chosen)}")
    if plan.config.libraries and plan.toolchain.cuda:
        yield from ("--cuda", str(plan.toolchain.cuda))


def _exact_range(versions: Sequence[str], offered: set[Version]) -> list[str]:
    """The items of a range that takes just these versions.

    An item is a prefix, so releases that it would also take are shut out by name.
    """
    if not versions:
        return []
    forms = [list(versions)]
    if len(versions) > _LONGEST_LIST:
        unusual = [v for v in versions if v != Version(v).base_version]
        forms.append([f"{versions[0]}..{versions[-1]}", *unusual])
    chosen = {Version(version).public for version in versions}
    others = sorted(v for v in offered if v.public not in chosen)
    for form in forms:
        takes = parse_range(",".join(form)).takes
        form += dict.fromkeys(f"!={version.public}" for version in others if takes(version))
    return min(forms, key=len)


def _folder(place: str) -> str:
    short = _portable(place)
    return short if "/" in short or "/" not in place else f"./{short}"


def _portable(word: str) -> str:
    """The word with no private path. One inside the working folder becomes relative to it."""
    return anonymise(re.sub(rf"(^|=){re.escape(str(Path.cwd()))}/", r"\1", word))
