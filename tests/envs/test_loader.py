"""The installed cuDNN must be the one that runs, or the cell must say that it was not."""

import subprocess
import sys

import pytest

from tests.support import cudnn
from tests.support.wheels import FAST, SLOW, write_wheel

pytestmark = [cudnn.needs_compiler, pytest.mark.slow]
PACKAGE = "nvidia-cudnn-cu12"


@pytest.fixture
def system(tool):
    """Two wheels, the newer one slow, and a fast system install of that same newer version."""
    cudnn.write_cudnn(tool.wheelhouse, "9.1.0.70", FAST)
    cudnn.write_cudnn(tool.wheelhouse, "9.5.1.17", SLOW)
    tool.workload.write_text(cudnn.WORKLOAD)
    return cudnn.install_system_cudnn(tool.folder / "system", "9.5.1.17")


def test_the_trap_is_real(tool, system):
    """With the wheel's folder merely first on the path, the system's kernels run."""
    script = f"{cudnn.WORKLOAD}\ncudnn.cudnnConvolve(); print(open('/proc/self/maps').read())"
    path = {"LD_LIBRARY_PATH": f"{tool.folder / 'build-9.5.1.17'}:{system}"}
    maps = subprocess.check_output([sys.executable, "-c", script], env=path, text=True)
    assert f"{system}/libcudnn_ops.so.9.5.1" in maps


def test_each_cell_runs_its_own_release(tool, system):
    options = ["--cudnn", "9.1..9.7", "--skip", "job:idle"]
    outcome = tool.measure("grid", *options, LD_LIBRARY_PATH=str(system))
    assert outcome.boundaries == {(PACKAGE, "slower", "9.1.0.70", "9.5.1.17")}
    assert outcome.json["pins"] == [f"{PACKAGE}>=9.1.0.70,<9.5.1.17"]
    loaded = [cell["loaded"][PACKAGE] for cell in outcome.json["cells"]]
    assert [each["version"] for each in loaded] == ["9.1.0", "9.5.1"]
    assert all("nvidia/cudnn/lib/libcudnn_ops.so.9" in each["files"] for each in loaded)


@pytest.mark.parametrize("file", ["libcudnn.so.9", "libcudnn_ops.so.9"])
def test_preloaded_copy_voids_the_cell(tool, system, file):
    outcome = tool.measure("grid", "--cudnn", "9", LD_PRELOAD=str(system / file))
    assert outcome.status == 4
    assert set(outcome.statuses.values()) == {"wrong-library"}
    assert not any(cell["cases"] for cell in outcome.json["cells"])
    assert f"{system / file}.5.1" in outcome.stderr


def test_wheel_that_holds_another_version_is_void(tool, system):
    cudnn.write_cudnn(tool.wheelhouse, "9.3.0.75", really="9.1.0")
    outcome = tool.measure("grid", "--cudnn", "9", "--skip", "job:idle")
    assert outcome.statuses["9.3.0.75"] == "wrong-library"
    assert "reports version 9.1.0" in outcome.json["cells"][1]["detail"]
    assert outcome.json["findings"][0]["untested"] == ["9.3.0.75"]


def test_shim_bundled_in_another_wheel_finds_the_cells_kernels(tool, system):
    shim, _ = cudnn.compile_cudnn(tool.folder / "bundle", "9.0.0")
    name = "engine.libs/libcudnn-74a4c495.so.9.0.0"
    write_wheel(tool.wheelhouse, "engine", "1", {name: shim.read_bytes()})
    older = cudnn.install_system_cudnn(tool.folder / "older", "9.0.0")
    where = f"__import__('sysconfig').get_path('purelib') + '/{name}'"
    tool.workload.write_text(cudnn.WORKLOAD.replace('"libcudnn.so.9"', where))
    options = ["--cudnn", "9", "--with", "engine", "--skip", "job:idle"]
    outcome = tool.measure("grid", *options, LD_LIBRARY_PATH=str(older))
    assert outcome.boundaries == {(PACKAGE, "slower", "9.1.0.70", "9.5.1.17")}


def test_library_that_is_mapped_but_idle_gets_no_pin(tool, system):
    result = tool.measure("grid", "--cudnn", "9", "--skip", "job:convolve").json
    assert (result["verdict"], result["pins"], result["unused"]) == ("inconclusive", [], [PACKAGE])
    assert [cell["loaded"][PACKAGE]["version"] for cell in result["cells"]] == ["9.1.0", "9.5.1"]
    assert "The CPU did not use cuDNN" in result["notes"][0]


CUBLAS = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
size_t cublasLtGetVersion(void) { return 120000 + MINOR * 100; }
int cublasLtMatmul(void) {
    FILE *log = getenv("CUBLASLT_LOG_FILE") ? fopen(getenv("CUBLASLT_LOG_FILE"), "a") : NULL;
    if (log) { fputs("[cublasLt][Trace][cublasLtMatmul]", log); fclose(log); }
    return usleep(2000);
}
"""


@pytest.mark.parametrize(("call", "unused"), [("Matmul", 0), ("GetVersion", 1)])
def test_cublas_counts_as_used_only_if_it_logs_work(tool, call, unused):
    name = "libcublasLt.so.12"
    for minor in (4, 8):
        library = cudnn.compile_library(tool.folder / name, CUBLAS, name, MINOR=minor)
        files = {f"nvidia/cublas/lib/{name}": library.read_bytes()}
        write_wheel(tool.wheelhouse, "nvidia-cublas-cu12", f"12.{minor}.0.1", files)
    tool.workload.write_text(
        f"import ctypes\ncall = ctypes.CDLL('{name}').cublasLt{call}\n"
        "def bench_a(): return lambda: call() < 0\n"
    )
    result = tool.measure("grid", "--cublas", "12").json
    assert len(result["unused"]) == unused
    versions = [cell["loaded"]["nvidia-cublas-cu12"]["version"] for cell in result["cells"]]
    assert versions == ["12.4.0", "12.8.0"]
