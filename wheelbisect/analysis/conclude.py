"""Puts a finished search together into a result."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import asdict, replace

from wheelbisect.analysis import states
from wheelbisect.analysis.caveats import make_caveats
from wheelbisect.analysis.cells import cell_reports
from wheelbisect.analysis.cpu_reference import cpu_references
from wheelbisect.analysis.findings import make_findings, make_small_changes
from wheelbisect.analysis.notes import make_notes, make_remedy
from wheelbisect.analysis.pins import choose_pins, make_bounds
from wheelbisect.analysis.sweeps import SweepAnalysis
from wheelbisect.analysis.verdict import (
    decide_verdict,
    doubt_about_tests,
    unproven_cases,
    unused_axes,
)
from wheelbisect.calls import RecordedJob
from wheelbisect.explanation import FollowUp
from wheelbisect.model import Cell, Inventory, Precautions, Reported
from wheelbisect.redact import anonymise
from wheelbisect.result import Machine, Result, Setup
from wheelbisect.search.judge import Assessment
from wheelbisect.search.search import Outcome
from wheelbisect.search.states import StateSearch


@dataclass(frozen=True)
class Conditions:
    """How the samples were taken."""

    setup: Setup
    machine: Machine
    precautions: Precautions = Precautions()  # noqa: RUF009
    visible_gpus: int = 0
    metric_pattern: str | None = None
    reported: Mapping[str, Reported] = field(default_factory=dict)  # by case
    unclear: Collection[str] = ()  # the figures of which it is not known whether more is better
    wants_cpu_reference: bool = False
    state_names: tuple[str, ...] = ()
    recorded: Mapping[str, RecordedJob] = field(default_factory=dict)  # by case


def reported_cells(outcome: Outcome, found: StateSearch | None) -> list[Cell]:
    """Mixes only steered the search, and are no cells of the result."""
    evidence = outcome.evidence
    if found and found.suspects.symptoms and evidence is found.mixes:
        return list(evidence.question.lines[0].cells)
    return list(evidence.records)


def conclude(
    outcome: Outcome,
    follow_up: FollowUp,
    inventory: Inventory,
    conditions: Conditions,
    found: StateSearch | None = None,
) -> Result:
    """First what was measured and decided, and then the words about that."""
    known, shared_files = Assessment(outcome.evidence), conditions.precautions.shared_files
    question, records = known.question, known.evidence.records.values()
    verdict, doubt = decide_verdict(known, outcome, shared_files)
    if verdict == "clean" and follow_up.only_fails_here:
        verdict, doubt = "inconclusive", doubt_about_tests(follow_up.only_fails_here)
    if found:
        verdict, doubt = states.revise_verdict(found.changes, verdict, doubt)
    pins: dict[str, str] = {}
    tested: dict[str, str] = {}
    if verdict not in ("inconclusive", "not-fixed"):
        pins, tested = choose_pins(known, inventory)
    unused = unused_axes(known)
    rates = {case for case, each in conditions.reported.items() if each.higher_is_better}
    cells = cell_reports(known, reported_cells(outcome, found), inventory, rates)
    swept = SweepAnalysis(known, inventory, follow_up.engines)
    of_calls, call_groups = swept.findings()
    findings = make_findings(known, inventory, follow_up.causes, follow_up.notes_urls, of_calls)
    remainder, rest_is_good = states.describe_the_rest(found) if found else ("", None)
    measured = Result(
        **asdict(replace(conditions.setup, fixed=_held_everywhere(conditions.setup, inventory))),
        mode="bisect" if question.bisect else "grid",
        find=question.find,
        machine=conditions.machine,
        threshold=known.policy.threshold,
        baseline=dict(known.baseline),
        published={package: inventory.published[package] for package in question.axes},
        cells=cells,
        findings=[] if shared_files else findings,
        small_changes=[] if shared_files else make_small_changes(known, inventory),
        sweeps=swept.sweeps(conditions.recorded),
        changed_calls=swept.changed_calls,
        call_groups=call_groups,
        verdict=verdict,
        reason=doubt.reason if doubt else "",
        pins=[pin for package, pin in pins.items() if package not in unused],
        tested=[pin for package, pin in tested.items() if package not in unused],
        unused=unused,
        untimed=[case for case in question.cases if case in question.untimed],
        stopped=outcome.stopped,
        notes=[],
        copies=_copy_names(inventory),
        metric_pattern=conditions.metric_pattern and anonymise(conditions.metric_pattern),
        higher_is_better=bool(rates) and rates == conditions.reported.keys(),
        figures=dict(conditions.reported),
        unclear_figures=list(conditions.unclear),
        served=sorted(question.served - question.reported_by.keys()),
        uncompared=follow_up.uncompared,
        unproven=unproven_cases(known),
        gpu_busy=follow_up.gpu_busy,
        cpu_reference=cpu_references(known, cells, follow_up.on_cpu, rates),
        avoided=dict(sum((record.avoided for record in records), Counter())),
        endured=dict(sum((record.endured for record in records), Counter())),
        states=list(map(anonymise, conditions.state_names)),
        changed=states.changed_packages(found.changes) if found else {},
        culprits=states.culprits(known) if found and not shared_files else [],
        mixes=states.describe_mixes(found) if found else [],
        remainder=remainder,
        rest_is_good=rest_is_good,
    )
    caveats = states.state_caveats(measured, found) if found else []
    caveats += make_caveats(measured, known, outcome, inventory, conditions.precautions)
    notes = make_notes(
        measured, known, inventory.unlisted, conditions.visible_gpus, conditions.wants_cpu_reference
    )
    remedy = make_remedy(measured, doubt, bool(question.commands)) if doubt else ""
    return replace(
        measured, bounds=make_bounds(measured), caveats=caveats, notes=notes, remedy=remedy
    )


def _held_everywhere(setup: Setup, inventory: Inventory) -> dict[str, str]:
    held = setup.fixed
    for versions in filter(None, inventory.installed.values()):
        held = {name: version for name, version in held.items() if versions.get(name) == version}
    return held


def _copy_names(inventory: Inventory) -> dict[str, dict[str, str]]:
    names = {}
    for package, places in inventory.copies.items():
        names[package] = {version: anonymise(Path(at).name) for version, at in places.items()}
    return names
