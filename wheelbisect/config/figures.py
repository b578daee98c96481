"""The figures that a command reports of itself, which then take the place of its wall time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from wheelbisect.config import harness, units
from wheelbisect.config.metric import EXAMPLE, FigureRule, Reading, parse_figure_rules
from wheelbisect.errors import BadInputError
from wheelbisect.model import Case
from wheelbisect.phrases import clip
from wheelbisect.redact import redact_job_text

PRINTED = "-"
SKIP_PREFIX = "figure:"
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Figures:
    """Where they are read from. A lone pattern that names no figure has an empty name."""

    rules: Mapping[str, FigureRule] = field(default_factory=dict)
    json_file: str = ""
    more_is_better: bool | None = None  # the user's word, for those that do not say

    @property
    def are_cases(self) -> bool:
        """Otherwise the one figure is that of the command's own case."""
        return "" not in self.rules

    def read(self, output: str, json_text: str) -> dict[str, Reading]:
        found = {}
        if self.json_file:
            documents = [document for document, *_ in harness.find_documents(json_text)]
            if not documents:
                place = "printed" if self.json_file == PRINTED else f"wrote to {self.json_file}"
                raise ValueError(f"the job {place} no JSON for --metrics-json")
            for each in harness.read_figures(documents):
                name = clip(" ".join(redact_job_text(each.name).split()), _LONGEST_NAME)
                line = f"{redact_job_text(each.path)}: {each.value:.6g}"
                found[name] = Reading(self._inverted(each.value), each.unit[:20], line)
        for name, rule in self.rules.items():
            reading = rule.read(output)
            found[name] = replace(reading, unit=reading.unit or units.unit_in(name))
        if not found:
            raise ValueError("the job's JSON holds no time, rate or size above zero")
        return found

    def is_rate(self, name: str, unit: str, line: str) -> bool | None:
        """Whether more is better. None where nothing says, unless it is the only figure."""
        if len(self.rules) == 1 and not self.json_file:
            is_unsaid = units.direction(unit) is None and self.more_is_better is None
            by_name = is_unsaid and units.is_more_better(name, unit)
            return bool(by_name) or self.rules[name].is_rate(unit)
        keys = name if name in self.rules else line.rpartition(":")[0]
        said = units.is_more_better(keys, unit)
        return self.more_is_better if said is None else said

    def convert(self, cost: float, unit: str, wanted: str) -> float | None:
        """A reading's cost in another unit."""
        figure = units.convert(self._inverted(cost), unit, wanted)
        return figure and self._inverted(figure)

    def as_loss(self, cost: float, is_rate: bool) -> float:
        """So that more is worse."""
        return 1 / self._inverted(cost) if is_rate else self._inverted(cost)

    def _inverted(self, number: float) -> float:
        return 1 / number if self.more_is_better else number


def parse_figures(
    patterns: Sequence[str], json_file: str | None, higher: bool, lower: bool
) -> Figures | None:
    if higher and lower:
        raise BadInputError("more cannot be both better and worse", "Give only one of the two.")
    if not (patterns or json_file):
        if higher or lower:
            flag = "--higher-is-better" if higher else "--lower-is-better"
            raise BadInputError(f"{flag} needs --metric or --metrics-json", EXAMPLE)
        return None
    rules = parse_figure_rules(patterns, higher, must_name=bool(json_file))
    if len(rules) == 1 and not json_file:
        (rule,) = rules.values()
        is_rate = rule.is_rate(rule.written_unit)  # which refuses the other disagreement
        if is_rate and lower:
            cause = f"--lower-is-better disagrees with --metric, a rate in {rule.written_unit}"
            raise BadInputError(cause, "Leave out --lower-is-better.")
    return Figures(rules, json_file or "", higher if higher or lower else None)


def figure_cases(cases: Sequence[Case], names: Mapping[str, Sequence[str]]) -> list[Case]:
    """A case for each of these figures, which are given by their command's case."""
    uses = Counter([*(case.name for case in cases), *(n for own in names.values() for n in own)])
    found = []
    for case in cases:
        for name in names.get(case.name, ()):
            title = name if uses[name] == 1 else f"{case.name}:{name}"
            found.append(replace(case, name=title, function=name, reported_by=case.name))
    return found
