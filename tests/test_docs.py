import os
import re
import subprocess
import sys
from pathlib import Path

import pages
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


WITH_PEERS = ("pytorch.md", "relax.md")
"""Their examples are run in `tests/peers`."""


def has_examples(page):
    if page.name in WITH_PEERS:
        return False
    return any(kind in pages.RUNNABLE for kind, _ in pages.BLOCK.findall(page.read_text("utf-8")))


def run(page, folder):
    (folder / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, pages.__file__, page]
    environment = os.environ | {"PATH": path}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_on_a_page_work(page, tmp_path):
    done = run(page, tmp_path)
    assert done.returncode == 0, done.stderr


def test_an_example_with_the_wrong_output_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```repl\n>>> 1 + 1\n3 : int32\n```\n")
    assert "printed\n2 : int32" in run(page, tmp_path).stderr


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", pages.BLOCK.sub("", page.read_text("utf-8")))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub("`[^`]*`", "", pages.BLOCK.sub("", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
