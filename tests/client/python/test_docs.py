"""Runs the fenced Python of README.md and docs/, each page as one program, and checks links."""

import importlib.util
import re
from pathlib import Path

import grpc
import pytest

ROOT = Path(__file__).resolve().parents[3]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FRAMEWORK = re.compile(r"^(?:from|import) (torch|tensordict|pandas|xarray)\b", re.MULTILINE)
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# tests/deploy runs the tutorial, against a server with the chart's arguments.
PAGES = [page for page in MANUAL if BLOCK.search(page.read_text()) and page.name != "tutorial.md"]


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
def test_page(page, server, run_example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in BLOCK.finditer(page.read_text()):
        if not all(map(importlib.util.find_spec, FRAMEWORK.findall(block[1]))):
            break  # scripts/test --peers runs the whole page, and fails without the frameworks.
        run_example(block[1], server.address)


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
