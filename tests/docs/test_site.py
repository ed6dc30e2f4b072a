"""The manual builds with MkDocs, and its API reference is complete."""

import re
import subprocess
import sys

import pytest
from folders import ROOT

import pactgraph


def test_the_api_reference_lists_each_public_name_once():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: pactgraph\.(\w+)$", page, re.MULTILINE)) == sorted(pactgraph.__all__)


@pytest.mark.slow
def test_the_site_builds_in_strict_mode_with_each_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    reference = (tmp_path / "api.html").read_text(encoding="utf-8")
    assert [name for name in pactgraph.__all__ if f'id="pactgraph.{name}"' not in reference] == []
