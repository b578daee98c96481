import sys
from contextlib import ExitStack, closing

import pytest

from tests.support.wheels import write_torch, write_wheel
from wheelbisect.config.settings import read_config
from wheelbisect.errors import BadInputError, CannotRunError
from wheelbisect.packages import toolchain
from wheelbisect.packages.index.listing import Index, Listed, extend_listing
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.range_plan import RangePlan
from wheelbisect.packages.target import Target
from wheelbisect.system.gpu import Gpu
from wheelbisect.system.host import this_platform

TORCHES = {
    "2.3.1": ("8.9.2.26", "12.1"),
    "2.6.0": ("9.1.0.70", "12.4"),
    "2.7.1": ("9.5.1.17", "12.6"),
    "2.9.1": ("9.10.2.21", "12.8"),
    "2.11.0": ("9.19.0.56", "13.0"),
    "7.0.0": ("9.60.0.1", "13.9"),  # newer than the tool
}


def gpu(sm=90, cuda=13):
    return Gpu("Test GPU", sm, "1.0", cuda, ("GPU-0",))


@pytest.fixture
def house(tmp_path):
    for version, (cudnn, cuda) in TORCHES.items():
        write_torch(tmp_path, version, cudnn, cuda)
    write_wheel(tmp_path, "torch", "2.13.0+cpu")
    for version in ("8.9.2.26", "9.1.0.70", "9.5.1.17", "9.8.0.87", "9.10.2.21", "9.19.0.56"):
        write_wheel(tmp_path, "nvidia-cudnn-cu12", version)
    for version in ("9.14.0.64", "9.19.0.56", "9.60.0.1", "9.61.0.1"):
        write_wheel(tmp_path, "nvidia-cudnn-cu13", version)
    return tmp_path


@pytest.fixture
def make_plan(house):
    def make(card=None, **options):
        words = {key.strip("_"): value.split() for key, value in options.items()}
        config = read_config({"workload": ["gemm"], "cache-dir": [str(house / "cache")], **words})
        sources = Sources((), (house.as_uri(),))
        index = stack.enter_context(closing(Index(sources, this_platform())))
        return RangePlan.make(config, index, Target(card))

    with ExitStack() as stack:
        yield make


@pytest.mark.parametrize(
    ("options", "cuda", "torch"),
    [
        ({"cudnn": "9.1..9.8"}, 12, "2.6.0"),
        ({"cudnn": "9.5..9.10"}, 12, "2.7.1"),
        ({"cudnn": "9.8..9.10"}, 12, "2.9.1"),  # it pins 9.10, but was built against 9.8
        ({"cudnn": "9.19"}, 13, "2.11.0"),
        ({"cudnn": "9.19", "cuda": "12"}, 12, "2.9.1"),
        ({"cudnn": "9.19", "card": gpu(cuda=12)}, 12, "2.9.1"),
        ({"cudnn": "9.10", "card": gpu(sm=61)}, 12, "2.7.1"),
        ({"cudnn": "9.60.."}, 13, "7.0.0"),
        ({"cudnn": "9.10", "with_": "torch<2.7"}, 12, "2.6.0"),
    ],
)
def test_newest_torch_that_fits(make_plan, options, cuda, torch):
    plan = make_plan(**options)
    assert (plan.toolchain.cuda, plan.fixed["torch"]) == (cuda, torch)
    for cell in plan.cells:
        recipe, ((package, version),) = plan.recipe(cell), cell
        assert (recipe.status, recipe.caveat) == ("ok", "")
        assert str(recipe.wheels[package].version) == version


def test_torch_is_held_back_by_a_package_that_needs_it(make_plan, house):
    write_wheel(house, "vision", "1", requires=["torch==2.7.1"])
    assert make_plan(cudnn="9.10", with_="vision").fixed["torch"] == "2.7.1"


def test_cells_that_no_torch_fits_are_marked(make_plan):
    plan = make_plan(cudnn="9.14..9.19", cuda="13")
    assert plan.fixed["torch"] == "2.11.0"
    assert ["check is skipped" in plan.recipe(cell).caveat for cell in plan.cells] == [True, False]
    assert "no release fits the whole range" in plan.toolchain.reasons[-1]


def test_other_cudnn_major_is_unsupported(make_plan):
    plan = make_plan(cudnn="8.9..9.5")
    assert [plan.recipe(cell).status for cell in plan.cells] == ["unsupported", "ok", "ok"]


def test_override_that_torch_would_ignore_is_unsupported(make_plan):
    plan = make_plan(cudnn="9.10", torch="2.9..2.11")
    ok, ignored = map(plan.recipe, plan.cells)
    assert (ok.status, ignored.status) == ("ok", "unsupported")
    assert "never loads nvidia-cudnn-cu12" in ignored.detail


@pytest.mark.parametrize(("torch", "cuda"), [("2.9.1", 12), ("2.11.0", 13)])
def test_torch_axis_settles_the_cuda_major(make_plan, torch, cuda):
    plan = make_plan(cudnn="9.19", torch=torch)
    assert plan.toolchain.cuda == cuda
    assert [plan.recipe(cell).status for cell in plan.cells] == ["ok"]


def test_card_too_new_for_the_only_fitting_torch(make_plan):
    plan = make_plan(gpu(sm=120), cudnn="9.1..9.10")
    assert plan.fixed["torch"] == "2.9.1"


