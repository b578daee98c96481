"""Made-up results of any size, for the renderers."""

import re
from itertools import pairwise, product

from wheelbisect.analysis.pins import Grid, make_bounds
from wheelbisect.model import METRICS, Judgement, Loaded
from wheelbisect.result import CaseReport, CellReport, Figure, Finding, Machine, Result

# Each mark's standing, answer and ratio. `x` crashes, and `.` is not run.
MARKS = {
    "g": ("good", "same", 1.01),
    "f": ("good", "different", 0.5),
    "u": ("good", "unresolved", 1.03),
    "b": ("bad", "different", 2.0),
}


def make_result(sizes, marks, cases=("work",)):
    """One mark for each cell, the first of which is the baseline."""
    axes = {f"pkg{n}": [f"1.{i}" for i in range(size)] for n, size in enumerate(sizes)}
    grid = [dict(zip(axes, each, strict=True)) for each in product(*axes.values())]
    marked = [(versions, mark) for versions, mark in zip(grid, marks, strict=True) if mark != "."]
    cells = [make_cell(versions, mark, cases, versions == grid[0]) for versions, mark in marked]
    judged = {
        tuple(versions.items()): Judgement.WORSE if mark in "bx" else Judgement.SAME
        for versions, mark in marked
    }
    pins = Grid(axes, tuple(grid[0].items()), judged, axes).pins()
    result = Result(
        **{"format": 1, "tool": "wheelbisect", "command": ["wheelbisect"], "mode": "grid"},
        **{"axes": axes, "fixed": {}, "python": "3.12", "cuda": None, "reasons": [], "notes": []},
        **{"published": axes, "baseline": grid[0], "cells": cells, "threshold": 0.05},
        **{"verdict": "regression", "reason": "", "unused": [], "stopped": None},
        cases=dict.fromkeys(cases, "job"),
        machine=Machine(None, None, "Linux"),
        findings=list(make_findings(marked, cases[0])),
        pins=list(pins.values()),
    )
    result.bounds = make_bounds(result)
    return result


def make_cell(versions, mark, cases, is_baseline):
    if mark == "x":
        reports = {
            case: CaseReport("crashed", f"it broke at {versions}", False, {}) for case in cases
        }
        return CellReport(versions, "crashed", 4, "bad", "it broke", "", {}, {}, reports)
    standing, answer, ratio = MARKS[mark]
    figure = Figure(0.01 * ratio, 6, answer, ratio, (ratio / 1.03, ratio * 1.03))
    if is_baseline:
        standing, figure = "baseline", Figure(0.01, 6, "baseline", None, None)
    reports = {case: CaseReport("ok", "", False, dict.fromkeys(METRICS, figure)) for case in cases}
    loaded = {"pkg0": Loaded(versions["pkg0"], ["lib/libpkg.so"])}
    return CellReport(versions, "ok", 6, standing, "", "", {}, loaded, reports)


def make_findings(marked, case):
    timed = [(versions, MARKS[mark][2]) for versions, mark in marked if mark != "x"]
    for (old, low), (new, high) in pairwise(timed):
        moved = [package for package in old if old[package] != new[package]]
        if len(moved) == 1 and not 0.8 < (ratio := high / low) < 1.25:
            ends, kind = (old[moved[0]], new[moved[0]]), "slower" if ratio > 1 else "faster"
            size = ratio, (ratio / 1.1, ratio * 1.1)
            yield Finding(moved[0], kind, case, "steady", *ends, [], *size, "release", {}, {}, "")


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def lines_outside_folds(comment):
    """A fold takes one line."""
    return len(re.sub(r"(?s)<details>.*?</details>", "fold", comment).splitlines())
