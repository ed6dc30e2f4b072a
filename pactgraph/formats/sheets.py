"""Spreadsheets, by calamine: a part for each row.

calamine builds a sheet's whole rectangle at once, which for a file of a few kilobytes can be gigabytes. So it runs in
a process of its own, whose memory is limited.
"""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from pactgraph.formats.contents import (
    ENCRYPTED,
    MAX_CELLS,
    MAX_CHARS,
    MAX_ROWS,
    Contents,
    FilePart,
    Unreadable,
    bounded,
    past_limit,
)
from pactgraph.formats.tables import labelled

MAX_MEMORY = 2**30
MAX_SECONDS = 60


def read(data: bytes) -> Contents:
    import_module("python_calamine")
    limits = map(str, (MAX_MEMORY, MAX_ROWS, MAX_CELLS, MAX_CHARS))
    command = [sys.executable, "-P", str(Path(__file__).with_name("sheet_process.py")), *limits]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        done = subprocess.run(command, input=data, capture_output=True, env=environment, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise past_limit("Reading it takes longer than", f"{MAX_SECONDS} seconds") from None
    # A process that runs out of memory is aborted.
    found: dict[str, Any] = json.loads(done.stdout) if done.returncode == 0 else {"error": "size"}
    if found.get("error") == "password":
        raise Unreadable(ENCRYPTED)
    if found.get("error") == "size":
        limit = f"{MAX_ROWS:,} rows, {MAX_CELLS:,} cells (with the empty ones between) or {MAX_CHARS:,} characters"
        raise past_limit("It unpacks past", limit)
    if "error" in found:
        raise ValueError(found["error"])
    parts = bounded(
        FilePart(line, f"sheet {name}, row {number}")
        for name, rows in found["sheets"]
        for number, line in labelled(rows)
    )
    hidden = (f"Its sheet {name} is hidden. To have it read, unhide it." for name in found["hidden"])
    return Contents(parts, tuple(hidden))
