"""Runs each page's Python blocks as one program, and compares what they print."""

import re
from pathlib import Path

import pytest

from tests.support.child import run_python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n?```text\n(.*?)^```\n)?", re.S | re.M)
END = "--- end of block ---"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text())],
    ids=lambda p: p.name,
)
def test_examples_run(page, tmp_path):
    blocks = BLOCK.findall(page.read_text())
    program = "".join(f"{code}print({END!r})\n" for code, _ in blocks)
    (tmp_path / "model.py").write_text(program)
    command = "import runpy; runpy.run_path('model.py', run_name='__main__')"
    outputs = run_python(command, cwd=tmp_path).stdout.split(f"{END}\n")[:-1]
    for (_, expected), printed in zip(blocks, outputs, strict=True):
        if expected:
            assert printed == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
