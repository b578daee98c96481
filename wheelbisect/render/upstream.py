"""One explained finding: as `report.md` for the package's maintainers, and for the terminal."""

import re
from collections.abc import Iterator

from wheelbisect import phrases
from wheelbisect.model import IMPORT, shown
from wheelbisect.redact.public import public_value
from wheelbisect.render import causes, markup, setup, sweeps, terminal
from wheelbisect.render.findings import size
from wheelbisect.render.public import public_finding
from wheelbisect.render.tables import Table
from wheelbisect.result import ChangedCall, Finding, Result, worst_call

# The libraries whose versions the issue forms of cuDNN and PyTorch ask for.
_ASKED_FOR = re.compile(r"torch$|nvidia-(cudnn|cublas|cuda-runtime|cuda-nvrtc)(-cu\d+)?$")
_METHOD = (
    "Ratios are of bad to good, from pairs of fresh processes, with 99% intervals. Only the"
    " packages above differ between the two sides."
)
_PLANS = (
    "Of the reproducer on the bad side, with CUDNN_FRONTEND_LOG_INFO=10. For the back end's log,"
    " run it with CUDNN_LOGLEVEL_DBG=3 and CUDNN_LOGDEST_DBG=stdout."
)
_SYMPTOMS = {"wrong-result": "gives another result", "fails": "fails", "fixed": "is fixed"}
_FIGURES = {"first": "the first call, ", "cold": "a start with empty caches, "}


def render_upstream(result: Result, finding: Finding) -> str:
    public = public_finding(result, finding)
    sections = list(_sections(result, public))
    if finding.calls:
        sections += _kernels(worst_call(result, finding))
    if public.workarounds or not finding.calls:
        sections += _workarounds(public)
    sections += _plans(public)
    return "\n\n".join(filter(None, [*sections, *_ending(result, public)])) + "\n"


def _sections(result: Result, finding: Finding) -> Iterator[str]:
    package, before, after = finding.package, shown(finding.before), shown(finding.after)
    yield f"# {markup.escape(_title(result, finding))}"
    said = [f"In the job: {_size(result, finding)}."] if finding.ratio else []
    why = causes.cause(finding)
    if why:
        said.append(f"Cause: {why}.")
    if finding.detail and not finding.operations:
        said.append(f"What happens: {finding.detail}.")
    if len(finding.calls) > 1:
        said.append(f"It is one of {len(finding.calls)} calls that changed so. {finding.common}")
    said.append(phrases.engines(finding.engines))
    lesson = causes.heuristic_or_kernels(finding)
    if lesson:
        said.append(f"At fault: {lesson}.")
    if not finding.is_gain:
        said.append(f"Expected: what it does with {before}.")
    yield markup.bullets(filter(None, said))
    yield "## Versions"
    yield markup.render_table(_versions(result, finding))
    sides = {cell.versions.get(package): cell.caveat for cell in result.cells if cell.caveat}
    yield markup.bullets(f"With {v}: {sides[v]}." for v in (before, after) if v in sides)
    if finding.untested:
        yield markup.paragraph(f"Not measured in between: {phrases.listing(finding.untested, 12)}.")
    yield from _reproducer(result, finding)
    table = markup.render_table(causes.costs_table(finding))
    if table:
        yield f"## Calls and kernels\n\nIn one call of the job, under a tracer.\n\n{table}"


def _kernels(change: ChangedCall) -> Iterator[str]:
    """A calls file can name only torch's own operators, so these are public."""
    for release, names in zip((change.before, change.after), change.kernels, strict=True):
        if names:
            yield f"Kernels with {markup.escape(public_value(change.package, release, 'it'))}:"
            yield markup.block(list(map(phrases.kernel, names)), "text")


def _workarounds(finding: Finding) -> Iterator[str]:
    yield "## Workarounds"
    yield markup.render_table(causes.workarounds_table(finding)) or "No known switch bears on it."
    yield "\n".join(
        f"- {markup.code(each.setting)} is documented at {markup.link(each.source)}"
        for each in finding.workarounds
        if each.cures and each.source
    )
    for each in finding.workarounds:
        if each.cures and each.file:
            yield f"The file for {markup.code(each.setting)}:"
            yield markup.block(each.file.splitlines(), "json")


