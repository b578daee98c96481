from contextlib import nullcontext
from dataclasses import replace

import pytest

from wheelbisect.config.cases import check_count, select_cases
from wheelbisect.errors import BadInputError

SOURCE = """\
# /// script
# dependencies = ["numpy>=2"]
# ///
def bench_a(device, size=10**3, fast=False, name="x"): ...
try:
    def bench_attention(): ...
except ImportError:
    pass
class Helper:
    def bench_not_a_case(self): ...
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.py").write_text(SOURCE)
    return tmp_path / "job.py"


def names(picks, skips=()):
    return [case.name for case in select_cases(picks, skips, {})]


def test_pick_and_skip(job):
    assert names([str(job)]) == ["a", "attention"]
    assert names([f"{job}:bench_a", " GEMM : Square-FP16 "]) == ["a", "square_fp16"]
    assert names([str(job)], ["job:a"]) == names([str(job)], ["job.py:a"]) == ["attention"]


def test_shared_names_get_their_workload(job):
    expected = ["a", "job:attention", "transcribe:attention", "whisper"]
    assert names([str(job), "transcribe"]) == expected


def test_params_take_the_type_of_the_default(job):
    case, other = select_cases([str(job)], [], {"size": "5", "fast": "False", "name": "007"})
    assert case.arguments == {"size": 5, "fast": False, "name": "007"}
    assert (case.takes_device, other.takes_device, other.arguments) == (True, False, {})


@pytest.mark.parametrize(
    "saved",
    [
        SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
        SOURCE.replace("\n", "  \n\n").encode(),
        SOURCE.replace("# /// script", "#/// Script").encode(),
    ],
)
def test_metadata_survives_how_it_is_saved(job, saved):
    job.write_bytes(saved)
    case, _ = select_cases([str(job)], [], {})
    assert list(map(str, case.workload.requirements)) == ["numpy>=2"]


@pytest.mark.parametrize(
    ("source", "params", "cause"),
    [
        ("def bench_a(:", {}, "cannot read.*line 1"),
        ("# print(1)", {}, "holds no code"),
        ("def bench_a(size): ...", {}, "needs a value for size"),
        (SOURCE, {"sise": "1"}, "no case takes"),
        (SOURCE, {"size": "big"}, "does not fit"),
        (SOURCE.replace("dependencies", "dependancies"), {}, "unknown field"),
        (SOURCE.replace("numpy>=2", "numpy>>2"), {}, "not a requirement"),
        (SOURCE.replace("# ///\n", ""), {}, "no closing line"),
    ],
)
def test_broken_workload(job, source, params, cause):
    job.write_text(source)
    with pytest.raises(BadInputError, match=cause):
        select_cases([str(job)], [], params)


@pytest.mark.parametrize(
    "source",
    [
        "import json",
        "def time_it(): ...\ndef run(): time_it()\nresult = run()",
        "def test_unused(): ...\nfor _ in range(3): pass",
        "import pytest\ndef test_a(): ...\nif __name__ == '__main__': pytest.main([__file__])",
    ],
)
def test_script_that_only_looks_like_a_suite_is_taken(tmp_path, source):
    (tmp_path / "job.py").write_text(source)
    (case,) = select_cases([str(tmp_path / "job.py")], [], {})
    assert case.command


@pytest.mark.parametrize(("timed", "untimed", "fits"), [(500, 5000, 1), (501, 0, 0), (1, 20000, 0)])
def test_far_more_tests_than_timed_cases_are_allowed(timed, untimed, fits):
    case = select_cases(["gemm"], [], {})[0]
    with nullcontext() if fits else pytest.raises(BadInputError, match="more than the limit"):
        check_count([case] * timed + [replace(case, is_timed=False)] * untimed)
