"""A thread must go on in the folder that it started in, which by default depends on the shell."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pactgraph._langgraph.inspection import tools_of
from pactgraph.channel import Channel
from pactgraph.errors import InputError
from pactgraph.graph.team import Team
from pactgraph.workspace.apply import listed
from pactgraph.workspace.folder import FOLDER, Workspace
from pactgraph.workspace.versions import changed_by_others, from_the_disk


def folder_stamp(team: Team) -> dict[str, str]:
    """The folder that the team's tools work on, and a digest of its files' names, which knows it after a move."""
    folder = min(_folders(team), default=None)
    if folder is None:
        return {}
    workspace = Workspace(folder)
    try:
        names = json.dumps(workspace.files())
        return {"folder": str(workspace.folder), "files": hashlib.sha256(names.encode()).hexdigest()[:16]}
    except InputError:
        return {"folder": str(Path(folder).resolve())}


def check_folder(name: str, before: dict[str, Any], now: dict[str, Any], channel: Channel, *, new: bool) -> str:
    """Refuse another folder, and a `new` question on outdated files. Return a warning for an unfinished one."""
    if "folder" not in now:
        return ""
    folder, moved = Path(now["folder"]), "files" in now and now["files"] == before.get("files")
    if before.get("folder", now["folder"]) != now["folder"] and not moved:
        raise InputError(
            f"The thread {name!r} works on {before['folder']}, and this command would work on {folder}. "
            "Set PACTGRAPH_WORKSPACE to its folder (or --folder, for the code team), or choose another --thread."
        )
    changed = changed_by_others(folder, from_the_disk(folder, channel))
    if not changed:
        return ""
    told = f"These files in {folder} have changed since the team edited them, and it still sees its own versions"
    if new:
        raise InputError(f"{told}: {listed(changed)}. Choose another --thread.")
    return f" {told}: {listed(changed)}. You will have to merge its diff yourself."


def _folders(team: Team) -> Iterator[str]:
    for member in team.source._members.values():
        if isinstance(member, Team):
            yield from _folders(member)
            continue
        tools = [*member.tools, *(tools_of(member.graph) if hasattr(member, "graph") else ())]
        yield from (tool.metadata[FOLDER] for tool in tools if tool.metadata and FOLDER in tool.metadata)
