"""Any extras can be installed together. uv resolves them against the package index, and installs nothing:

PACTGRAPH_TEST_UV=$(which uv) pytest tests/integration/test_extras.py
"""

import os
import subprocess
from pathlib import Path

import pytest

UV = os.environ.get("PACTGRAPH_TEST_UV")
PROJECT = Path(__file__).parents[2] / "pyproject.toml"


@pytest.mark.skipif(not UV, reason="needs uv and the package index: set PACTGRAPH_TEST_UV")
def test_all_extras_resolve_together():
    """Versions that suit all of them suit every pair."""
    command = [UV, "pip", "compile", PROJECT, "--all-extras", "--python-version", "3.11"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
