"""The manual's links resolve, and its pages open with commands that print what they show."""

import os
import re
import resource
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """Returns the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    """Yields a page's relative links that lead to no file, or to no heading in it."""
    without_code = re.sub(r"`[^`]*`", "", prose(page))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", without_code):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## What `--it` can't do\n```sh\n# comment\n```\n"
        "[`a`](page.md#what---it-cant-do) [b](https://example.org) `c[0](d)`\n"
        "[e](gone.md) [f](#comment) ![g](gone.png)\n"
    )
    assert list(broken_links(page)) == ["gone.md", "#comment", "gone.png"]


def opening_example(page):
    """Returns the commands in a page's first block, and the lines that it shows as their output."""
    block = re.search(r"^```\w*\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)[1]
    lines = block.splitlines()
    commands = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return commands, [line for line in lines if line and not line.startswith("$ ")]


def wording(text, is_measured):
    """Returns text on one line, and without its numbers if they differ from run to run."""
    line = " ".join(text.split())
    return re.sub(r"\d[\d.,]*", "N", line) if is_measured else line


def dumps_cores_here():
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    has_no_limit = resource.getrlimit(resource.RLIMIT_CORE)[1] == resource.RLIM_INFINITY
    return has_no_limit and pattern.startswith("core") and "/" not in pattern


@pytest.mark.parametrize(
    "page",
    [
        "run.md",
        "causes.md",
        "hangs.md",
        "loops.md",
        "errors.md",
        "nan.md",
        "explain.md",
        "clusters.md",
        pytest.param("growth.md", marks=pytest.mark.stress),
        pytest.param(
            "cores.md",
            marks=pytest.mark.skipif(not dumps_cores_here(), reason="cores go elsewhere"),
        ),
    ],
)
def test_a_page_opens_with_a_real_report(page, start, tmp_path):
    shutil.copytree(DOCS / "examples", tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/clusters/recorded/skips", tmp_path / "repro-out/4711")
    commands, shown = opening_example(page)
    assert commands and any("Cause:" in line for line in shown)

    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shell = start("bash", "-c", "\n".join(commands), env=env)
    printed = "".join(shell.communicate(timeout=100))
    is_measured = page == "growth.md"
    for line in shown:
        assert wording(line, is_measured) in wording(printed, is_measured)
