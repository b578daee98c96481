"""What counts as another result in a command's output."""

import random
import re
from datetime import date

import numpy as np
import pytest

from wheelbisect.measure.command_output import keep_output, read_output
from wheelbisect.measure.returned_values import Tolerance
from wheelbisect.measure.value_store import ValueStore
from wheelbisect.measure.workers.process import Printed


@pytest.fixture
def compare(tmp_path):
    """Each run is its standard output, or a dictionary of streams and files."""

    def keep(run, version):
        run = dict(run) if isinstance(run, dict) else {"stdout": run}
        printed = Printed(*(bytearray(run.pop(s, "").encode()) for s in ("stdout", "stderr")))
        for name, content in run.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            if isinstance(content, np.ndarray):
                np.save(tmp_path / name, content)
            else:
                (tmp_path / name).write_text(content)
        written = {name: (tmp_path / name, 0) for name in run}
        return keep_output(printed, written, {"lib": version}, [], tmp_path / "values")

    def mismatch(baseline, run, on_gpu=False):
        runs = baseline if isinstance(baseline, list) else [baseline]
        store = ValueStore(tmp_path / "values", Tolerance(on_gpu))
        return store.mismatch([keep(each, "1.9") for each in runs], keep(run, "2.0.1"))

    return mismatch


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("took 0.02 s", "took 61 ms"),
        ("done in 0.02", "done in 0.07"),
        ("step_time=0.5 loss=0.3141", "step_time=1.5 loss=0.3142"),
        ("Elapsed: 0:00:01.2", "Elapsed: 0:01:07.9"),
        ("it ran for 59.1s", "it ran for 1m3.5s"),
        ("900 tokens/s, 3 images per second", "1,204.5 tokens/s, 4 images per second"),
        ("peak 120 MiB", "peak 1.2 GB"),
        (f"{date.today()} 10:00:01 start", f"{date.today()} 10:02:59 start"),
        ("from /a/envs/123/lib.py", "from /a/envs/456/other/lib.py"),
        ("<Model at 0x7f00aa001000>", "<Model at 0x7fbb00002000>"),
        ("lib 1.9", "lib 2.0.1"),
        ("cuDNN version: 91400", "cuDNN version: 91900"),
        ("blas 0.3.27", "blas 0.3.30.dev"),
        ("a\nb", "a\njob.py:3: FutureWarning: soon\n  call()\nWARNING:root:look\nb"),
        ("epoch,seconds,loss\n1,0.5,0.25", "epoch,seconds,loss\n1,1.5,0.25"),
        ("[ 1.   -0.25]", "[1.0 -0.2500001]"),
        ("residual 1e-09", "residual 3e-08"),
        ("\r 10%|#  | 1/10\r100%|###| 10/10 [00:01<00:00, 9.1it/s]\nok", "100%|███| 10/10\nok"),
        ("\x1b[1mok\x1b[0m\r\n\r\n", "ok"),
        ({"stderr": "INFO loading 3 shards"}, {"stderr": "INFO using a new loader"}),
        ({"m.json": '{"a": 1, "b": [0.5]}'}, {"m.json": '{"b": [0.5],\n "a": 1, "new": 2}'}),
        ({"m.json": '{"times": [\n1,\n2]}'}, {"m.json": '{"times": [\n5,\n6]}'}),
        ({"model.pt": "1"}, {"model.pt": "2"}),
        (
            {"m/config.json": "1", "m/w.safetensors": ""},
            {"m/config.json": "2", "m/w.safetensors": ""},
        ),
        ({"plot.svg": "<a/>"}, {"plot.svg": "<b/>"}),
        ({".cache/x": "a"}, {".cache/x": "b"}),
        ({"a.npy": np.float32([1, 2])}, {"a.npy": np.float32([1.0001, 2])}),
    ],
)
def test_no_finding(compare, old, new):
    assert compare(old, new) == ""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("['cat']", "['c', 'a', 't']", "in 1 line\n- ['cat']\n+ ['c', 'a', 't']"),
        ("hello, you", "hello , you", "+ hello , you"),
        ("stable 17021", "stable 17022", "+ stable 17022"),
        ("loss 0.3141 (0.5 s)", "loss 0.3300 (0.5 s)", "+ loss 0.3300"),
        ("error rate 0.10", "error rate 0.20", "+ error rate 0.20"),
        ("loss 0.3", "loss nan", "+ loss nan"),
        ("a\nb\nc", "a\nc", "in 1 line\n- b"),
        ("a", "a\nb", "in 1 line\n+ b"),
        ("a", "", "- a"),
        ("a\nb", "b\na", "in 2 lines"),
        ("due 2021-03-04 10:00", "due 2021-03-04 11:00", "+ due 2021-03-04 11:00"),
        (
            "9/9 [=====] - 1s 2ms/step - loss: 0.30",
            "9/9 [=====] - 2s 5ms/step - loss: 0.90",
            "0.90",
        ),
        ({"stderr": "INFO accuracy 0.91"}, {"stderr": "new\nINFO accuracy 0.51"}, "standard error"),
        ({"o.csv": "id,time,x\n1,2,3"}, {"o.csv": "id,time,x\n1,2,4"}, "o.csv differs"),
        ({"o-20260101.csv": "a"}, {"o-20260102.csv": "b"}, "+ b"),
        ({"o.csv": "a"}, {}, "it does not write o.csv"),
        ({"m.json": '{"a": {"b": "x"}}'}, {"m.json": '{"a": {"b": "y"}}'}, '+ a.b:\t"y"'),
        ({"a.npy": np.float32([1, 2])}, {"a.npy": np.float32([1, 3])}, "a.npy is far off"),
        ("x" * 500 + " end", "x" * 500 + " END", "x END"),
    ],
)
def test_finding(compare, old, new, expected):
    assert expected in compare(old, new)


