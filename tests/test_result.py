from itertools import product

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from tests.support.results import make_result
from wheelbisect.result import Profile, Shift, read_result, to_json

SECONDS = st.floats(0, allow_infinity=False)
SHIFTS = st.builds(Shift, st.text(), st.none() | SECONDS, st.none() | SECONDS)


@st.composite
def results(draw):
    sizes = draw(st.lists(st.integers(1, 3), min_size=1, max_size=2))
    marks = ["g", *(draw(st.sampled_from("gfubx.")) for _ in [*product(*map(range, sizes))][1:])]
    result = make_result(sizes, marks, draw(st.lists(st.text(), min_size=1, max_size=3)))
    result.notes, result.command = draw(st.lists(st.text())), draw(st.lists(st.text()))
    for finding in result.findings:
        finding.ratio = draw(st.floats(0, exclude_min=True, allow_infinity=False))
        seconds, kernels = draw(st.tuples(SECONDS, SECONDS)), draw(st.lists(SHIFTS, max_size=2))
        finding.profile = Profile(seconds=seconds, kernels=kernels)
    return result


@given(results())
def test_a_stored_result_reads_back_equal(tmp_path_factory, result):
    file = tmp_path_factory.getbasetemp() / "result.json"
    file.write_text(to_json(result), "utf-8")
    found, text = read_result(file)
    assert found == result
    assert msgspec.json.decode(text) == msgspec.json.decode(to_json(result))
