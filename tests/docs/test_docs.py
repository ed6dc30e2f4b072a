"""Every example in the README, docs/ and notebooks/ runs, with a stub server as the default model.

A `python` block runs after the page's earlier ones, and a `bash` block holds pactgraph commands. An `sh` block
installs or starts something, and is not run.
"""

import io
import re
import shlex
import shutil
import subprocess
import sys

import nbformat
import pytest
from folders import ROOT
from nbclient import NotebookClient
from pages import blocks
from scripts import pact
from stub_server import StubServer

from pactgraph.cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def model(tmp_path, monkeypatch):
    for folder in ("examples", "graphs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    with StubServer(lambda body: pact("A short result.", answer="Bergen")) as server:
        monkeypatch.setenv("PACTGRAPH_MODEL", f"openai:stub@{server.url}")
        yield f"openai:stub@{server.url}"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python|bash")], ids=lambda page: page.name)
def test_a_pages_examples_run(page, model, monkeypatch):
    module = type(sys)("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for language, code in blocks(page, "python|bash"):
        if language == "python":
            exec(compile(code, page.name, "exec"), vars(module))
            continue
        for line in code.splitlines():
            program, *args = shlex.split(re.sub(r"--model \S+", f"--model {model}", line), comments=True)
            assert (program, main(args)) == ("pactgraph", 0), line


def test_the_examples_pass_strict_mypy(tmp_path):
    for page in PAGES:
        code = "\n".join(code for _, code in blocks(page, "python"))
        (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text(code, encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *tmp_path.glob("*.py")]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_runs(path, model, tmp_path):
    (tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
