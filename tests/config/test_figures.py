"""The figures of a job, in the formats of real harnesses."""

import json

import pytest

from wheelbisect.config.figures import parse_figures
from wheelbisect.errors import BadInputError

VLLM_SERVE = {
    "date": "20260101-120000",
    "backend": "vllm",
    "num_prompts": 200,
    "request_rate": 4.0,
    "burstiness": 1.0,
    "max_concurrency": 8,
    "duration": 52.1,
    "completed": 200,
    "failed": 0,
    "total_input_tokens": 43560,
    "request_throughput": 3.8,
    "request_goodput": None,
    "max_output_tokens_per_s": 990.0,
    "max_concurrent_requests": 14,
    "mean_ttft_ms": 31.5,
    "std_ttft_ms": 4.5,
    "p99_tpot_ms": 9.25,
    "ttfts": [0.03, 0.04],
}
VLLM_LATENCY = {"avg_latency": 1.5, "latencies": [1.4, 1.6], "percentiles": {"99": 1.6}}
VLLM_THROUGHPUT = {"elapsed_time": 9.5, "num_requests": 10, "tokens_per_second": 800.0}
RUN = {"run_name": "sort/8", "threads": 1, "iterations": 23563, "time_unit": "ns"}
GOOGLE = {
    "context": {"mhz_per_cpu": 2445, "caches": [{"size": 32768}], "load_avg": [0.3]},
    "benchmarks": [
        {**RUN, "name": "sort/8", "repetition_index": 0, "real_time": 800.0, "items_per_second": 2},
        {**RUN, "name": "sort/8", "repetition_index": 1, "real_time": 900.0, "items_per_second": 4},
        {**RUN, "name": "sort/8_cv", "aggregate_name": "cv", "real_time": 0.1},
    ],
}
TIMES = {"stddev": 0.1, "user": 0.2, "max": 3.0, "times": [1.0, 3.0], "exit_codes": [0, 0]}
HYPERFINE = {"results": [{"command": "python a.py", "mean": 2.0, **TIMES}]}
RUNS = [{"warmups": [[1, 9.0]]}, {"metadata": {"duration": 0.1}, "values": [1.0, 2.0]}]
PYPERF = {"benchmarks": [{"runs": RUNS}], "metadata": {"name": "timeit", "unit": "second"}}


def read(text, *patterns, higher=False):
    """Each figure's value, unit, and whether more is better."""
    figures = parse_figures(patterns, None if patterns else "-", higher, False)
    found = {}
    for name, each in figures.read(text, text).items():
        is_rate = figures.is_rate(name, each.unit, each.line)
        found[name] = figures.as_loss(each.cost, False), each.unit, is_rate
    return found


@pytest.mark.parametrize(
    ("document", "figures"),
    [
        (
            VLLM_SERVE,
            {
                "duration": (52.1, "", False),
                "request_throughput": (3.8, "", True),
                "max_output_tokens_per_s": (990, "tokens/s", True),
                "mean_ttft_ms": (31.5, "ms", False),
                "p99_tpot_ms": (9.25, "ms", False),
            },
        ),
        (VLLM_LATENCY, {"avg_latency": (1.5, "", False), "percentiles.99": (1.6, "", False)}),
        (
            VLLM_THROUGHPUT,
            {"elapsed_time": (9.5, "", False), "tokens_per_second": (800, "tokens/s", True)},
        ),
        (
            GOOGLE,
            {
                "sort/8 real_time": (850, "ns", False),
                "sort/8 items_per_second": (3, "items/s", True),
            },
        ),
        (HYPERFINE, {"python a.py": (2, "s", False)}),
        (PYPERF, {"timeit": (1.5, "s", False)}),
        (
            {"batchSize": 8, "timeout_ms": 500, "peakMemoryMiB": 64, "throughput": {"p99": 2.5}},
            {"peakMemoryMiB": (64, "MiB", False), "throughput.p99": (2.5, "", True)},
        ),
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_times_rates_and_sizes_are_figures_and_settings_are_not(document, figures, indent):
    assert read(f"[INFO] ready\n{json.dumps(document, indent=indent)}\ndone") == figures


@pytest.mark.parametrize("between", ["\n", "\r\n", "\r", "  \n\n  "])
def test_json_lines_are_told_apart_by_their_settings(between):
    rows = [(1, 1, 2.0), (1, 2, 4.0), (8, 3, 9.0)]
    lines = [json.dumps({"batch_size": b, "step": step, "step_ms": ms}) for b, step, ms in rows]
    assert read("\ufeff" + between.join(lines)) == {
        "batch_size=1 step_ms": (3, "ms", False),
        "batch_size=8 step_ms": (9, "ms", False),
    }


def test_a_figure_may_be_written_as_text():
    lines = '{"version": "1.5", "wait_ms": "2.50"}\n{"version": "1.5", "wait_ms": "3.50"}'
    assert read(lines) == {"wait_ms": (3, "ms", False)}


def test_only_the_user_gives_a_direction_to_what_says_none():
    text = '{"p50_ms": 2.0, "recall": 0.5}'
    assert read(text) == {"p50_ms": (2, "ms", False), "recall": (0.5, "", None)}
    assert read(text, higher=True) == {"p50_ms": (2, "ms", False), "recall": (0.5, "", True)}


def test_each_pattern_and_each_named_group_is_a_figure():
    patterns = r"p50 (?P<p50>[\d.]+) ms, p99 (?P<p99>[\d.]+)", r"speed:\s+([\d.]+)"
    assert read("p50 2 ms, p99 0.1 s\nspeed: 40 req/s", *patterns) == {
        "p50": (2, "ms", False),
        "p99": (0.1, "s", False),
        "speed": (40, "req/s", True),
    }
    with pytest.raises(BadInputError, match="a name of its own"):
        read("1", r"(\d+)", r"(\d+)$")


@pytest.mark.parametrize("text", ["", "{'p50': 2}", '{"p50_ms": 2', '{"batch_size": 8}'])
def test_a_job_with_no_figure_fails(text):
    with pytest.raises(ValueError, match=r"no JSON|no time, rate or size"):
        read(text)
