"""The report for a package's maintainers holds only what is known to be public."""

import pytest
from msgspec.structs import replace

from tests.support.results import make_result
from wheelbisect.render.upstream import render_upstream
from wheelbisect.result import Operation, Profile, Reproducer, Shift, Workaround

OWN = [Shift("zebulon.load", 1, 2), Shift("pkg0.inner", 1, 2)]
CALL = Operation("pkg0.f", "int64[5], 'Zebulon\\'s', zebulon=3, 'Zebul", 1, 1, 2, 0.9)
FAILED = Operation("pkg0.f", "", 1, None, None, detail="KeyError: Zebulon")


@pytest.mark.parametrize(
    ("changes", "kept"),
    [
        ({"kind": "fails", "ratio": None}, "it fails"),
        ({"kind": "fails", "ratio": None, "operations": [FAILED]}, "pkg0.f(): it fails"),
        ({"operations": [replace(CALL, functions=OWN)]}, "pkg0.f(int64[5], str, 3, str)"),
        ({"operations": [replace(CALL, name="import zebulon")]}, "import of a module"),
        ({"profile": Profile(functions=OWN)}, "pkg0.inner"),
        ({"profile": Profile(kernels=[OWN[0], Shift("sm90_xmma", 1, 2)])}, "sm90_xmma"),
        ({"package": "$ZEBULON", "before": "zebulon", "after": "/zebulon"}, "a variable of"),
        ({"package": "$OMP_NUM_THREADS", "before": "1", "after": "2"}, "THREADS 2"),
        ({"moved": {"pkg1": ("1.0", "git+https://github.com/zebulon/a")}}, "pkg1 | 1.0"),
        ({"reproducer": Reproducer(False, "it ends as crashed: Zebulon")}, "No reproducer"),
        ({"reproducer": Reproducer(True, "KeyError: Zebulon", "import pkg0")}, "import pkg0"),
        ({"workarounds": [Workaround("A=1", "variable", "", detail="Zebulon fails")]}, "A=1"),
    ],
)
def test_nothing_of_the_jobs_is_shown_even_from_an_old_result(changes, kept):
    result = make_result([2], "gb", cases=["zebulon"])
    private = {"detail": "crashed: Zebulon", "caveats": ["Zebulon has changed."]}
    report = render_upstream(result, replace(result.findings[0], **private, **changes))
    assert "zebul" not in report.lower()
    assert kept in report


@pytest.mark.parametrize(
    ("changes", "opening"),
    [
        ({"metric": "cold"}, "- In the job: a start with empty caches, "),
        ({"kind": "fails", "ratio": None, "operations": [FAILED]}, "- Cause: pkg0.f(): it fails"),
    ],
)
def test_it_opens_in_plain_words(changes, opening):
    result = make_result([2], "gb")
    report = render_upstream(result, replace(result.findings[0], **changes))
    assert report.splitlines()[2].startswith(opening)
