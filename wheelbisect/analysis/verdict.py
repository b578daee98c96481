"""The verdict of a run, and why it is inconclusive if it is."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelbisect.model import Cell, Judgement, label
from wheelbisect.phrases import counted, listing
from wheelbisect.result import Verdict
from wheelbisect.search.judge import Assessment
from wheelbisect.search.priorities import candidates_that_matter
from wheelbisect.search.search import Outcome
from wheelbisect.search.settling import may_be_better


class Doubt(NamedTuple):
    """Why a run is inconclusive."""

    reason: str
    remedy: str = ""
    is_close: bool = False  # it hangs on an interval that holds the threshold


def decide_verdict(
    known: Assessment, outcome: Outcome, shared_files: Sequence[str] = ()
) -> tuple[Verdict, Doubt | None]:
    seeks_fix = known.question.find == "fix"
    doubt = next(_doubts_about_any_answer(known, shared_files), None)
    if not doubt and known.is_decided:
        return ("fixed" if seeks_fix else "regression"), None
    unsettled = _doubts_about_no_fix(known) if seeks_fix else _doubts_about_clean(known)
    for doubts in (_doubts_about_what_ran(known), unsettled, _doubts_about_the_run(known, outcome)):
        doubt = doubt or next(doubts, None)
    if doubt:
        return "inconclusive", doubt
    return ("not-fixed" if seeks_fix else "clean"), None


def doubt_about_tests(names: Sequence[str]) -> Doubt:
    return Doubt(
        f"{listing(names)} fails with every release here, and is not known to fail for you",
        "Add what it lacks with --with, --extra or --group, or give --skip pytest:NAME.",
    )


def idle_cases(known: Assessment, cell: Cell) -> list[str]:
    """Those that work in the baseline, and did none of their work here."""
    return [case for case in known.working_cases if known.evidence[cell].is_idle(case)]


def unused_axes(known: Assessment) -> list[str]:
    records = known.evidence.records.values()
    ran = [record.unimported or set() for record in records if record.passed]
    unimported = set.intersection(*ran) if ran else set()
    unimported -= {step.line.package for step in known.steps}  # a package of programs or data, say
    used = {package for record in records for package in record.used}
    return [p for p in known.question.axes if p not in used or p in unimported]


def unproven_cases(known: Assessment) -> list[str]:
    return sorted({case for record in known.evidence.records.values() for case in record.unproven})


def _doubts_about_any_answer(known: Assessment, shared_files: Sequence[str]) -> Iterator[Doubt]:
    if not known.evidence.home.passed and known.compares_figures:
        remedy = "Fix its failure, or choose another --baseline."
        if known.baseline_fails and not known.question.lines:
            remedy += " To look for a release that fixes it, add --find fix."
        yield Doubt("the baseline could not be measured", remedy)
    if shared_files:
        reason = f"every environment read {listing(shared_files)}, which one of them made"
        yield Doubt(reason, "Have the job keep that file by a relative path.")


def _doubts_about_what_ran(known: Assessment) -> Iterator[Doubt]:
    evidence, question, baseline = known.evidence, known.question, known.baseline
    erratic = sorted(evidence.erratic & question.untimed)
    if erratic:
        reason = f"{listing(erratic)} fails at times in the baseline too"
        yield Doubt(reason, "Leave it out with --skip.")
    compared = [cell for cell in evidence.records if cell != baseline and _is_compared(known, cell)]
    if not compared:
        reason = "fewer than two releases could be compared"
        yield Doubt(reason, "Widen the range, to two releases that run.")
    # Of two states, it is the job as a whole that is asked about.
    unused = unused_axes(known)
    if unused and not question.lines and known.compares_figures:
        yield Doubt(f"no case used {' or '.join(unused)}", "Give a --workload that uses it.")
    unproven = unproven_cases(known)
    if unproven:
        reason = f"nothing shows that {' or '.join(unproven)} ran the releases under test"
        yield Doubt(reason, "Start the job with plain `python`.")
    newest = tuple((package, versions[-1]) for package, versions in question.axes.items())
    if question.lines:
        newest = next(cell for cell in reversed(question.lines[-1].cells) if cell != baseline)
    if newest not in (baseline, *compared):
        yield Doubt(
            "the newest release could not be measured", "End the range at a release that runs."
        )
    for cell, record in evidence.records.items():
        idle = idle_cases(known, cell)
        if idle and not record.is_dead:
            reason = f"{listing(idle)} did no work with {label(cell, baseline)}"
            yield Doubt(reason, "Leave it out with --skip, or that release with !=.")


def _is_compared(known: Assessment, cell: Cell) -> bool:
    evidence, record = known.evidence, known.evidence[cell]
    if record.void:
        return False
    if (
        record.failures.total()
        or evidence.against_reference(cell).count[evidence.columns.steady].any()
    ):
        return True
    is_untimed = known.question.untimed if known.compares_figures else known.question.cases
    return any(record.passed[case] for case in is_untimed)


def _doubts_about_clean(known: Assessment) -> Iterator[Doubt]:
    evidence = known.evidence
    # What lies past a harm that is no regression is older than a baseline that nobody chose.
    cells = [cell for cell in evidence.records if cell not in known.shut_out]
    suspects = [cell for cell in cells if known.cell(cell) == Judgement.SUSPECT]
    for cell in suspects:
        failed = [case for case in known.working_cases if evidence[cell].fails(case)]
        failed += [each.case for each in evidence.unrepeated_crashes if each.cell == cell]
        if failed:
            reason = f"{listing(dict.fromkeys(failed))} failed with {label(cell, known.baseline)}"
            yield Doubt(
                f"{reason}, but too seldom to be confirmed", "Make the failure more likely."
            )
    for cell in known.calls.incomplete:
        reason = f"{label(cell, known.baseline)} had no room for calls that the baseline ran"
        yield Doubt(reason, "Free the card's memory, or give --serial.")
    if suspects:
        yield Doubt(
            "a release looks worse than the baseline, but that is not confirmed", is_close=True
        )
    table, unresolved = evidence.table(), 0
    for cell in set(known.probes) & set(cells):
        if known.cell(cell) != Judgement.WORSE:
            due = evidence.columns.steady & evidence[cell].may_run & evidence.has_reference()
            due &= ~evidence.is_reference(cell)
            unresolved += int((due & (known.figures[table.row(cell)] > Judgement.NOT_WORSE)).sum())
    if unresolved:
        yield Doubt(
            f"the timings are too noisy to tell in {counted(unresolved, 'comparison')}",
            is_close=True,
        )


def _doubts_about_no_fix(known: Assessment) -> Iterator[Doubt]:
    evidence, home = known.evidence, known.evidence.home
    later = [cell for cell in known.probes if cell != known.baseline]
    is_call_better = any(not each.is_worse for each in known.calls.doubts)
    if is_call_better or any(not each.is_worse for each in candidates_that_matter(known)):
        yield Doubt("a release looks better than the baseline, but that is not confirmed")
    if known.baseline_fails:
        for cell in later:
            if any(home.fails(case) and evidence[cell].works(case) for case in home.failures):
                yield Doubt(f"{label(cell, known.baseline)} passed, but that may have been luck")
        return
    for cell in later:
        failing = [case for case in known.working_cases if evidence[cell].fails(case)]
        if failing:
            where = label(cell, known.baseline)
            reason = f"{listing(failing)} works in the baseline, and not with {where}"
            yield Doubt(reason, "To place that, leave out --find fix.")
    rows = [evidence.table().row(cell) for cell in later]
    if may_be_better(known)[rows].any():
        yield Doubt("some intervals still allow a gain of the threshold")


def _doubts_about_the_run(known: Assessment, outcome: Outcome) -> Iterator[Doubt]:
    evidence = known.evidence
    if outcome.given_up:
        reason = "what is installed looked bad, but that was not found again"
        yield Doubt(reason, "Name a good release with --baseline.")
    for cell in known.probes:
        record = evidence[cell]
        if outcome.stopped and not (record.void or all(map(record.has_run, known.question.cases))):
            yield Doubt("the run ended before every case had run")
    if outcome.stopped == "interrupted":
        yield Doubt("the run was interrupted")
