import re

from wheelbisect.config import bundled


def test_lists_every_workload_case_and_preset(tool):
    outcome = tool.run("workloads")
    words = re.findall(r"[\w-]+", outcome.stdout)
    assert {*bundled.workloads(), *bundled.presets(), "attention", "square_tf32"} <= {*words}
    assert max(map(len, outcome.stdout.splitlines())) <= 100
