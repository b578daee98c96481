"""Version ranges: `9.1..9.7`, `9.5..`, `..9.7`, `9.1`, comma lists and PEP 440 specifiers.

`latest` is the newest release. A list may also name places that hold a library: `system`, or a
folder.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import InvalidVersion, Version

from wheelbisect import nvidia
from wheelbisect.errors import BadInputError
from wheelbisect.system.libraries import copy_under

SYSTEM = "system"
_LATEST = "latest"
_LATEST_ALONE = re.compile(r"latest(\s*\.\.\s*(latest)?)?", re.IGNORECASE)
_FORMS = "Write 9.1..9.7, 9.5.., ..9.7, 9.1, latest, a comma list of those, or '>=9.1,<9.8'."


@dataclass(frozen=True)
class _Span:
    low: Version | None
    high: Version | None

    @property
    def has_prereleases(self) -> bool:
        return self.low != self.high and any(e and e.is_prerelease for e in (self.low, self.high))

    def holds(self, version: Version) -> bool:
        return (self.low is None or _order(version, self.low) >= 0) and (
            self.high is None or _order(version, self.high) <= 0
        )


@dataclass(frozen=True)
class Range:
    text: str
    spans: tuple[_Span, ...]
    specifiers: tuple[Specifier, ...]
    named: frozenset[str]
    places: tuple[str, ...]
    wants_latest: bool = False  # it holds that release only after `among`

    def among(self, releases: Iterable[Version]) -> "Range":
        """With `latest` as the newest of these releases that the specifiers allow."""
        allowed = (v for v in releases if all(s.contains(v, True) for s in self.specifiers))
        if not self.wants_latest or not (newest := max(allowed, default=None)):
            return self
        return replace(self, spans=(*self.spans, _Span(*[Version(newest.public)] * 2)))

    def holds(self, version: Version) -> bool:
        only_specifiers = bool(self.specifiers and not self.spans and not self.wants_latest)
        in_span = only_specifiers or any(span.holds(version) for span in self.spans)
        return in_span and not self.excludes(version)

    def excludes(self, version: Version) -> bool:
        """In so many words. A release that a list merely lacks is not excluded."""
        return not all(s.contains(version, prereleases=True) for s in self.specifiers)

    def takes(self, version: Version, pre: bool = False) -> bool:
        """A pre-release must be asked for: by name, by an end that is one too, or with `pre`."""
        bounds = (s for s in self.specifiers if s.operator in ("<", "<=", ">", ">=", "~="))
        is_asked = pre or self.names(version) or any(bound.prereleases for bound in bounds)
        is_asked |= any(span.has_prereleases and span.holds(version) for span in self.spans)
        return self.holds(version) and (is_asked or not version.is_prerelease)

    def names(self, version: Version) -> bool:
        """Whether the user wrote this very version, which admits a yanked or pre-release one."""
        return str(version) in self.named or version.public in self.named

    def names_only(self, versions: Sequence[Version]) -> bool:
        """Whether each item is a place, or a prefix of one of these versions."""
        prefixes = all(
            s.low and s.low == s.high and any(map(s.holds, versions)) for s in self.spans
        )
        return prefixes and not self.specifiers and not self.wants_latest


def parse_range(text: str) -> Range:
    items = [item for part in text.split(",") if (item := part.strip())]
    if not items:
        raise BadInputError("a version range is empty", _FORMS)
    places = [_place(item) for item in items if is_place(item)]
    latest = [item for item in items if _LATEST_ALONE.fullmatch(item) and not is_place(item)]
    versions = [item for item in items if not is_place(item) and item not in latest]
    try:
        specifiers = [Specifier(item) for item in versions if item[0] in "<>=!~"]
        spans = [_parse_span(item) for item in versions if item[0] not in "<>=!~"]
    except (InvalidSpecifier, InvalidVersion):
        raise BadInputError(f"{text.strip()!r} is not a version range", _FORMS) from None
    named = {str(end) for span in spans for end in (span.low, span.high) if end}
    named |= {s.version for s in specifiers if s.operator in ("==", "===")}
    parts = tuple(spans), tuple(specifiers), frozenset(named), tuple(places)
    return Range(",".join(items), *parts, wants_latest=bool(latest))


def is_place(item: str) -> bool:
    """A folder's name alone would do too, but `9.3` is always a version."""
    is_folder = item[:1].isalpha() and Path(item[:255]).is_dir()
    if is_folder and item.lower() == _LATEST:
        return any(copy_under(library, Path(item)) for library in nvidia.TITLES)
    return item.lower() == SYSTEM or "/" in item or is_folder


def _place(item: str) -> str:
    return SYSTEM if item.lower() == SYSTEM else str(Path(item).expanduser().resolve())


def newest_of_each_minor(versions: Iterable[Version]) -> list[Version]:
    return list({(v.epoch, v.major, v.minor): v for v in sorted(versions)}.values())


def _parse_span(item: str) -> _Span:
    left, dots, right = item.partition("..")
    right = "" if right.strip().lower() == _LATEST else right
    low, high = (Version(end) if end.strip() else None for end in (left, right if dots else left))
    if low and high and _order(low, high) > 0:
        raise BadInputError(
            f"the range {item} is reversed", f"Put the older version first: {high}..{low}."
        )
    return _Span(low, high)


def _order(version: Version, end: Version) -> int:
    """Negative before `end`, positive after it, and 0 within it when it is read as a prefix."""
    if str(end) != end.base_version:
        whole = version if end.local else Version(version.public)
        return (whole > end) - (whole < end)
    length = len(end.release)
    prefix = (version.epoch, *(version.release + (0,) * length)[:length])
    bound = (end.epoch, *end.release)
    return (prefix > bound) - (prefix < bound)
