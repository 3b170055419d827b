"""The manual's links lead somewhere, and the names that it gives are the product's."""

import re

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_to_a_file_and_a_heading(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor != "" and anchor not in anchors(target))

    links = re.findall(r"]\((?!https?:)([^) ]+)\)", prose(page))
    assert list(filter(is_broken, links)) == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_kind_of_event_is_listed():
    kinds = re.findall(r'EventKind::\w+ => "(\w+)"', (ROOT / "engine/src/report.rs").read_text())
    section = (ROOT / "docs/operations.md").read_text().partition("## `weir_events`")[2].partition("\n## ")[0]
    assert kinds and [kind for kind in kinds if f"`{kind}`" not in section] == []
