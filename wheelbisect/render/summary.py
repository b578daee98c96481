"""The answer in two or three sentences, with which a comment opens."""

from collections.abc import Iterator, Sequence

from wheelbisect import phrases
from wheelbisect.model import is_setting, shown
from wheelbisect.render import causes, findings, sweeps
from wheelbisect.result import Finding, Result

_MOST_RELEASES, _MOST_EFFECTS = 2, 2
_LONGEST_CAUSE = 260
_LEADS = {"clean": "No regression", "inconclusive": "No answer yet", "not-fixed": "No fix found"}


def summarise(result: Result) -> tuple[str, list[str]]:
    """The answer itself, which is to be stressed, and the sentences that follow it."""
    sought = [f for f in result.findings if f.is_gain == (result.verdict == "fixed")]
    if result.verdict in _LEADS or not sought:
        lead = _LEADS.get(result.verdict, "Regression")
        said = [f"{lead}: {findings.meaning(result)}."]
        said += [f"{text[0].upper()}{text[1:].rstrip('.')}." for _, text in _asides(result)]
        return said[0], said[1:]
    by_release: dict[str, list[Finding]] = {}
    for finding in sorted(sought, key=lambda each: _place(each, sought)):
        by_release.setdefault(phrases.culprit(finding), []).append(finding)
    groups = list(by_release.values())
    first = " ".join(_sentence(result, each) for each in groups[:_MOST_RELEASES])
    rest: list[str] = []
    if len(groups) == 1:
        rest += _why(result, phrases.largest(groups[0]))
    if len(groups) > _MOST_RELEASES:
        more = phrases.counted(len(groups) - _MOST_RELEASES, "more release")
        rest.append(f"The table shows {more} at fault.")
    elif result.changed and result.culprits:
        rest.append(_the_others(result))
    else:
        rest += _next_to_it(result, groups[0][0])
    return first, list(filter(None, rest))


def _asides(result: Result) -> Iterator[tuple[str, str]]:
    yield from findings.open_question(result)
    for name, text in sweeps.in_the_jobs_terms(result):
        yield name, f"{name} {text}"


def _place(finding: Finding, found: Sequence[Finding]) -> int:
    """Each package's first, which sets its pin, and then failures before figures."""
    first = next(each for each in found if each.package == finding.package)
    if finding is first:
        return 0
    return 2 if finding.ratio else 1


def _sentence(result: Result, found: Sequence[Finding]) -> str:
    """On one release. The largest change comes first."""
    largest = phrases.largest(found)
    effects: dict[tuple[str, str, str], str] = {}
    for each in (largest, *found):
        effects.setdefault((each.case, each.kind, each.metric), _effect(result, each))
    told = ", and ".join(list(effects.values())[:_MOST_EFFECTS])
    if len(effects) > _MOST_EFFECTS:
        told += f", with {phrases.counted(len(effects) - _MOST_EFFECTS, 'more change')}"
    return f"{phrases.culprit(largest)} {told}."


def _effect(result: Result, finding: Finding) -> str:
    if finding.calls:
        size = sweeps.size(result, finding)
        return f"makes {size}" if finding.ratio else f"brings {size}"
    if finding.ratio:
        name, change = phrases.figure_name(result, finding), phrases.change(result, finding)
        verb = "use " if finding.metric == "memory" else ""
        amounts = findings.amounts(result, finding)
        return f"makes {name} {verb}{change}" + (f" ({amounts})" if amounts else "")
    verb = {"wrong-result": "changes the result of", "fixed": "fixes"}.get(finding.kind, "breaks")
    return f"{verb} {finding.case}"


def _why(result: Result, finding: Finding) -> Iterator[str]:
    if finding.calls:
        yield finding.common
    elif not finding.ratio and finding.detail:
        lead = "Before" if finding.is_gain else "What happens"
        message = phrases.clip(findings.failure_message(finding), _LONGEST_CAUSE)
        yield f"{lead}: {message.removesuffix('.')}."
    elif causes.is_one_call(finding):
        yield f"The change is in {finding.operations[0].name}."


def _the_others(result: Result) -> str:
    count = len(result.changed.keys() - {name for each in result.culprits for name in each})
    if not count:
        return ""
    others = "The other change" if count == 1 else f"The other {count} changes"
    if not result.rest_is_good:
        return f"{others} may hold another fault."
    return f"{others} showed no harm."


def _next_to_it(result: Result, finding: Finding) -> Iterator[str]:
    fix = findings.end_of_window(result)
    if finding.is_gain:
        yield f"The last release without the fix is {shown(finding.before)}."
    elif findings.is_after_a_good_one(result, finding) and not is_setting(finding.package):
        ending = f", and {shown(fix.after)} fixes it" if fix and fix.case == finding.case else ""
        yield f"The last good release is {finding.before}{ending}."
