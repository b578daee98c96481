"""Checks what each case returned against the baseline. A wrong result then counts as a failure."""

from wheelbisect.search.evidence import Evidence, Returned
from wheelbisect.search.model import Cell, Sampler

# With fewer, a value that is merely random could look steady in the baseline.
_VALUES_TO_KNOW_THE_SPREAD = 8


def check_values(evidence: Evidence, sampler: Sampler, baseline: Cell) -> None:
    """A value that looks wrong first earns the baseline more samples, in the same company."""
    home = evidence[baseline]

    def mismatch(returned: Returned) -> str:
        if evidence[returned.cell].void or returned.case not in home.values:
            return ""
        return sampler.mismatch(home.values[returned.case], returned.value)

    evidence.unchecked = [each for each in evidence.unchecked if each.cell != baseline]
    for returned in [each for each in evidence.unchecked if each.case in home.values]:
        company = tuple(case for case in returned.company if case in home.passed)
        for _ in range(_VALUES_TO_KNOW_THE_SPREAD):
            known = len(home.values.get(returned.case, ())) >= _VALUES_TO_KNOW_THE_SPREAD
            if (known and company in home.companies) or not mismatch(returned):
                break
            evidence.add(*sampler.blocks([{baseline: company}], cold=False, independent=True))
        if detail := mismatch(returned):
            evidence.reject(returned, detail)
        evidence.unchecked.remove(returned)
