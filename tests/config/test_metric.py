import pytest

from wheelbisect.config.figures import parse_figures
from wheelbisect.config.metric import OtherUnitError

PLAIN = r"([\d.]+)"


def read(pattern, output):
    (reading,) = parse_figures([pattern], None, False, False).read(output, "").values()
    return reading


@pytest.mark.parametrize(
    ("pattern", "output", "figure"),
    [
        (f"{PLAIN} it/s", "1,050.0 it/s", 1050),
        (f"rate: {PLAIN}", "rate: 1,050,000", 1_050_000),
        (f"rate: {PLAIN}", "rate: 1_050.5.", 1050.5),
        (PLAIN, "9e-05", 9e-05),
        (f"took {PLAIN} s", "took 0.2 s\ntook 9e-05 s", 9e-05),
        (f"took {PLAIN}", "took 1.5E+3", 1500),
        (r"took (\d+)", "took 3.75", 3.75),
        (r"(\d+) it/s", "3.75 it/s", 3.75),
        (r"(\d+)\.\d+ it/s", "3.75 it/s", 3),
        (r"(?i)[\d.]+$", "took 2e-3", 0.002),
        (r"(?P<t>[()\d.]+) (?:s|sec)", "2e-3 s", 0.002),
        (f"{PLAIN}$", "resnet,32,0.53", 0.53),
        (f"step-{PLAIN}", "step-5", 5),
        (f"{PLAIN}s", "step 3:0.52s", 0.52),
        (f"t={PLAIN}", "t=4\ninfo: done, t=info", 4),
        (f"{PLAIN}it/s", "1.10it/s\n2.50s/it", 2.5),
    ],
)
def test_whole_number_is_read(pattern, output, figure):
    assert read(pattern, output).cost == pytest.approx(figure)


@pytest.mark.parametrize(
    ("pattern", "output", "said"),
    [
        (f"loss: {PLAIN}", "loss: 0.5\nloss: nan", "matched nan"),
        (f"{PLAIN} it/s", "3 it/s\ninf it/s", "matched inf"),
        (f"{PLAIN} s", "took 1,5 s", "'1,5', which is not a number"),
        (f"{PLAIN} s", "took 1.050,5 s", "'1.050,5'"),
        (f"{PLAIN} elapsed", "1:02.50 elapsed", "'1:02.50'"),
        (f"{PLAIN} s", "took -2 s", "above zero"),
    ],
)
def test_what_cannot_be_read_whole_is_refused(pattern, output, said):
    with pytest.raises(ValueError, match=said):
        read(pattern, output)


def test_unit_that_the_pattern_does_not_take_is_no_failure_of_the_job():
    with pytest.raises(OtherUnitError, match=r"took 1\.2 ms"):
        read(f"took {PLAIN} us", "took 1.2 ms")


@pytest.mark.parametrize(
    ("old", "new", "is_rate", "ratio"),
    [
        ("x 2.00it/s", "x 2.00s/it", True, 4),
        ("x 2.00s/it", "x 2.00it/s", False, 0.25),
        ("x 550±9\u03bcs", "x 1.10±0.02ms", False, 2),
        ("x 950 tok/s", "x 1.9k tok/s", True, 0.5),
        ("x 512 MiB", "x 1 GiB", False, 2),
        ("x 30 seconds", "x 1 minute", False, 2),
        ("Name (time in us)\nx 500", "Name (time in ms)\nx 1.0", False, 2),
        ("x 1 good", "x 2 Tolerable", False, 2),
        ("x 5 ms", "x 5 tokens/s", False, None),
        ("x 5 ms", "x 5", False, None),
    ],
)
def test_units_are_converted(old, new, is_rate, ratio):
    figures = parse_figures([f"x {PLAIN}"], None, is_rate, False)
    before, after = (figures.read(text, "")[""] for text in (old, new))
    cost = figures.convert(after.cost, after.unit, before.unit)
    assert (cost and cost / before.cost) == pytest.approx(ratio)
