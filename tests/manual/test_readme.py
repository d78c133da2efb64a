import re
from pathlib import Path

import pytest

from support.manual import ROOT, blocks, run_commands

MAKE, ONE_MODEL, REPOSITORY = blocks("README.md", "sh")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_first_commands_are_targets_of_the_makefile():
    targets = re.findall(r"^make (\w+)", MAKE, re.M)
    assert targets == ["demo", "test"]
    assert set(targets) <= set(re.findall(r"^(\w+): setup$", (ROOT / "Makefile").read_text(), re.M))


def test_the_commands_for_one_model(folder):
    inspected, rewritten, compared = run_commands(ONE_MODEL)
    assert "scale" in inspected
    assert rewritten.endswith("equivalent\n")
    assert "~ scale" in compared


def test_the_commands_for_a_repository(folder, prefect_server):
    _, ran, status, scorecard, shown, _, _ = run_commands(REPOSITORY)
    assert "2 published" in ran
    assert "2 up to date" in status
    assert re.search(r"vad/m.pb +output", scorecard)
    assert "published" in shown
    assert Path("models-ready/kws/1/saved_model.pb").exists()
    assert "vad/m.pb" in Path("report.html").read_text()


def test_the_table_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES[0].read_text(), re.M)
    assert sorted(ROOT / each for each in listed) == PAGES[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^#)]*)(?:#([^)]*))?\)", page.read_text())
    assert links
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
