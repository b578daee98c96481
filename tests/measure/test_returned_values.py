"""Values as the worker writes them, compared as the tool does."""

import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from wheelbisect import worker
from wheelbisect.measure.returned_values import Part, Tolerance, keep_value
from wheelbisect.measure.value_store import ValueStore
from wheelbisect.worker.structures import MOST_NUMBERS
from wheelbisect.worker.values import describe, write_parts

NUMBERS = np.random.default_rng(0).normal(size=(50, 40))
NOISE = np.random.default_rng(1).normal(size=NUMBERS.shape)
Pair = namedtuple("Pair", "left right")

Calls = namedtuple("Calls", "first later")


def write_value(value, path):
    first, later = value if isinstance(value, Calls) else (value, value)
    write_parts(describe(first), describe(later), path)


@pytest.fixture
def mismatch(tmp_path):
    def compare(*values, on_gpu=False, relative=None):
        """The last value, against the others as the baseline's."""
        store, names = ValueStore(tmp_path / "values", Tolerance(on_gpu, relative)), []
        for value in values:
            write_value(value, tmp_path / "value")
            names.append(keep_value(tmp_path / "value", tmp_path / "values"))
        return store.mismatch(names[:-1], names[-1])

    return compare


def test_a_wrong_result_says_how_wrong_and_which_tolerance_accepts_it(mismatch):
    right = np.tile([1.0, -1.0], 192)
    quantised = right + np.tile([0.1, 0.1, -0.1, -0.1], 96)
    said = mismatch(right, quantised)
    assert "such as 1.1 where the baseline has 1. Its error is 10% of its norm" in said
    assert said.endswith("at a cosine of 0.995. --tolerance 12% would accept it")
    assert not mismatch(right, quantised, relative=0.12)


