import pytest

from wheelbisect.config.requirement_files import expand_requirement_files
from wheelbisect.errors import BadInputError

FROZEN = "numpy==2.2.6\nnvidia-cudnn-cu12==9.1.0.70\ntorch==2.6.0\ntriton==3.2.0\n"


def expand(folder, content, **options):
    path = folder / "needs.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return expand_requirement_files({"with-requirements": [str(path)], **options})


@pytest.mark.parametrize(
    "content",
    [
        b"scipy<1.15\nnumpy==2.2.6\n",
        b"\xef\xbb\xbfscipy<1.15\r\n\r\n  numpy == 2.2.6  # why\r\n",
        b"# locked\nscipy<1.15 \\\n    --hash=sha256:00 \\\n    --hash=sha256:11\nnumpy==2.2.6",
    ],
)
def test_file_as_people_save_it(tmp_path, content):
    assert expand(tmp_path, content)["with"] == ["scipy<1.15", "numpy==2.2.6"]


def test_frozen_pins_give_way_to_the_axes(tmp_path):
    varied = expand(tmp_path, FROZEN, cudnn=["9"])["with"]
    assert varied == ["numpy==2.2.6", "nvidia-cudnn-cu12", "torch==2.6.0", "triton==3.2.0"]
    assert expand(tmp_path, FROZEN, torch=["2.5..2.7"])["with"] == ["numpy==2.2.6", "torch"]


def test_includes_and_sources_are_relative_to_their_file(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/inner.txt").write_text("-f wheels\nlocal-1.0-py3-none-any.whl\n")
    options = expand(tmp_path, "-r more/inner.txt\n--index-url http://a.test/simple")
    wheel = tmp_path / "more/local-1.0-py3-none-any.whl"
    assert options["with"] == [f"local @ {wheel.as_uri()}"]
    assert options["find-links"] == [str(tmp_path / "more/wheels")]
    assert options["index-url"] == ["http://a.test/simple"]


def test_flag_wins_over_the_files_index(tmp_path):
    flags = {"index-url": ["http://flag.test"]}
    assert expand(tmp_path, "-i http://file.test", **flags)["index-url"] == ["http://flag.test"]


@pytest.mark.parametrize(
    ("content", "cause", "tip"),
    [
        ("-e .", "-e cannot be used", "--base"),
        ("mine @ git+https://a.test/mine", "not given as a wheel", "--base"),
        ("numpy=2.2", "is not a requirement", "as for pip"),
        ("-r needs.txt", "includes itself", "-r line"),
        ("-r absent.txt", "absent.txt", ""),
    ],
)
def test_what_cannot_be_installed_is_refused(tmp_path, content, cause, tip):
    with pytest.raises(BadInputError, match=cause) as caught:
        expand(tmp_path, content)
    assert tip in caught.value.tip
