"""Run the manual.

A page's blocks run in order, in one temporary folder. Its `python` blocks share a namespace. In its `console` blocks,
each `$ opstream …` line must succeed, or end in a comment such as `# exit status 2` and fail in that way.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:\$ )?opstream (?P<arguments>.*?)(?:# exit status (?P<status>\d))?$", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#]+)[^)]*\)")


def run_page(page):
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block["language"] == "python":
            padding = "\n" * text.count("\n", 0, block.start("body"))  # Tracebacks then give the page's line numbers.
            exec(compile(padding + block["body"], str(page), "exec"), namespace)
        elif block["language"] == "console":
            for command in COMMAND.finditer(block["body"].replace("\\\n", " ")):
                run_command(command["arguments"], int(command["status"] or 0))


def run_command(arguments, status):
    command = [sys.executable, "-m", "router", *shlex.split(arguments, comments=True)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == status, f"opstream {arguments}\n{result.stdout}{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    assert [target for target in LINK.findall(prose) if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_find_them(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.+)", BLOCK.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!\w+:)([^)#]*)#([^)]+)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if link[1] not in anchors(page.parent / link[0] if link[0] else page)] == []


@pytest.mark.parametrize(
    "block", ["```python\nassert 1 == 2\n```\n", "```console\n$ opstream inspect missing.ops\n```\n"]
)
def test_a_broken_example_is_noticed(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "page.md"
    page.write_text(f"Prose.\n\n{block}")
    with pytest.raises(AssertionError):
        run_page(page)
