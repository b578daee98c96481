import pytest

from wheelbisect.config.matrix import load_matrix
from wheelbisect.config.settings import read_config
from wheelbisect.errors import BadInputError

SLURM = {"cudnn": ["9"], "executor": ["slurm"]}


def test_slurm_options_from_a_matrix_file(tmp_path):
    (file := tmp_path / "m.toml").write_text(
        'cudnn = "9"\nexecutor = "Slurm"\nslurm_time = "1h30m"\nslurm-mem = "2 GiB"\n'
        'slurm-jobs = 8\nslurm-cpus = 4\nslurm-option = { Account = "lab", gpus_per_node = 1 }\n'
    )
    slurm = read_config(load_matrix(str(file))).slurm
    expected = {"time": "90", "mem": "2048M", "cpus-per-task": "4", "account": "lab"}
    assert (slurm.jobs, slurm.sbatch) == (8, expected | {"gpus-per-node": "1"})


def test_a_job_asks_for_one_gpu_unless_it_is_for_the_cpu():
    assert read_config(SLURM).slurm.sbatch["gres"] == "gpu:1"
    assert "gres" not in read_config(SLURM | {"device": ["cpu"]}).slurm.sbatch


@pytest.mark.parametrize("words", [["2,0"], [" 2, 0,"], ["2", "0"], ["2 0 2"]])
def test_gpus(words):
    assert read_config({"cudnn": ["9"], "gpus": words}).gpus == (2, 0)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (SLURM | {"slurm-partition": ["a\ntouch b"]}, "no option for sbatch"),
        (SLURM | {"slurm-option": ["comment=it's"]}, "no option for sbatch"),
        (SLURM | {"slurm-option": ["--output=x"]}, "cannot follow"),
        (SLURM | {"slurm-time": ["90"]}, "needs a unit"),
        (SLURM | {"slurm-jobs": ["1000"]}, "from 1 to 64"),
        (SLURM | {"gpus": ["0,1"]}, "Slurm chooses"),
        ({"cudnn": ["9"], "slurm-time": ["1h"]}, "is for Slurm"),
        ({"cudnn": ["9"], "gpus": ["0-3"]}, "no list of numbers"),
        ({"cudnn": ["9"], "gpus": ["0"], "device": ["cpu"]}, "disagree"),
        ({"nccl": ["2"], "gpus": ["0,1"]}, "NCCL needs several"),
    ],
)
def test_refusals(options, said):
    with pytest.raises(BadInputError, match=said):
        read_config(options)
