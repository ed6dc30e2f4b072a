import io
import shutil
import sys

import pytest
from folders import ROOT
from scripts import pact
from stub_server import StubServer


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Work in a scratch copy of the checkout's examples, with a stub server as the default model."""
    for folder in ("examples", "graphs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    with StubServer(lambda body: pact("A short result.", answer="Bergen")) as server:
        monkeypatch.setenv("PACTGRAPH_MODEL", f"openai:stub@{server.url}")
        yield f"openai:stub@{server.url}"
