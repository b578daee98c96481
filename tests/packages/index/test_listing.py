import pytest

from tests.support.server import serve_index
from tests.support.wheels import FAST, SLOW, write_slugs, write_wheel

pytestmark = pytest.mark.slow

PASSWORD = "hunter2-secret"


def online(tool, command, index, *arguments, **variables):
    common = ["--cache-dir", tool.cache, "--workload", tool.workload, "--device", "cpu"]
    options = [*common, "--threshold", "60%", "--format", "json"]
    return tool.run(command, "--index-url", index, *options, *arguments, **variables)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--pkg", "slug=1.."], ["1.0.0", "1.0.1", "1.10.0"]),
        (["--pkg", "Slug = 1..", "--per", "minor"], ["1.0.1", "1.10.0"]),
        (["--pkg", "slug=1.1.0,1.3.0rc1,1.10"], ["1.1.0", "1.3.0rc1", "1.10.0"]),
        (["--pkg", "slug>=1.10", "--baseline", "1.0.1"], ["1.0.1", "1.10.0"]),
    ],
)
def test_range_holds_what_this_platform_can_install(tool, options, expected):
    for version in ("1.10.0", "1.0.0", "1.0.1", "1.0.1+cpu", "1.1.0", "1.3.0rc1"):
        write_wheel(tool.wheelhouse, "slug", version)
    write_wheel(tool.wheelhouse, "slug", "1.2.0", tag="py3-none-win_amd64")
    with serve_index(tool.wheelhouse, yanked=["1.1.0"]) as index:
        plan = online(tool, "plan", index, *options).json
    assert plan["axes"] == {"slug": expected}
    assert {cell["status"] for cell in plan["cells"]} == {"ok"}


@pytest.mark.parametrize("ranges", [True, False])
def test_plan_counts_each_wheel_once(tool, ranges):
    shared = write_wheel(tool.wheelhouse, "shared", "1", {"shared.py": "#" * 200_000})
    slugs = [write_wheel(tool.wheelhouse, "slug", v, requires=["shared"]) for v in ("1", "2")]
    with serve_index(tool.wheelhouse, ranges=ranges) as index:
        plan = online(tool, "plan", index, "--pkg", "slug=1..").json
    assert plan["fixed"] == {"shared": "1"}
    assert plan["download_bytes"] == sum(path.stat().st_size for path in [shared, *slugs])
    assert 200_000 < plan["disk_bytes"] < 205_000
    assert not (tool.cache / "envs").exists()


@pytest.mark.parametrize("installer", ["uv", "virtualenv"])
def test_private_index_works_and_its_password_is_written_nowhere(tool, installer):
    write_slugs(tool.wheelhouse, [FAST, FAST, SLOW])
    with serve_index(tool.wheelhouse, yanked=["1.1"], credentials=f"me:{PASSWORD}") as index:
        options = ["--pkg", "slug=1..", "--installer", installer, "--markdown", "report.md"]
        outcome = online(tool, "grid", index, *options)
    assert outcome.boundaries == {("slug", "slower", "1.0", "1.2")}
    assert outcome.json["findings"][0]["untested"] == ["1.1"]
    assert outcome.json["pins"] == ["slug>=1.0,<1.1"]
    written = [path.read_bytes() for path in tool.folder.rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in content for content in written)
    assert PASSWORD not in outcome.stdout + outcome.stderr


def test_refused_login_is_no_unknown_package(tool):
    with serve_index(tool.wheelhouse, credentials="me:other-password") as index:
        outcome = online(tool, "plan", index.replace("other-password", PASSWORD), "--pkg", "slug=1")
    assert outcome.status == 4
    assert "401" in outcome.stderr
    assert PASSWORD not in outcome.stderr


def test_failed_download_is_not_blamed_on_the_release(tool):
    write_slugs(tool.wheelhouse, [FAST, FAST])
    with serve_index(tool.wheelhouse, wheel_status=503) as index:
        outcome = online(tool, "grid", index, "--pkg", "slug=1..", UV_HTTP_RETRIES="0")
    assert (outcome.status, outcome.stdout) == (4, "")
    assert "503" in outcome.stderr


@pytest.mark.parametrize("tag", ["cp38-cp38-any", "py3-none-win_amd64"])
def test_release_that_an_extra_index_has_only_for_others_comes_from_the_next(tool, tag):
    write_slugs(tool.wheelhouse, [FAST, FAST])
    write_wheel(tool.folder / "extra", "slug", "1.0", tag=tag)
    with (
        serve_index(tool.wheelhouse, credentials=f"me:{PASSWORD}") as index,
        serve_index(tool.folder / "extra") as extra,
    ):
        outcome = online(tool, "grid", index, "--extra-index-url", extra, "--pkg", "slug=1..")
    assert outcome.statuses == {"1.0": "ok", "1.1": "ok"}
