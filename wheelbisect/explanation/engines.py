"""Which of cuDNN's engines runs a convolution, by its front end's log, and how to block one."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from wheelbisect.calls import Call, Convolution
from wheelbisect.explanation import Engines
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.model import Cell, Round
from wheelbisect.progress import Progress
from wheelbisect.result import Workaround
from wheelbisect.search.call_changes import CallChange
from wheelbisect.search.call_requests import lines_of
from wheelbisect.search.judge import Assessment

ERRATA, ERRATA_MARK = "errata.json", "wheelbisect"
_VARIABLE = "CUDNN_ERRATA_JSON_FILE"
_SOURCE = "https://docs.pytorch.org/docs/stable/cuda_environment_variables.html"
_PLAN = re.compile(r"EXECUTION_PLAN_DESCRIPTOR : ((Conv(?:Fwd|BwdData|BwdFilter))_eng\d+[\w=]*)")
_ENGINE = re.compile(r"(\w+?)_eng(\d+)")
_MOST_CALLS = 16  # of each boundary and direction


def engines_in(log: str, call: Call | None = None) -> list[str]:
    """torch builds plans until one runs, so the last of each operation is the one."""
    plans = {operation: plan for plan, operation in _PLAN.findall(log)}
    if isinstance(call, Convolution) and call.backward:  # whose forward pass is not timed
        plans.pop("ConvBwdData" if call.output_padding else "ConvFwd", None)
    return list(plans.values())


def find_engines(known: Assessment, sampler: ProcessSampler, progress: Progress) -> Engines:
    """Of the convolutions that changed the most, on both sides."""
    evidence, groups = known.evidence, defaultdict(list)
    for each in known.calls.confirmed:
        case, line = evidence.calls.keys[each.column]
        call = known.question.calls[case][line]
        # With `benchmark`, torch builds every plan.
        if isinstance(call, Convolution) and not call.benchmark:
            groups[each.before, each.after, each.is_worse, call.backward].append(each)
    wanted: dict[Cell, set[int]] = defaultdict(set)
    for own in groups.values():
        for each in sorted(own, key=_size)[-_MOST_CALLS:]:
            wanted[each.before].add(each.column)
            wanted[each.after].add(each.column)
    if not wanted:
        return {}
    progress.say("Reading which engines cuDNN chose")
    calls = {cell: lines_of(evidence, columns) for cell, columns in wanted.items()}
    alone = len(calls) > evidence.most_together
    round = Round({cell: list(own) for cell, own in calls.items()}, "plans", alone, calls=calls)
    engines = {}
    for sample in sampler.take([round])[0]:
        for column in wanted[sample.cell]:
            case, line = evidence.calls.keys[column]
            if case in sample.cases and line in sample.cases[case].by_call:
                log = sample.cases[case].by_call[line].plans
                engines[sample.cell, column] = engines_in(log, known.question.calls[case][line])
    return engines


def _size(change: CallChange) -> float:
    return abs(change.change)


def errata_against(bad: Sequence[str], good: Iterable[str], cell: Cell) -> Workaround | None:
    """Blocks each engine that differs on the bad side, or all of them if none does."""
    if not bad or dict(cell).get(f"${_VARIABLE}", os.environ.get(_VARIABLE)):
        return None  # it would replace the user's own file, and undo what that does
    rules = []
    for operation, number in _ENGINE.findall(" ".join(sorted({*bad} - {*good}) or bad)):
        rules.append({"rule_id": ERRATA_MARK, "operation": operation, "engine": int(number)})
    content = json.dumps({"version": 1, "rules": rules}) + "\n"
    return Workaround(f"{_VARIABLE}={ERRATA}", "variable", _SOURCE, file=content)
