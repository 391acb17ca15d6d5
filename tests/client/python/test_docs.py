"""Runs the fenced Python of README.md and docs/, each page as one program, and checks links.

A line `print(...)  # -> text` must print that text.
"""

import importlib.util
import re
from pathlib import Path

import grpc
import pytest

ROOT = Path(__file__).resolve().parents[3]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FRAMEWORK = re.compile(r"^(?:from|import) (torch|tensordict|pandas|xarray)\b", re.MULTILINE)
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [MANUAL[0], *(page for page in MANUAL[1:] if BLOCK.search(page.read_text()))]


@pytest.fixture
def only_our_server(server, monkeypatch):
    """Points clients at the test's server, and fails a page that would connect elsewhere."""
    monkeypatch.setenv("TDREDUCE_SERVER", server.address)

    def guarded(connect):
        def check(target, *arguments, **keywords):
            assert target == server.address
            return connect(target, *arguments, **keywords)

        return check

    for api in (grpc, grpc.aio):
        for name in ("insecure_channel", "secure_channel"):
            monkeypatch.setattr(api, name, guarded(getattr(api, name)))


@pytest.mark.usefixtures("only_our_server")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    assert BLOCK.search(text), f"{page.name} has no Python example"
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code = block[1].replace("127.0.0.1:50051", server.address)
        if not all(map(importlib.util.find_spec, FRAMEWORK.findall(code))):
            break  # scripts/test --peers runs the whole page, and fails without the frameworks.
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + code, page, "exec"), namespace)
        printed = capsys.readouterr().out.splitlines()
        for promised in re.findall(r"# -> (.*)", code):
            assert promised in printed


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