def changed(values, index, number):
    copy = values.copy()
    copy[index] = number
    return copy


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (NUMBERS, NUMBERS + 1e-12 * NOISE),
        (NUMBERS.astype("f4"), (NUMBERS + 1e-5 * NOISE).astype("f4")),
        (NUMBERS.astype("f2"), (NUMBERS + 3e-3 * NOISE).astype("f2")),
        (NUMBERS, NUMBERS.astype("f4")),
        (NUMBERS, np.asfortranarray(NUMBERS)),
        (1e-7, -3e-7),
        (3, 3.0),
        ([1, 2], np.array([1, 2])),
        (Pair("a", [0.5]), ["a", (0.5,)]),
        ({"a": 1, "b": {2, "x"}}, {"b": {"x", 2}, "a": 1}),
        ([1.0, np.nan, np.inf], [1.0, 2.0, np.inf]),
        ([object(), 1], ["anything", 1]),
        (np.zeros((0, 3)), np.zeros((0, 3), "f4")),
    ],
)
def test_no_finding(mismatch, old, new):
    assert mismatch(old, new) == ""


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (NUMBERS, changed(NUMBERS, (3, 4), np.nan), "NaN or infinity in 1 places"),
        (NUMBERS.astype("f2"), changed(NUMBERS, (3, 4), 9).astype("f2"), "1 of 2000"),
        (NUMBERS, NUMBERS * 1.001, "far off"),
        (NUMBERS, NUMBERS.T, "shape (40, 50), where the baseline has numbers of shape (50, 40)"),
        (NUMBERS * 1j, NUMBERS * -1j, "far off"),
        ([np.nan, 1.0], [1.0, np.nan], "nan where the baseline has 1"),
        (2**60, 2**60 + 1, f"is {2**60 + 1} where"),
        (10**30, 10**30 + 1, "where the baseline has"),
        (True, False, "is 0 where the baseline has 1"),
        ({"loss": [None, 0.5]}, {"loss": [None, 0.6]}, "result['loss'][1] is 0.6 where"),
        ({"a": 1}, {"b": 1}, "a mapping of 'b'"),
        (["a"], ["a", "b"], "length 2"),
        (1.5, None, "is None"),
        ("x" * 500 + " the cat", "x" * 500 + " the hat", "the hat' where"),
        ("x" * 300_000 + "a", "x" * 300_000 + "b", "another text"),
        (np.array(["a", "b"]), np.array(["a", "c"]), "result[1] has 'c'"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_wrong(mismatch, old, new, said):
    assert said in mismatch(old, new)


def test_baselines_own_spread_widens_the_tolerance(mismatch):
    assert mismatch(1.0, 1.2)
    assert not mismatch(1.0, 1.1, 1.2)
    assert mismatch(1.0, 1.1, 2.0)


def test_gpu_allows_for_tf32_and_for_ties(mismatch):
    tf32 = NUMBERS.astype("f4"), (NUMBERS + 1e-3 * NOISE).astype("f4")
    labels = np.arange(500), changed(np.arange(500), 7, 0)
    for pair in (tf32, labels):
        assert mismatch(*pair)
        assert not mismatch(*pair, on_gpu=True)
    assert mismatch(*tf32, on_gpu=True, relative=1e-4)


def test_gpu_allows_one_word_in_ten_of_a_text(mismatch):
    text = "had he married a more amiable woman he might have been made still more respectable"
    one, two = text.replace("amiable", "imiable"), text.replace("more", "less")
    assert mismatch(text, one)
    assert not mismatch(text, one, on_gpu=True)
    assert mismatch(text, two, on_gpu=True)
    assert mismatch("a cat", "a hat", on_gpu=True)


def test_close_start_does_not_excuse_the_rest_of_a_long_text(mismatch):
    words = [f"word{number}" for number in range(10_000)]
    close = ["other", *words[1:]]
    assert not mismatch(" ".join(words), " ".join(close), on_gpu=True)
    assert mismatch(" ".join(words), " ".join(close[:3000] + ["noise"] * 7000), on_gpu=True)


@pytest.mark.parametrize(
    ("on_gpu", "said"), [(True, "it returns text past the limit"), (False, "")]
)
def test_text_past_the_limit_is_named_where_it_cannot_be_compared(tmp_path, on_gpu, said):
    store = ValueStore(tmp_path / "values", Tolerance(on_gpu))
    write_value("word " * 60_000, tmp_path / "value")
    assert store.uncompared([keep_value(tmp_path / "value", tmp_path / "values")]) == said


def test_large_array_is_thinned_but_no_nan_or_column_escapes(mismatch, tmp_path):
    large = np.ones((MOST_NUMBERS // 16, 64), "f4")
    assert "NaN" in mismatch(large, changed(large, (0, 1), np.nan))
    assert "far off" in mismatch(large, changed(large, (..., 1), 0))
    assert max(file.stat().st_size for file in tmp_path.glob("values/*")) < 4.1 * MOST_NUMBERS


def test_value_that_contains_itself(mismatch):
    old, new = ["a"], ["b"]
    old += [old, old]
    new += [new, new]
    assert "result[0]" in mismatch(old, new)


def test_secret_in_a_text_is_masked(mismatch, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_" + "abcdefgh" * 8)
    assert "abcd" not in mismatch(f"{secret} old", f"{secret} new")


def sixteen_bits(dtype, patterns):
    data = np.array(patterns, "uint16").tobytes()
    return Part("numbers", len(data), [len(patterns)], dtype, dtype, data=data)


@pytest.mark.parametrize(
    ("dtype", "patterns"),
    [("bfloat16", [0x3F80, 0xC020, 0x7F80]), ("float16", [0x3C00, 0xC100, 0x7C00])],
)
def test_tensor_kept_in_sixteen_bits(dtype, patterns):
    assert sixteen_bits(dtype, patterns).numbers.tolist() == [1, -2.5, np.inf]


def test_difference_of_halves_does_not_overflow():
    largest, least = ({"": sixteen_bits("float16", [each])} for each in (0x7BFF, 0xFBFF))
    assert Tolerance(on_gpu=True, relative=3).mismatch([largest], least) == ""
    assert "-65504 where the baseline has 65504" in Tolerance(True).mismatch([largest], least)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (1.0, Calls(1.0, np.nan), "result of a later call has NaN or infinity in 1 places"),
        ([1.0], Calls([1.0], [2.0]), "result of a later call is far off"),
        (1.0, Calls(1.0, 1.0000001), ""),
        (Calls(9.0, 3.0), Calls(9.0, 7.0), ""),  # a loss that falls, after fewer calls
        (Calls(9.0, 3.0), Calls(9.0, np.inf), "result of a later call has NaN or infinity"),
        (Calls(9.0, np.nan), Calls(9.0, np.nan), ""),
    ],
)
def test_later_call(mismatch, old, new, said):
    found = mismatch(old, new)
    assert found.startswith(said) if said else not found


@dataclass
class Score:
    name: str
    value: float


@dataclass
class RicherScore(Score):
    note: str = ""


NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
HUGE = sparse.eye(2000, format="csr")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({1: 2}, {np.int64(1): np.int64(2)}),
        ({("a", 1.0): 2}, {(np.str_("a"), np.float32(1)): 2}),
        ({1, 10, 2}, {np.int64(10), np.int64(2), np.int64(1)}),
        ([0.5, 1.5], [np.float32(0.5), np.float32(1.5)]),
        ((1, 2.5), (1.0, 2.5)),
        ((50_000, 0.93), (50_000, 0.9300001)),
        ([1, 2], range(1, 3)),
        (Score("a", 0.5), RicherScore("a", 0.5000001)),
        (NOON, NOON.astimezone(timezone(timedelta(hours=2)))),
        (NOON, pd.Timestamp(NOON)),
        (np.array(["2024-05-01"], "M8[s]"), np.array(["2024-05-01"], "M8[ns]")),
        (Decimal("1.50"), Decimal("1.5")),
        (Decimal("100"), Decimal("1E+2")),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 9], mask=[0, 1])),
        (np.ma.array([1.0, 2.0]), np.array([1.0, 2.0])),
        (sparse.eye(3, format="csr"), sparse.eye(3, format="coo")),
        (HUGE, HUGE.tocsc()),
        (pd.Series(["a", None], dtype=object), pd.Series(["a", None], dtype="string")),
        (pd.Series([1, None], dtype="Int64"), pd.Series([1, np.nan])),
        (pd.Series(["a", "b"]), pd.Series(["a", "b"], dtype="category")),
        (pd.DataFrame({"a": ["x"], "b": [1]}), pd.DataFrame({"a": ["x"], "b": [1.0]})),
        (np.array(["a", None], object), pd.array(["a", None], "string")),
        (pd.Index(["a", "b"]), ["a", "b"]),
        (pl.Series([[0.1, 0.2]]), pl.Series([[0.1, 0.2000001]])),
        (pa.array([0.1], pa.float32()), pa.array([0.10001], pa.float32())),
    ],
    ids=lambda value: type(value).__name__,
)
def test_equal_values_are_equal(mismatch, old, new):
    assert mismatch(old, new) == ""


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ((50_000, 0.93), (50_000, 0.31), "0.31 where the baseline has 0.93"),
        ((50_000, 0.93), (50_001, 0.93), "50001 where"),
        ([5e4, 6e4, 0.93], [5e4, 6e4, 0.31], "0.31 where"),
        (Pair(5e4, 0.93), Pair(5e4, 0.31), "0.31 where"),
        (np.inf, -np.inf, "-inf where the baseline has inf"),
        (np.array([1, np.inf]), np.array([1, np.nan]), "nan where the baseline has inf"),
        ([1, 2], object(), "is an object of type object, where the baseline has numbers"),
        (object(), None, "is None"),
        (Score("a", 0.5), Score("a", 0.6), "result.value is 0.6"),
        (NOON, NOON + timedelta(hours=1), "13:00"),
        ([date(2024, 5, 1)], [date(2024, 1, 5)], "2024-01-05"),
        (np.array(["2024-05-01"], "M8[ns]"), np.array(["2024-05-02"], "M8[ns]"), "1 of 1"),
        (Decimal("1.00001"), Decimal("1.00002"), "1.00002"),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2]), "2 where the baseline has nan"),
        (sparse.eye(3), sparse.eye(3, k=1), "far off"),
        (HUGE, HUGE * 2, "result.values is far off"),
        (pd.Series([1, 2]), pd.Series([1, 2], index=[1, 0]), "result.index is far off"),
        (["a", "b"], pd.Index(["a", "c"]), "has 'c' where the baseline has 'b'"),
        (pd.Series([1], name="a"), pd.Series([1], name="b"), "result.name"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_part_is_compared_on_its_own_terms(mismatch, old, new, said):
    assert said in mismatch(old, new)


def test_one_noisy_part_of_a_tuple_excuses_no_other(mismatch):
    assert "0.31" in mismatch((10.0, 0.93), (14.0, 0.93), (12.0, 0.31))


SHOPS = {"shop": ["north", None, "south"], "sold": [50_000, 60_000, None], "rate": [0.9, 0.5, 0.1]}


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("new", "said"),
    [
        (SHOPS | {"rate": [0.9, 0.5, 0.1 + 1e-12]}, ""),
        (SHOPS | {"rate": [0.9, 0.5, 0.11]}, "result['rate'] is far off in 1 of 3"),
        (SHOPS | {"sold": [50_000, 60_001, None]}, "result['sold'] is far off"),
        (SHOPS | {"sold": [50_000, 60_000, 0]}, "0 where the baseline has nan"),
        (SHOPS | {"shop": ["north", "x", "south"]}, "has 'x' where the baseline has None"),
        (dict(reversed(SHOPS.items())), "'rate', 'sold'"),
        ({name.title(): column for name, column in SHOPS.items()}, "'Shop'"),
        ({name: column[:2] for name, column in SHOPS.items()}, "a table of 2 rows"),
        ({name: column[::-1] for name, column in SHOPS.items()}, "differs in 2 of 3"),
    ],
    ids=lambda value: "",
)
def test_table(mismatch, table, new, said):
    found = mismatch(table(SHOPS), table(new))
    assert said in found if said else not found


