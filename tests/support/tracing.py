"""Runs a job under the tracer, without the tool."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

from wheelbisect import worker
from wheelbisect.explanation.scripts import Header, make_body, write_script
from wheelbisect.measure.workers.recordings import read_trace


def run_traced(folder, source, python=sys.executable, **request):
    """Its status and output, and its trace. With no request, it is not traced."""
    packages = folder / "site-packages"
    (folder / "job.py").write_text(textwrap.dedent(source))
    variables = {"PYTHONPATH": f"{Path(worker.__file__).parent / 'site'}:{packages}"}
    if request:
        defaults = {"parts": ["first"], "on_gpu": False, "rewrites": True, "values_file": ""}
        variables["WHEELBISECT_RECORDING"] = json.dumps(defaults | request)
        variables |= {"WHEELBISECT_WITNESS": str(folder / "witness"), "WHEELBISECT_MODULES": ""}
    command = [python, "job.py"]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    return (done.returncode, done.stdout, done.stderr), read_trace(folder, folder)


def traced_script(folder, source, name, arguments, python=sys.executable):
    outcome, trace = run_traced(folder, source, python, goal="steps", wanted=[[name, arguments]])
    assert outcome[0] == 0, outcome
    if not (chosen := [step for step in trace.script.steps if step.wanted == 0]):
        return trace.script.problems[0]
    body = make_body(trace.script.steps, chosen, "", real_inputs=False)
    return write_script(body, Header("3.12", [], [], "It is slow.", "cpu"), [], "value")
