"""The tracer inside a real Python, with a package in a folder named site-packages."""

import json

import pytest

from tests.support.tracing import run_traced, traced_script
from wheelbisect.worker.tracing.library_logs import read_cublas, read_cublas_lt, read_cudnn

PACKAGE = """
import sys

class Table:
    def __init__(self, rows=()):
        self.rows = list(rows)
    def add(self, row):
        self.rows.append(row)
    def __getitem__(self, at):
        return self.rows[at]
    def __setitem__(self, at, row):
        self.rows[at] = row
    def __add__(self, other):
        return Table(self.rows + other.rows)
    def __len__(self):
        return len(self.rows)
    def total(self, how="sum"):
        return sum(self.rows)

def query(name):
    return sys._getframe(1).f_locals[name]

def lines(count):
    yield from range(count)

def apply(function, *values):
    return function(*values)
"""
TRICKY = '''
"""A docstring."""
from __future__ import annotations
import asyncio, collections, dataclasses, pickle, typing
import table
from table import Table as T

@dataclasses.dataclass
class Row:
    size: typing.ClassVar[int] = 1
    __hidden: int = 2
    def peek(self) -> dict[str, int]:
        return self.__hidden

class Wide(T):
    def __init__(self):
        super().__init__([1, 2, 3])

def order(name, value):
    print(name)
    return value

async def main():
    local, t = 7, Wide()
    order("target", t)[order("key", 0)] = order("value", 5)
    t.rows[1:] = [8, 9]
    t[0] += 1
    print(table.query("local"), locals()["local"], t[1:], 1 < len(t) < 4, f"{t[0]!r:>{1 + 2}}")
    print([n for n in table.lines(3) if n], (t + t).total(), table.apply(lambda n: t[n], 2))
    try:
        t[10]
    except IndexError as error:
        print(error, await asyncio.sleep(0, "slept"))
    print(collections.namedtuple("P", "x").__module__, pickle.loads(pickle.dumps(Row())).peek())

asyncio.run(main())
print(__doc__, __name__, Row.peek.__annotations__, dataclasses.fields(Row)[0].name)
raise SystemExit(3)
'''


