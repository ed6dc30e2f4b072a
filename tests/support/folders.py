"""The folders that tests read from."""

from pathlib import Path

SUPPORT = Path(__file__).parent
FIXTURES = SUPPORT.parent / "fixtures"
ROOT = SUPPORT.parent.parent
SHARED = ROOT.parent / "shared"
"""Outside data, which is not in the repository. Tests that need it skip without it."""
