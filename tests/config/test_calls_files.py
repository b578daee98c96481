"""Calls files, and the built-in sweep."""

import json

import pytest

from tests.support.replay import CONVOLUTION, HEADER, MATMUL, attention, tensor, write_calls
from tools.sweep.__main__ import EDGES, is_modest
from wheelbisect.config.calls_files import MOST_CALLS, read_calls, read_sweep
from wheelbisect.config.settings import read_config
from wheelbisect.errors import BadInputError

NORM = {"op": "norm", "kind": "layer", "input": tensor(2, 4)}


def config(**words):
    words = {key.replace("_", "-"): [str(value)] for key, value in words.items()}
    return read_config({"cudnn": ["9.12..9.20"], **words})


@pytest.mark.parametrize("part", EDGES)
def test_each_part_of_the_sweep_is_its_edges_and_then_recorded_calls(part):
    calls, edges = list(read_sweep().calls[part].values()), list(dict.fromkeys(EDGES[part]()))
    assert calls[: len(edges)] == edges
    assert all(is_modest(call) and call.count == 1 for call in calls[len(edges) :])


def test_the_sweep_has_every_kind_of_convolution_product_and_norm():
    parts = read_sweep().calls
    calls = [call for part in ("conv", "gemm", "norm") for call in parts[part].values()]
    assert len(set(calls)) == len(calls) >= 3000
    traits = {trait for call in calls for trait in call.traits()}
    assert traits >= {"a 1D convolution", "a 3D convolution", "a 51x51 filter", "a batch of 1"}
    assert traits >= {"a group for each channel", "groups", "dilation", "a transposed filter"}
    assert traits >= {"channels last", "channels that are no multiple of 8", "deterministic set"}
    assert traits >= {"fp32", "tf32", "fp8", "int8", "a batched product", "a bias", "lstm cells"}
    assert traits >= {"a batch norm", "evaluation mode", "a layer norm", "a group norm"}
    assert {type(call).__name__ for call in calls if call.size > 2**31} == {"Convolution", "Matmul"}