def _plans(finding: Finding) -> Iterator[str]:
    if finding.plans:
        yield "## cuDNN's front-end log"
        yield markup.paragraph(_PLANS)
        yield markup.folded("The log", markup.block(finding.plans.splitlines(), "text"))


def _ending(result: Result, finding: Finding) -> Iterator[str]:
    yield "## Machine"
    yield markup.bullets(setup.hardware_lines(result))
    if finding.ratio:
        yield markup.paragraph(_METHOD)
    yield "## Where to file it"
    places = " or ".join(map(markup.link, finding.trackers))
    yield places or markup.paragraph(f"The metadata of {finding.package} names no tracker.")


def _title(result: Result, finding: Finding) -> str:
    subject = finding.operations[0].name if causes.is_one_call(finding) else "A job"
    if finding.kind in ("slower", "faster"):
        symptom = f"is {finding.kind}"
    else:
        symptom = _SYMPTOMS.get(finding.kind, f"takes {phrases.change(result, finding)}")
    title = f"{subject} {symptom} with {finding.package} {shown(finding.after)}"
    if finding.ratio:
        return f"{title} than with {shown(finding.before)}"
    return f"{title}, unlike {shown(finding.before)}"


def _size(result: Result, finding: Finding) -> str:
    assert finding.ratio
    figure = "the import, " if finding.case == IMPORT else _FIGURES.get(finding.metric, "")
    ratio = phrases.ratio_text(finding.ratio, finding.interval)
    return f"{figure}{phrases.change(result, finding)}, a ratio of {ratio}"


def _versions(result: Result, finding: Finding) -> Table:
    rows = [[finding.package, shown(finding.before), shown(finding.after)]]
    rows += [[name, old or "none", new or "none"] for name, (old, new) in finding.moved.items()]
    called = {each.name.partition(".")[0] for each in finding.operations}
    if result.machine.gpu:
        called |= {name for name in result.fixed if _ASKED_FOR.match(name)}
    held = {
        **{p: public_value(p, v, "(C)") for p, v in result.fixed.items() if p in called},
        **finding.given,
    }
    rows += [[name, version, version] for name, version in held.items()]
    headers = ["bad", "good"] if finding.is_gain else ["good", "bad"]
    return Table("", ["", *headers], [*rows, ["Python", result.python, result.python]])


def _reproducer(result: Result, finding: Finding) -> Iterator[str]:
    found = finding.reproducer
    if not found:
        return
    said = causes.reproduction(result, found)
    if found.is_whole:
        yield "## Reproducer"
        yield markup.paragraph(said)
        yield markup.block(found.script.splitlines(), "python")
    else:
        yield "## No reproducer"
        yield markup.paragraph(said[0].upper() + said[1:])


def render_summary(result: Result, finding: Finding, written: list[str]) -> str:
    lines = [("Finding", f"{phrases.culprit(finding)} ({size(result, finding)})")]
    why = sweeps.about(result, finding) if finding.calls else causes.cause(finding)
    if why:
        lines.append(("Cause", why))
    lines += causes.remedies(result, finding)
    if finding.trackers:
        lines.append(("Report to", " or ".join(finding.trackers)))
    others = phrases.listing(dict.fromkeys(_other_regressions(result, finding)))
    if others:
        lines.append(("Also found", f"{others}; choose one with --case"))
    lines.append(("Written", ", ".join(written)))
    text = terminal.labelled(lines) + "\n"
    table = causes.workarounds_table(finding)
    if table.rows:
        return f"{terminal.render_table(table)}\n\n{text}"
    return text


def _other_regressions(result: Result, finding: Finding) -> Iterator[str]:
    """Their names, as --case takes them."""
    for other in (*result.findings, *result.call_groups):
        if other is finding or other.is_gain:
            continue
        name = other.case if other.calls else f"{other.case}:{other.metric}"
        yield name if other.after == finding.after else f"{name}@{other.after}"