def test_what_varies_by_itself_is_learnt_and_the_rest_still_counts(compare):
    rng = random.Random(1)

    def run(slowdown=1, loss=0.5, answer=42):
        lines = [f"run {rng.getrandbits(64):x}", f"fit {slowdown * rng.uniform(1, 1.001):.6f}"]
        lines += ["retrying"] * rng.randrange(3)
        return "\n".join([*lines, f"loss {rng.gauss(loss, 0.01):.4f}", f"answer {answer}"])

    baseline = [run() for _ in range(8)]
    assert [compare(baseline, run(slowdown=3)) for _ in range(30)] == [""] * 30
    assert "+ answer 43" in compare(baseline, run(answer=43))
    assert "+ loss" in compare(baseline, run(loss=2))


def test_lines_in_an_order_of_their_own(compare):
    rng = random.Random(1)

    def run(last="d"):
        return "\n".join(rng.sample(["a 1", "b 2", "c 3", last], 4))

    baseline = [run() for _ in range(8)]
    assert {compare(baseline, run()) for _ in range(20)} == {""}
    assert "+ e" in compare(baseline, run("e"))


def test_a_gpu_may_round_a_count_and_a_word(compare):
    words = " ".join("abcdefghijkl")
    assert compare(f"right 9871\n{words} m", f"right 9873\n{words} n", on_gpu=True) == ""
    assert "9000" in compare("right 9871", "right 9000", on_gpu=True)


def test_one_row_of_a_long_table(compare):
    rows = [f"{number},{number / 7:.5f}" for number in range(30_000)]
    changed = [*rows[:20_000], "20000,1.0", *rows[20_001:]]
    assert "in 1 line" in compare({"o.csv": "\n".join(rows)}, {"o.csv": "\n".join(changed)})


def test_lines_that_differ_show_no_private_value(compare, monkeypatch):
    private = {"CUSTOMER": "Quimby", "SITE": f"acme-{date.today()}", "SERVICE_AUTH": "swordfish"}
    for name, value in private.items():
        monkeypatch.setenv(name, value)
    line = " ".join([*private.values(), "Bearer eyJhb.b2d9"])
    assert compare(f"{line} cat", f"{line} dog").endswith("+ **** **** **** Bearer **** dog")
    assert compare({"Quimby.csv": "cat"}, {"Quimby.csv": "dog"}).startswith("****.csv differs")


def test_ordinary_words_and_numbers_stay_whatever_the_variables_hold(compare, monkeypatch):
    ordinary = {"MODE": "elapsed", "LEVEL": "WARNING", "ROWS": "10000000", "SEED": "31415926"}
    for name, value in ordinary.items():
        monkeypatch.setenv(name, value)
    assert not compare("elapsed 2\nloss 0.31415926", "WARNING: a\nelapsed 9\nloss 0.31415927")
    line = "the bearer of 10000000 elapsed"
    assert compare(f"{line} days", f"{line} years").endswith(f"+ {line} years")


@pytest.mark.parametrize("pattern", [r"resnet50: (\d+)", r"\d+"])
def test_figure_is_left_out_beside_a_private_value(tmp_path, monkeypatch, pattern):
    monkeypatch.setenv("MODEL", "resnet50")
    printed = Printed(bytearray(b"resnet50: 900"), bytearray())
    name = keep_output(printed, None, {}, [re.compile(pattern)], tmp_path)
    assert read_output(tmp_path / name).stdout == "****: \N{HORIZONTAL ELLIPSIS}"