@pytest.fixture(autouse=True)
def package(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/table.py").write_text(PACKAGE)


def calls(trace):
    return {f"{c.name}({c.arguments})": c.calls for c in trace.parts["first"].operations}


def test_traced_code_does_what_it_did(tmp_path):
    plain, _ = run_traced(tmp_path, TRICKY)
    traced, trace = run_traced(tmp_path, TRICKY, goal="time")
    assert (plain[0], plain[2]) == (3, "")
    assert traced == plain
    assert calls(trace).keys() >= {
        "import table()",
        "table.query(str)",
        "table.Table.__setitem__(Table, 0, 5)",
        "table.Table.__getitem__(Table, 1:)",
        "table.Table.__add__(Table, Table)",
        "table.Table.total()",
        "table.lines.__next__(generator)",
        "len(Table)",
    }


def test_helper_modules_are_traced_and_leave_no_rewritten_bytecode(tmp_path):
    (tmp_path / "helper.py").write_text("import table\ndef work(): table.Table([1]).total('sum')")
    _, trace = run_traced(tmp_path, "import helper; helper.work(); helper.work()", goal="time")
    assert calls(trace)["table.Table.total('sum')"] == 2
    assert not list(tmp_path.glob("__pycache__/helper*"))


def test_job_keeps_its_own_profiler(tmp_path):
    source = """
        import cProfile, pstats, sys, table
        sys.setprofile(sys.getprofile())  # as pytest-benchmark does around each round
        with cProfile.Profile() as profile:
            table.Table([1]).total()
        print(any(name == "total" for _, _, name in pstats.Stats(profile).stats))
    """
    outcome, trace = run_traced(tmp_path, source, goal="time")
    assert outcome == (0, "True\n", "")
    assert "table.Table.total()" in calls(trace)


@pytest.mark.parametrize("ending", ["table.Table()[0]", "table.apply(__import__('os').abort)"])
def test_call_that_ends_the_job_is_known(tmp_path, ending):
    caught = "try: table.query('none')\nexcept KeyError: pass\n"
    _, trace = run_traced(tmp_path, f"import table\n{caught}{ending}", goal="time")
    assert trace.open_call.name == (
        "table.apply" if "apply" in ending else "table.Table.__getitem__"
    )


def test_script_makes_the_object_as_the_job_did_and_loops(tmp_path):
    source = """
        import table
        t = table.Table([41_234 + 7 * n for n in range(50)])
        t.add(1)
        print([t[n] for n in range(10, 40)])
    """
    text = traced_script(tmp_path, source, "table.Table.__getitem__", "Table, int")
    assert "b.add(1)" in text
    assert "[b[i] for i in range(10, 40)]" in text
    assert "41234" not in text
    (status, printed, _), _ = run_traced(tmp_path, text)
    assert (status, len(json.loads(printed))) == (0, 30)


@pytest.mark.parametrize(
    ("value", "check"),
    [
        (
            "np.arange(123456, 123556, dtype='int32')",
            "v.dtype == 'int32' and (v[1:] >= v[:-1]).all()",
        ),
        ("np.asfortranarray(np.full((3, 4), 2.0) + np.eye(3, 4))", "np.isfortran(v)"),
        ("np.array(['Zebulon'] * 20)", "v.shape == (20,)"),
        ("np.array([True, False] * 9)", "v.dtype == bool"),
        ("np.arange(20).astype('datetime64[D]')", "v.dtype.kind == 'M'"),
        ("np.dtype('f2')", "v == 'float16'"),
        ("{'Zebulon': [1.5, None] * 20, 'b': b'Zebulon' * 20}", "None in [*v.values()][0]"),
        ("{f'Zebulon{n}': n for n in range(99)}", "len(v) > 9"),
        (
            "pd.DataFrame({'Zebulon': np.arange(30.0), 'b': ['Zebulon', 'x'] * 15})",
            "v.shape == (30, 2)",
        ),
    ],
)
def test_inputs_have_the_form_of_the_jobs_and_none_of_its_data(tmp_path, value, check):
    imports = "import numpy as np, table" + ", pandas as pd" * ("pd." in value)
    source = f"{imports}\nv = {value}\ntable.apply(list, [v])"
    _, trace = run_traced(tmp_path, source, goal="time")
    (call,) = (each for each in trace.parts["first"].operations if each.name == "table.apply")
    text = traced_script(tmp_path, source, call.name, call.arguments)
    assert not [word for word in ("Zebulon", "123456") if word in text + call.arguments]
    tried = f"{text.partition('if __name__')[0]}\n(v,) = bench_repro()()\nprint(bool({check}))"
    assert run_traced(tmp_path, tried)[0] == (0, "True\n", "")


def test_call_that_takes_the_jobs_own_code_is_not_written(tmp_path):
    source = "import table\ntable.apply(lambda: 1)"
    assert (
        traced_script(tmp_path, source, "table.apply", "function")
        == "it takes code of the job's own"
    )


def tensor(role, sizes, uid, virtual="false"):
    return f"""\
            {role}Desc: type=CUDNN_BACKEND_TENSOR_DESCRIPTOR:
                type: type=cudnnDataType_t; val=CUDNN_DATA_HALF (2);
                dimA: type=int; val=[{sizes}];
                uid: type=int64_t; val={uid};
                isVirtual: type=bool; val={virtual};
"""


def test_library_logs_give_the_shapes():
    """In the forms that cuDNN 9.19 and cuBLAS 13.1 logged on an H200."""
    opening = "CuDNN (v91900 56) function cudnnBackendExecute() called:\n"
    graph = "        operation: type=CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:\n"
    graph += tensor("x", "8,32,56,48", 120) + tensor("w", "64,32,3,3", 119)
    assert read_cudnn(opening + graph + tensor("y", "8,64,56,48", 67, "true")) == (
        "cudnnBackendExecute:convolution_forward",
        "x=half[8,32,56,48], w=half[64,32,3,3]",
    )
    assert (
        read_cudnn(opening + "    status: type=cudnnStatus_t; val=CUDNN_STATUS_SUCCESS\n") is None
    )
    assert read_cudnn(opening.replace("BackendExecute", "GetConvolutionForwardX") + graph) is None
    blas = "I! cuBLAS (v13.1.0) function cublasStatus_t cublasGemmEx(cublasHandle_t, int) called:\n"
    sizes = "i!  transa: type=cublasOperation_t; val=CUBLAS_OP_N(0)\ni!  n: type=int; val=384\n"
    assert read_cublas(blas + sizes) == ("cublasGemmEx", "transa=N, n=384")
    assert read_cublas(blas) is None
    lt = "A=0X30 Adesc=[type=R_32F rows=896 cols=320 ld=896 batchCount=2] computeDesc=[transa=OP_T]"
    assert read_cublas_lt("cublasLtMatmul", lt) == (
        "cublasLtMatmul",
        "A=R_32F[2,896,320], transa=OP_T",
    )
