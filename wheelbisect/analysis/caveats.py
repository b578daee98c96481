"""What a verdict does not cover. These stand beside it, and not among the notes."""

from collections import defaultdict
from collections.abc import Iterator

from packaging.version import Version

from wheelbisect import phrases
from wheelbisect.model import FAILURES, Inventory, Precautions
from wheelbisect.phrases import clip, listing
from wheelbisect.result import Result
from wheelbisect.search.judge import Assessment
from wheelbisect.search.search import Outcome

_MOST_REASONS = 3
_LONGEST_REASON = 160


def make_caveats(
    result: Result,
    known: Assessment,
    outcome: Outcome,
    inventory: Inventory,
    precautions: Precautions,
) -> list[str]:
    return [
        *_job_files(result, precautions),
        *_moved_baseline(result, known, outcome),
        *_not_run(result),
        *_unclear_figures(result),
        *_failed_everywhere(result),
        *_yanked(result, inventory),
        *_few_passes(result, known),
        *_uncompared(result),
    ]


def _job_files(result: Result, precautions: Precautions) -> Iterator[str]:
    if precautions.shared_files:
        yield (
            f"Have the job keep {listing(precautions.shared_files)} by a path relative to the"
            " working folder, or under $VIRTUAL_ENV. If it is the same for every release, touch it:"
            " it is then an input."
        )
    elif precautions.hidden_files and result.figures:
        yield f"The job creates {listing(precautions.hidden_files)}, so each sample had its own."
    elif precautions.hidden_files:
        yield (
            f"The job creates {listing(precautions.hidden_files)}, so each environment had its own."
            " The work of making it shows only in cold."
        )
    if precautions.why_serial:
        yield f"The processes ran one at a time, since {precautions.why_serial}."


def _moved_baseline(result: Result, known: Assessment, outcome: Outcome) -> Iterator[str]:
    baseline = phrases.cell(result, result.baseline)
    if outcome.given_up:
        installed = phrases.versions(outcome.given_up)
        yield f"The installed {installed} is no good baseline, so {baseline} took its place."
    first = {p: known.question.baselines.get(p, versions[0]) for p, versions in result.axes.items()}
    for cell in result.cells:
        if cell.versions == first != result.baseline and cell.status != "ok":
            text = (
                f"The baseline is {baseline}, since {phrases.versions(first)} is {cell.status}"
                f" ({clip(cell.detail, _LONGEST_REASON)}). A change up to there cannot be seen."
            )
            if cell.status in FAILURES:
                text += " For the release that fixes that, add --find fix."
            if cell.status == "crashed":
                text += " If a dependency is too new for it, hold that with --with."
            yield text
    failing = [case for case in known.question.cases if known.evidence.home.fails(case)]
    if failing and result.find != "fix" and known.working_cases and not result.states:
        tip = "For the release that fixes it, add --find fix."
        yield f"{listing(failing)} fails in the baseline. {tip}"


def _not_run(result: Result) -> Iterator[str]:
    """Cases that did none of their work, in all cells or in some."""
    if not any(cell.judgement == "baseline" for cell in result.cells):
        return
    idle: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for cell in result.cells:
        name = phrases.cell_name(result, cell.versions)
        for case, report in cell.cases.items():
            if report.status in ("skipped", "unsupported"):
                idle[report.detail][case].append(name)
        if not cell.cases and cell.status != "ok":
            idle[f"{cell.status}: {cell.detail}"]["any case"].append(name)
    for reason, cases in list(idle.items())[:_MOST_REASONS]:
        names = list(dict.fromkeys(name for each in cases.values() for name in each))
        where = "any environment" if len(names) == len(result.cells) else listing(names)
        yield f"Nothing is known of {listing(cases)} in {where} ({clip(reason, _LONGEST_REASON)})."
    if len(idle) > _MOST_REASONS:
        yield "More did not run, as the table shows."


def _unclear_figures(result: Result) -> Iterator[str]:
    if result.unclear_figures:
        names = listing(result.unclear_figures)
        yield (
            f"Left out, since nothing says whether more is better: {names}."
            " Give --higher-is-better or --lower-is-better."
        )


def _failed_everywhere(result: Result) -> Iterator[str]:
    if result.find == "fix" or not any(cell.judgement == "baseline" for cell in result.cells):
        return
    broken = []
    for case in result.cases:
        statuses = {cell.cases[case].status for cell in result.cells if case in cell.cases}
        if statuses and statuses <= set(FAILURES):
            broken.append(case)
    if broken:
        yield f"Nothing is known of {listing(broken)}, which failed everywhere."


def _yanked(result: Result, inventory: Inventory) -> Iterator[str]:
    for package, axis in result.axes.items():
        yanked = [version for version in inventory.yanked.get(package, ()) if version not in axis]
        inside = [v for v in yanked if Version(axis[0]) < Version(v) < Version(axis[-1])]
        if inside and not (result.states and not result.culprits):
            yield f"Yanked, and so not run: {package} {listing(inside, 8)}."


def _few_passes(result: Result, known: Assessment) -> Iterator[str]:
    evidence = known.evidence
    if evidence.erratic and result.verdict != "inconclusive":
        erratic = listing(sorted(evidence.erratic))
        yield f"{erratic} fails at times in the baseline too, so that blames no release."
    passes = []
    for end in (evidence[line.cells[-1]] for line in known.lines):
        passes += [end.full_passes[case] for case in known.question.untimed if end.works(case)]
    if result.verdict == "clean" and passes and min(passes) < known.policy.passes_for_clean:
        yield f"It passed only {min(passes)} runs, so a failure that comes at times could hide."


def _uncompared(result: Result) -> Iterator[str]:
    cases = defaultdict(list)
    for case, reason in result.uncompared.items():
        cases[reason].append(case)
    if cases:
        parts = (f"{listing(names)} ({reason})" for reason, names in cases.items())
        yield f"Not compared for wrong results: {listing(parts, _MOST_REASONS)}."
