"""How Slurm's programs are called, with scripts in their place."""

import os
from types import SimpleNamespace

import pytest

from wheelbisect.errors import CannotRunError
from wheelbisect.measure.executors import slurm_queue
from wheelbisect.progress import Silent

SCRIPT = """#!/bin/sh
echo "${0##*/} $* ${SLURM_CLUSTERS} ${SLURM_CONF_SERVER}${SQUEUE_PARTITION}" >> LOG
"""
ANSWERS = {"sbatch": "Submitted batch job 7 on cluster far", "squeue": "CLUSTER: far"}


def test_job_that_is_not_listed_is_cancelled_and_never_called_completed(tmp_path, monkeypatch):
    for name in ("sbatch", "srun", "squeue", "scancel"):
        script = SCRIPT.replace("LOG", str(tmp_path / "log")) + f"echo {ANSWERS.get(name, '')}\n"
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    variables = {"SLURM_CLUSTERS": "far", "SLURM_CONF_SERVER": "head", "SQUEUE_PARTITION": "mine"}
    for name, value in {**variables, "PATH": f"{tmp_path}:{os.environ['PATH']}"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(slurm_queue, "_DISK_LAG_SECONDS", 0)
    monkeypatch.setattr(slurm_queue, "_MOST_FAILURES", 1)
    queue = slurm_queue.Queue(SimpleNamespace(sbatch={}, jobs=1), tmp_path / "jobs", "n", Silent())
    with pytest.raises(CannotRunError, match="job 7 is not listed by squeue"):
        list(queue.run([bool]))
    submitted, asked, cancelled, *_ = (tmp_path / "log").read_text().splitlines()
    assert "far head" in submitted
    assert " --all " in asked
    assert asked.endswith("far head")
    assert cancelled.startswith("scancel")
    assert " 7 " in cancelled
