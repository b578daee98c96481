"""The pins as a requirements file, and what each one rests on in words."""

from collections.abc import Iterator

from wheelbisect.phrases import figure_names
from wheelbisect.result import Bounds, Edge, Install, Result, losses


def render_pins(result: Result) -> str:
    """A requirements file, which also serves as constraints or as uv's overrides."""
    comments = [f"{result.tool}: {result.verdict}" + ("" if result.pins else ", and no pin")]
    if any(install.form == "uv" for install in result.installs):
        comments.append("torch requires other releases. Give this file to uv as --overrides, or")
        comments.append("install torch first, and then: pip install --no-deps -r THIS_FILE")
    lines = [*(f"# {comment}" for comment in comments), *result.pins, *result.holds]
    return "".join(" ".join(line.splitlines()) + "\n" for line in lines)


def own_install(result: Result) -> Install | None:
    """The one way to show first: the project's own, or else pip's, which needs no file."""
    if result.verdict not in ("regression", "fixed") or not result.installs:
        return None
    first = result.installs[0]
    if first.form == "uv":
        return next((each for each in result.installs if each.form == "pip"), first)
    return first


def explain_bounds(result: Result) -> Iterator[str]:
    for package, bounds in result.bounds.items():
        prefix = f"{package}: " if len(result.axes) > 1 else ""
        yield prefix + " ".join(_admitted(bounds))
        yield f"{prefix}{_edge('lower', bounds.lower)} {_edge('upper', bounds.upper)}"
        if bounds.every_release_loses:
            yield prefix + _trade_off(result, package, bounds)
    if result.holds:
        yield f"Install it with the dependencies that it ran with: {', '.join(result.holds)}."
    if result.tested:
        yield f"Not at fault, and so not pinned. Tested: {' and '.join(result.tested)}."
    if len(result.bounds) > 1:
        yield "A release counts as measured if it ran beside any allowed release of the others."


def _admitted(bounds: Bounds) -> Iterator[str]:
    groups = {
        "Allowed and measured": bounds.measured,
        "Allowed, and measured on some cases only": bounds.partly_measured,
        "Allowed, since they lie between two good releases": bounds.inferred,
        "Shut out": [release for release in bounds.shut_out if release not in bounds.not_run],
        "Left out, since they did not run": bounds.not_run,
    }
    for title, releases in groups.items():
        if releases:
            yield f"{title}: {', '.join(releases)}."


def _edge(side: str, edge: Edge) -> str:
    beyond, verb = ("older", "begins") if side == "lower" else ("newer", "ends")
    return {
        "worse": f"It keeps out {beyond} releases, which measured worse.",
        "unmeasured": f"It {verb} at the last release that is known to be good.",
        "range": f"It {verb} where the range does: no {beyond} release was tried.",
    }[edge]


def _trade_off(result: Result, package: str, bounds: Bounds) -> str:
    kept = (bounds.measured or bounds.partly_measured)[-1]
    worse = [
        f"{version} at {figure_names(result, losses(result, package, version))}"
        for version in (kept, *bounds.shut_out[:1])
        if any(losses(result, package, version))
    ]
    return (
        f"Every release measured is worse than another in some way: {'; '.join(worse)}."
        " The pin keeps to the baseline, so weigh which matters for your job."
    )
