import re

import pytest

from tests.support.tool import CHECKOUT
from wheelbisect.config import options

PAGES = [CHECKOUT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
PAGES += sorted(CHECKOUT.glob("docs/*.md"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), file.name


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < 15_000


def test_readme_lists_every_page():
    assert {file for file, _ in links(PAGES[0])} >= {*PAGES[1:]}


@each_page
def test_examples_use_options_that_exist(page):
    kinds = (each for each in vars(options).values() if hasattr(each, "declared"))
    known = {f"--{key}" for kind in kinds for key in kind.declared} | {"--help"}
    for command in re.findall(r"\bwheelbisect [a-z]+ (--[^`\n#]*)", page.read_text()):
        flags = re.findall(r"(?<!\S)--[\w-]+", command.split(" -- ")[0])
        assert {*flags} <= known, command
