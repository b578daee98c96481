import re

from wheelbisect.config import bundled


def test_lists_every_workload_case_and_preset(tool):
    outcome = tool.run("workloads")
    words = re.findall(r"[\w-]+", outcome.stdout)
    assert {*bundled.workloads(), *bundled.presets(), "attention", "square_tf32"} <= {*words}
    assert max(map(len, outcome.stdout.splitlines())) <= 100


def test_one_workloads_shapes(tool):
    cases = tool.run("workloads", "Conv", "--format", "json").json["cases"]
    assert all(text.startswith("[") for text in cases.values())
    assert cases["conv1d_fp16"] == "[16,512,3000] by [512,512,3], stride 2."
    first, *rest = tool.run("workloads", "sweep:attention").stdout.splitlines()
    assert (first.split(None, 1), len(rest)) == (
        ["sweep:attention:2", "attention fp16 [1,8,1500,64]"],
        509,
    )