def test_rows_in_an_order_that_varies_are_still_compared(mismatch):
    def table(*rows):
        return pl.DataFrame(rows, schema=["shop", "sold"], orient="row")

    known = table(("a", 1), ("b", 2)), table(("b", 2), ("a", 1))
    assert not mismatch(*known, table(("b", 2), ("a", 1)))
    assert "rows sorted" in mismatch(*known, table(("a", 2), ("b", 1)))


def test_long_column_is_read_to_its_end(mismatch):
    words = ["x"] * 300_000
    assert "differs in 1 of" in mismatch(pl.Series(words), pl.Series([*words[1:], "y"]))


def test_tables_are_read_with_no_numpy():
    code = (
        "import sys; sys.modules['numpy'] = None; import polars, pyarrow;"
        " from runpy import run_path; describe = run_path(sys.argv[1])['load']('values').describe;"
        " data = {'a': ['x'], 'b': [0.5]};"
        " print([p['kind'] for t in (polars.DataFrame, pyarrow.table)"
        " for p, _ in describe(t(data)).values()])"
    )
    start = Path(worker.__file__).with_name("start.py")
    said = subprocess.check_output([sys.executable, "-c", code, start], text=True)
    assert said.strip() == str(["text", "rows", "numbers", "text"] * 2)