def test_driver_too_old(make_plan):
    with pytest.raises(CannotRunError, match="need CUDA 13"):
        make_plan(gpu(cuda=12), cudnn="9.60")


def test_empty_range_shows_what_exists(make_plan):
    with pytest.raises(BadInputError, match=r"no nvidia-cudnn-cu12 release is in 9\.40") as error:
        make_plan(cudnn="9.40..9.50")
    assert "from 8.9.2.26 to 9.19.0.56" in error.value.tip


def test_other_packages_are_held_at_a_version_that_suits_every_cell(make_plan, house):
    for version in ("1", "2", "3"):
        write_wheel(house, "helper", version)
    write_wheel(house, "slug", "1", requires=["helper"])
    write_wheel(house, "slug", "2", requires=["helper<3"])
    plan = make_plan(pkg="slug=1..2")
    assert plan.fixed["helper"] == "2"
    assert plan.moved(*plan.cells) == {}


def test_forced_move_is_reported(make_plan, house):
    for version in ("1", "2"):
        write_wheel(house, "helper", version)
        write_wheel(house, "slug", version, requires=[f"helper=={version}"])
    plan = make_plan(pkg="slug=1..2")
    assert plan.moved(*plan.cells) == {"helper": ("1", "2")}


def test_python_that_has_the_wheels_is_looked_for(make_plan, house, monkeypatch):
    other = sys.version_info.minor - 1
    write_wheel(house, "slug", "1", tag=f"cp3{other}-none-any")
    write_wheel(house, "slug", "2")
    asked = []
    monkeypatch.setattr(toolchain, "find_python", lambda uv, request: asked.append(request))
    plan = make_plan(pkg="slug=1..2")
    assert asked == [f"3.{other}"]
    assert plan.axes == {"slug": ["2"]}
    assert any("Left out" in reason for reason in plan.toolchain.reasons)


def test_torch_axis_that_the_card_cannot_run(make_plan):
    with pytest.raises(CannotRunError, match="no kernels past sm_90"):
        make_plan(gpu(sm=120), torch="2.6..2.7")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.0,latest", ["1.0", "1.10"]),
        ("1.2..LATEST", ["1.2", "1.10"]),
        ("Latest", ["1.10"]),
        ("latest,<1.5", ["1.2"]),
    ],
)
def test_latest_is_the_newest_final_release(make_plan, house, monkeypatch, text, expected):
    for version in ("1.0", "1.2", "1.10", "2.0rc1"):
        write_wheel(house, "slug", version)
    (house / "latest").mkdir()
    monkeypatch.chdir(house)
    assert make_plan(pkg=f"slug={text}").axes == {"slug": expected}


def test_latest_keeps_to_the_cuda_major_of_the_other_release(make_plan):
    plan = make_plan(gpu(), cudnn="9.10.2.21,latest")
    assert plan.axes == {"nvidia-cudnn-cu12": ["9.10.2.21", "9.19.0.56"]}


def test_older_release_does_not_pass_for_a_latest_that_this_python_lacks(make_plan, house):
    for version, tag in (("1.0", "py3-none-any"), ("1.1", "py3-none-any"), ("2.0", "py2-none-any")):
        write_wheel(house, "slug", version, tag=tag)
    plan = make_plan(pkg="slug=1.0,latest", python=sys.executable)
    assert plan.axes == {"slug": ["1.0"]}
    assert any("for this Python: 1 combination" in reason for reason in plan.toolchain.reasons)


@pytest.mark.parametrize(("version", "runs"), [("2.10.0+cu128", True), ("2.11.0+cu128", False)])
def test_cuda_128_builds_have_volta_only_for_a_while(make_plan, house, version, runs):
    write_torch(house, version, "9.10.2.21", "12.8")
    plan = make_plan(gpu(sm=70), torch=f"2.9.1,{version}")
    assert (plan.recipe(plan.cells[-1]).status == "ok") == runs


def test_users_cuda_build_is_taken_and_its_own_torchvision(make_plan, house):
    write_torch(house, "2.9.1+cu126", "9.10.2.21", "12.6")
    for build in ("", "+cu126", "+cu130"):
        write_wheel(house, "torchvision", f"0.24.1{build}", requires=["torch==2.9.1"])
    plan = make_plan(gpu(), torch="2.9", with_="torchvision")
    assert (plan.axes["torch"], plan.fixed["torchvision"]) == (["2.9.1+cu126"], "0.24.1+cu126")


def test_cuda_build_that_holds_its_own_libraries_is_no_cpu_build(make_plan, house):
    write_wheel(house, "torch", "2.8.0+cu128")
    plan = make_plan(gpu(), torch="2.8")
    assert plan.recipe(plan.cells[0]).status == "ok"


def test_the_inventory_names_the_yanked_releases(house, make_plan):
    package = "nvidia-cudnn-cu12"
    (wheel,) = house.glob("nvidia_cudnn_cu12-9.5.1.17-*")
    extend_listing(house, {package: Listed([], [wheel.name])})
    plan = make_plan(cudnn="9.1..9.8")
    assert plan.inventory(plan.cells).yanked == {package: ["9.5.1.17"]}


def test_a_change_leaves_the_old_plan_as_it_was(make_plan):
    plan = make_plan(cudnn="9.1..9.8")
    oldest, newest = plan.ends
    assert plan.like(newest, oldest).recipe(newest) == plan.recipe(oldest)
    assert plan.recipe(newest) != plan.recipe(oldest)
