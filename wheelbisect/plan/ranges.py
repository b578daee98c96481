"""Version ranges: `9.1..9.7`, `9.5..`, `..9.7`, `9.1`, comma lists and PEP 440 specifiers."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import InvalidVersion, Version

from wheelbisect.errors import BadInputError

_FORMS = "Write 9.1..9.7, 9.5.., ..9.7, 9.1, a comma list of those, or '>=9.1,<9.8'."


@dataclass(frozen=True)
class _Span:
    low: Version | None
    high: Version | None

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

    def holds(self, version: Version) -> bool:
        in_span = not self.spans or any(span.holds(version) for span in self.spans)
        return in_span and all(s.contains(version, prereleases=True) for s in self.specifiers)

    def names(self, version: Version) -> bool:
        """Whether the user wrote this very version, which admits a yanked or pre-release one."""
        return str(version) in self.named or version.public in self.named


def parse_range(text: str) -> Range:
    items = [item for part in text.split(",") if (item := part.strip())]
    if not items:
        raise BadInputError("a version range is empty", _FORMS)
    try:
        specifiers = [Specifier(item) for item in items if item[0] in "<>=!~"]
        spans = [_parse_span(item) for item in items if item[0] not in "<>=!~"]
    except (InvalidSpecifier, InvalidVersion):
        raise BadInputError(f"{text.strip()!r} is not a version range", _FORMS) from None
    named = {str(end) for span in spans for end in (span.low, span.high) if end}
    named |= {s.version for s in specifiers if s.operator in ("==", "===")}
    return Range(",".join(items), tuple(spans), tuple(specifiers), frozenset(named))


def newest_of_each_minor(versions: Iterable[Version]) -> list[Version]:
    return list({(v.epoch, v.major, v.minor): v for v in sorted(versions)}.values())


def _parse_span(item: str) -> _Span:
    left, dots, right = item.partition("..")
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
