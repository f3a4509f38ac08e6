"""The Python blocks of the README and of each page run, in order, as a reader would run them."""

import re
import sys
import types
from pathlib import Path

import pytest

import gate8
import native

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("[RC]*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
OTHER_TOOLS = ("lightning", "safetensors", "transformers")  # which only recipes need


def blocks(page):
    """Each block's code, after as many blank lines as put it at its place in the page."""
    text = page.read_text()
    found = re.finditer(r"^```python\n(.*?)^```", text, re.M | re.S)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(native.PROGRAM.parent), prepend=":")
    module = types.ModuleType("page")  # so that its classes can be pickled
    monkeypatch.setitem(sys.modules, "page", module)
    for code in blocks(page):
        try:
            exec(compile(code, page, "exec"), vars(module))
        except ModuleNotFoundError as missing:
            if missing.name not in OTHER_TOOLS:
                raise
            pytest.skip(f"{missing.name} is not installed")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: gate8\.(\w+)$", (ROOT / "docs/reference/api.md").read_text(), re.M)
    assert sorted(listed) == sorted(gate8.__all__)
