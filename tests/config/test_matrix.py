import pytest
from typer.main import get_command

from wheelbisect.cli.app import app
from wheelbisect.config import bundled
from wheelbisect.config.matrix import KEYS, load_matrix, override
from wheelbisect.config.settings import read_config
from wheelbisect.errors import BadInputError


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "m.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_matrix(str(path))

    return load


def test_every_flag_is_a_key():
    params = get_command(app).commands["fetch"].params  # it takes all of grid's flags, and more
    flags = {param.opts[0][2:] for param in params if param.param_type_name == "option"}
    assert flags - {"matrix"} == set(KEYS) - {"command"}


@pytest.mark.parametrize("name", bundled.presets())
def test_presets_are_valid(name):
    assert read_config(load_matrix(name)).ranges


def test_unquoted_number_keeps_its_zero(load):
    assert load("cudnn = 9.10\ncublas = [12.4, '12.8']") == {
        "cudnn": ["9.10"],
        "cublas": ["12.4,12.8"],
    }


def test_file_as_windows_saves_it(load):
    content = '\ufeffCuDNN = " 9.1 "\r\n\r\nNo_Index = true\r\n'
    assert load(content) == {"cudnn": ["9.1"], "no-index": ["true"]}


def test_paths_are_relative_to_the_file(load, tmp_path):
    options = load('workload = ["job.py:a", "conv"]\nfind-links = "wheels"')
    assert options["workload"] == [f"{tmp_path}/job.py:a", "conv"]
    assert options["find-links"] == [f"{tmp_path}/wheels"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("cudn = '9'", "unknown key 'cudn'"),
        ("cudnn = 9.1..9.7", "not valid TOML.*line 1"),
        ("cudnn = '9'\nCUDNN = '8'", "twice"),
        ("cudnn = true", "cudnn cannot be"),
        ("device = ['cpu']", "device cannot be"),
        ("check = 'no'", "true or false"),
        ("cudnn = '9'".encode("utf-16"), "cannot read"),
        pytest.param("#" * 2**21, "limit", id="huge"),
    ],
)
def test_bad_file_names_the_cause(load, content, cause):
    with pytest.raises(BadInputError, match=cause):
        load(content)


def test_flags_win_name_by_name():
    matrix = {"pkg": ["numpy=2.2", "scipy=1.15"], "workload": ["conv"], "device": ["cpu"]}
    merged = override(matrix, {"pkg": ["NumPy>=2.3"], "workload": ["gemm"]})
    assert merged == {"pkg": ["scipy=1.15", "NumPy>=2.3"], "workload": ["gemm"], "device": ["cpu"]}


def test_flag_wins_over_the_same_axis_in_another_spelling():
    merged = override({"pkg": ["nvidia-cudnn-cu12=9.1"], "torch": ["2.6"]}, {"cudnn": ["9.5"]})
    assert {k: r.text for k, r in read_config(merged).ranges.items()} == {
        "cudnn": "9.5",
        "torch": "2.6",
    }
