"""Requirements that admit the baseline, and no combination that was found bad."""

from collections.abc import Collection, Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelbisect.report.result import Result
from wheelbisect.search.model import Cell
from wheelbisect.search.standing import Standing


def make_pins(
    axes: Mapping[str, Sequence[str]],
    baseline: Cell,
    standings: Mapping[Cell, Standing],
    measured: Collection[Cell],
    published: Mapping[str, Sequence[str]],
    copies: Mapping[str, Collection[str]],
) -> dict[str, str]:
    """Grows a box of versions from the baseline, one axis at a time. Copies are never pinned."""
    box = {package: {version} for package, version in baseline}
    cells = {cell: dict(cell) for cell in standings if len(cell) == len(axes)}
    pins = {}
    # Where it takes a pair, the later axis is the one held back: rather a library than torch.
    for package in sorted(axes, key=lambda name: name != "torch"):
        others = [name for name in axes if name != package]
        inside = [c for c, v in cells.items() if all(v[name] in box[name] for name in others)]
        refused = {cells[c][package] for c in inside if standings[c] != Standing.GOOD}
        good = {cells[c][package] for c in inside if c in measured} - refused
        releases = sorted({*axes[package], *published[package]}, key=Version)
        unpinned = copies.get(package, ())
        admitted = [
            r for r in _admitted(releases, good - {*unpinned}, refused) if r not in unpinned
        ]
        if admitted:
            home = dict(baseline)[package]
            home = admitted[0] if home in unpinned else home
            wheels = [release for release in releases if release not in unpinned]
            box[package] = set(admitted)
            pins[package] = package + _specifier(wheels, admitted, refused, home)
    return {package: pins[package] for package in axes if package in pins}


def _admitted(releases: Sequence[str], good: set[str], refused: set[str]) -> list[str]:
    """The good releases, and those between two good ones with nothing refused between."""
    admitted: list[str] = []
    waiting: list[str] | None = None
    for release in releases:
        if release in good:
            admitted += [*(waiting or []), release]
            waiting = []
        elif release in refused:
            waiting = None
        elif waiting is not None:
            waiting.append(release)
    return admitted


def _specifier(
    releases: Sequence[str], admitted: Sequence[str], refused: set[str], baseline: str
) -> str:
    low, high = Version(admitted[0]).public, Version(admitted[-1]).public
    inside = set(admitted)
    outside = [release for release in releases if release not in inside]
    later = [Version(r).public for r in outside if Version(Version(r).public) > Version(high)]
    upper = f"<={high}"
    if any(Version(release) > Version(high) for release in refused) and later:
        # `<2.0` would shut out a good 2.0rc1.
        upper = f"<{later[0]}" if SpecifierSet(f"<{later[0]}").contains(high, True) else upper
    bounds = f">={low},{upper}"
    holes = [f"!={release}" for release in outside if SpecifierSet(bounds).contains(release, True)]
    text = (
        f"=={admitted[0]}"
        if (low, upper) == (high, f"<={high}") and not holes
        else ",".join([bounds, *holes])
    )
    # Local builds of one release cannot always be told apart by ranges.
    return text if SpecifierSet(text).contains(baseline, True) else f"==={baseline}"


def render_pins(result: Result) -> str:
    """A requirements file, which also serves as constraints or as uv's overrides."""
    comments = [f"{result.tool}: {result.verdict}" + ("" if result.pins else ", and no pin")]
    if any(install.form == "uv" for install in result.installs):
        comments.append("torch requires other releases. Give this file to uv as --overrides, or")
        comments.append("install torch first, and then: pip install --no-deps -r THIS_FILE")
    lines = [*(f"# {comment}" for comment in comments), *result.pins]
    return "".join(" ".join(line.splitlines()) + "\n" for line in lines)
