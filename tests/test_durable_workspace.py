"""Workspaces in runs that are stored, resumed from elsewhere, followed up and folded."""

import io
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from repos import contents, create, delete, edit, make, read, reply, work
from scripts import pact, text_of

from pactgraph import Agent, InputError, Run, ScriptedModel, Workspace, pipeline
from pactgraph.checkpoints.sqlite import Sqlite
from pactgraph.cli import main

IS_LOCKED = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'ab'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


def is_locked(path):
    return b"BlockingIOError" in subprocess.run([sys.executable, "-Sc", IS_LOCKED, path], capture_output=True).stderr


def test_a_checkpoint_inside_the_workspace_keeps_its_locks(tmp_path):
    folder = make(tmp_path / "repo", {"a.txt": "x\n", "own.db": "theirs", "own.db-shm": ""})
    with Sqlite(folder / "runs.db").open("t", create=True):
        names = ["runs.db", "runs.db-shm", "runs.db-lock"]
        told, task = work(folder, ("search_files", {"text": "x"}), *map(read, names), delete("runs.db-lock"))
        Workspace(folder).copy(task, tmp_path / "copy")
        assert [is_locked(folder / name) for name in names] == [True] * 3
    assert all("a database that this run has open" in result for result in told[1:])
    assert sorted(contents(tmp_path / "copy")) == ["a.txt", "own.db", "own.db-shm"]