def test_the_sweep_forces_cudnn_and_has_every_kind_of_call():
    calls = read_sweep().calls["attention"].values()
    assert len(set(calls)) == len(calls) >= 500
    assert {call.backends for call in calls} == {("cudnn",)}
    traits = {trait for call in calls for trait in call.traits()}
    assert traits >= {"fp16", "bf16", "a backward pass", "one query", "grouped heads", "is_causal"}
    assert traits >= {"head size 32", "head size 256", "strided inputs", "an additive mask"}
    assert traits >= {"large values", "very negative scores", "very positive scores"}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: (" " + text.replace("\n", " \t\n") + "\n\n").encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_a_file_as_editors_save_it(tmp_path, save):
    clean = write_calls(tmp_path / "a.jsonl", [attention(), MATMUL, CONVOLUTION])
    (saved := tmp_path / "b.jsonl").write_bytes(save(clean.read_text()))
    assert read_calls(saved) == read_calls(clean)
    assert list(read_calls(clean)) == [2, 3, 4]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"op": "os.system"}', "Invalid value 'os.system'"),
        ('{"op": "matmul"', "truncated"),
        ("[" * 10**5, "Expected `object`"),
        (attention(code="print(1)"), "unknown field `code`"),
        (attention(count=0), ">= 1"),
        (attention(key=tensor(1, 1, 8, 16)), "key's shape does not fit"),
        (attention(value=tensor(1, 1, 9, 8)), "value's shape does not fit"),
        (attention(key=tensor(1, 1, 8, 8, dtype="float16")), "one floating-point dtype"),
        (attention(query=tensor(8, 8)), "four sizes"),
        (attention(query=tensor(1, 1, 8, 8, strides=[1])), "as many strides"),
        (attention(query=tensor(2**30, 2**30, 8, 8)), "more than 2^48"),
        (attention(mask=tensor(8, 8, dtype="bool")), "needs a pattern"),
        (attention(mask=tensor(3, 8)), "mask's shape"),
        (attention(mask=tensor(8, 8), is_causal=True), "takes no mask"),
        (attention(pattern="all"), "needs a mask"),
        (MATMUL | {"right": tensor(7, 2)}, "do not fit"),
        (CONVOLUTION | {"stride": [1, 1]}, "number of dimensions"),
        (CONVOLUTION | {"groups": 2}, "groups"),
        (CONVOLUTION | {"dilation": [5]}, "does not fit its input"),
        (CONVOLUTION | {"output_padding": [0]}, "groups"),
        (MATMUL | {"bias": tensor(3)}, "bias's shape"),
        (MATMUL | {"activation": "gelu"}, "needs two matrices, a bias"),
        (MATMUL | {"left": tensor(4, 8, dtype="int8")}, "one floating-point dtype"),
        (NORM | {"weight": tensor(5)}, "does not fit the input's"),
        (NORM | {"kind": "group", "groups": 3}, "groups"),
        (NORM | {"dimensions": 3}, "too few dimensions"),
        ({"op": "rnn", "kind": "gru", "input": tensor(2, 3), "hidden": 4}, "three sizes"),
    ],
    ids=lambda each: str(each)[-25:],
)
def test_a_bad_line_is_refused_with_its_number(tmp_path, line, cause):
    text = line if isinstance(line, str) else json.dumps(line)
    (file := tmp_path / "calls.jsonl").write_text(f"{HEADER}\n{json.dumps(MATMUL)}\n\n{text}\n")
    with pytest.raises(BadInputError, match=r"calls\.jsonl, line 4: ") as refusal:
        read_calls(file)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no call"),
        (HEADER.encode(), "holds no call"),
        (json.dumps(MATMUL).encode(), "is no calls file"),
        (b'{"wheelbisect_calls": 2}\n{}', "has format 2"),
        (HEADER.encode("utf-16"), "cannot read"),
        (HEADER.encode() + b"\n{}" * (MOST_CALLS + 1), "the limit"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_bad_file_is_refused(tmp_path, content, cause):
    (file := tmp_path / "calls.jsonl").write_bytes(content)
    with pytest.raises(BadInputError, match=cause):
        read_calls(file)


def names(**words):
    return [case.name for case in config(**words).cases]


def test_the_sweep_by_name():
    assert names(workload="Sweep : Attention") == ["sweep:attention"]
    assert names(workload="sweep") == [f"sweep:{part}" for part in EDGES]


def test_the_sweep_joins_the_default_and_renames_no_case():
    functions = names(skip="sweep")
    assert (len(functions), functions[-2:]) == (21, ["attention", "whisper"])
    assert names() == [*functions, *names(workload="sweep")]
    assert names(pass_fail="true") == functions


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ({"cudnn": ["9"]}, ["<4.6.3,>=4.5"]),
        ({"cudnn": ["8"], "with": ["ctranslate2==4.4.0"]}, ["==4.4.0"]),
        ({"cublas": ["12"]}, []),
    ],
)
def test_faster_whisper_takes_a_ctranslate2_that_uses_cudnn(words, expected):
    found = read_config({"workload": ["faster-whisper"], **words}).requirements
    assert [str(each.specifier) for each in found if each.name == "ctranslate2"] == expected


def test_the_jit_build_runs_the_sweep_unless_told_otherwise():
    found = config(cudnn_build="JIT")
    assert ([case.name for case in found.cases], found.left_out) == (["sweep:attention"], "")


def test_the_jit_build_leaves_out_what_it_may_serve_differently(tmp_path):
    job = {"seconds": 4, "covered": 0.55}
    file = write_calls(tmp_path / "mine.JSONL", [MATMUL, attention(), CONVOLUTION], job=job)
    words = {"cudnn": ["9"], "cudnn-build": ["jit"], "workload": [str(file), "gemm:square_bf16"]}
    found = read_config(words)
    assert [(case.name, list(case.calls)) for case in found.cases] == [("mine", [3])]
    assert found.left_out.endswith(": 2 calls of mine, square_bf16.")
    assert found.cases[0].workload.recorded.covered is None


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ({"cudnn_build": "jit", "workload": "conv"}, "nothing of this job could be run"),
        ({"cudnn_build": "jit", "command": "true"}, "nothing of this job could be run"),
        ({"cudnn_build": "jit", "cudnn": "system,9.19"}, "chooses among wheels"),
        ({"workload": "sweep", "pass_fail": "true"}, "always timed"),
        ({"workload": "gone.jsonl"}, "no workload file"),
    ],
)
def test_refusals(words, cause):
    with pytest.raises(BadInputError, match=cause):
        config(**words)
