"""`--metric`: a job's own figure, read from its output."""

import math
import re
from dataclasses import dataclass

from wheelbisect.errors import BadInputError

_EXAMPLE = r"Put one group around the number: --metric 'step time: ([\d.]+)'"
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


@dataclass(frozen=True)
class FigureRule:
    pattern: re.Pattern[str]
    higher_is_better: bool

    def cost(self, output: str) -> float:
        """From the last match, turned round if need be so that more is always worse."""
        matches = self.pattern.findall(output)
        if not matches:
            raise ValueError(
                f"the job printed nothing that matches --metric {self.pattern.pattern}"
            )
        text = matches[-1].strip().rstrip(".,")
        try:
            figure = float(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)
        except ValueError:
            raise ValueError(f"--metric matched {text[:80]!r}, which is not a number") from None
        if not 0 < figure < math.inf:
            raise ValueError(f"--metric matched {text[:80]}, and a ratio needs a figure above zero")
        return 1 / figure if self.higher_is_better else figure


def parse_figure_rule(pattern: str | None, higher_is_better: bool) -> FigureRule | None:
    if pattern is None:
        if higher_is_better:
            raise BadInputError("--higher-is-better needs --metric", _EXAMPLE)
        return None
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise BadInputError(f"--metric is no regular expression: {error}", _EXAMPLE) from None
    if compiled.groups > 1:
        raise BadInputError(
            f"--metric has {compiled.groups} groups", f"{_EXAMPLE}\nWrite the others as (?:...)."
        )
    return FigureRule(compiled, higher_is_better)
