"""Save every run to a folder as it ends, if the user has asked for that."""

import json
import logging
import os
import re
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pactgraph.base.files import write_text
from pactgraph.base.text import describe, printable, well_formed
from pactgraph.channel import Channel, Failure, Turn
from pactgraph.errors import InputError
from pactgraph.message import PactMessage
from pactgraph.run import Run

SAVED_AS = "__pactgraph_saved_as"
"""In a config's `configurable`: the team's name in the saved run, if not its own."""

_LIBRARY_TAG = re.compile(r"nostream|(?:seq:step|graph:step|map:key|langsmith|retry:attempt|branch|condition):.*")
_WITHOUT_TEXT = {"id", "turn", "sender", "to", "protocol", "grounded", "malformed", "cut_off", "generated_tokens"}
_log = logging.getLogger("pactgraph")
_failures: set[Path] = set()


@dataclass(frozen=True)
class Archive:
    """Where runs go, and how."""

    folder: Path
    tags: tuple[str, ...] = ()
    text: bool = True

    def for_run(self, tags: Iterable[object]) -> "Archive":
        """With the tags of one run's config, less those that LangChain and LangGraph add."""
        own = (well_formed(str(tag)) for tag in tags if not _LIBRARY_TAG.fullmatch(str(tag)))
        return replace(self, tags=tuple(dict.fromkeys([*self.tags, *own])))

    def save(self, make: Callable[[], Run | None], began: datetime) -> None:
        """It never raises. Each run has a file of its own, which appears whole, so processes may share the folder."""
        try:
            if (run := make()) is None:
                return
            run = (run if self.text else _without_text(run)).model_copy(update={"time": began, "tags": self.tags})
            day = self.folder / began.date().isoformat()
            day.mkdir(parents=True, exist_ok=True)
            write_text(day / f"{began:%H%M%S}-{uuid.uuid4().hex[:16]}.json", json.dumps(run.record()))
            _failures.discard(self.folder)
        except Exception as error:
            if self.folder not in _failures:
                _failures.add(self.folder)
                _log.warning("Runs are not being saved in %s. %s", self.folder, printable(describe(error)))


_chosen: list[Archive | None] = []
"""What `save_runs` was last told, if it has been called."""


def save_runs(folder: str | os.PathLike[str] | None, *, tags: Iterable[str] = (), text: bool | None = None) -> None:
    """From now on, save every run of this process in `folder`, for `pactgraph spend` to add up.

    Without this call, $PACTGRAPH_SAVE_RUNS and $PACTGRAPH_TAGS are used.

    Args:
        folder: It is made if need be. None stops the saving.
        tags: Labels for every run. A run also gets the `tags` of its own config.
        text: Whether to keep the questions, messages and answers. Without them, a run has only names and figures.
            By default they are kept, unless $PACTGRAPH_SAVE_TEXT says not to.

    Example:
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> from pactgraph import Agent, Run, ScriptedModel, pipeline, save_runs
        >>> team = pipeline([Agent("solver")], model=ScriptedModel("Final Answer: 391"), protocol="full")
        >>> with TemporaryDirectory() as folder:
        ...     save_runs(folder, tags=["staging"])
        ...     out = team.invoke({"question": "What is 17 * 23?"}, {"tags": ["customer:7"]})
        ...     save_runs(None)
        ...     [Run.load(path).tags for path in Path(folder).rglob("*.json")]
        [('staging', 'customer:7')]
    """
    if folder is not None and not (isinstance(folder, str | os.PathLike) and os.fspath(folder)):
        raise InputError(f"save_runs takes the path of a folder, or None, not {folder!r:.60}.")
    text = _text_is_allowed() if text is None else text
    given = [tags] if isinstance(tags, str) else tags
    _chosen[:] = [None if folder is None else Archive(Path(folder).expanduser().absolute(), (), text).for_run(given)]


def active_archive() -> Archive | None:
    if _chosen:
        return _chosen[0]
    if not (folder := os.environ.get("PACTGRAPH_SAVE_RUNS")):
        return None
    tags = filter(None, map(str.strip, os.environ.get("PACTGRAPH_TAGS", "").split(",")))
    return Archive(Path(folder).expanduser(), (), _text_is_allowed()).for_run(tags)


def _text_is_allowed() -> bool:
    """A value that is not understood must not store what the user may have meant to keep out."""
    return (os.environ.get("PACTGRAPH_SAVE_TEXT") or "1").strip().lower() in ("1", "true", "yes", "on")


def saved_itself(path: Path) -> bool:
    return bool(re.fullmatch(r"\d{6}-[0-9a-f]{16}\.json", path.name))


def now() -> datetime:
    return datetime.now(UTC)


def _without_text(run: Run) -> Run:
    turns = tuple(
        Turn(
            number=turn.number,
            sender=turn.sender,
            branch=turn.branch,
            history=turn.history,
            charges=turn.charges,
            coverage=turn.coverage,
            messages=tuple(PactMessage(**message.model_dump(include=_WITHOUT_TEXT)) for message in turn.messages),
            failures=tuple(Failure(agent=failure.agent, error="") for failure in turn.failures),
        )
        for turn in run.channel.turns
    )
    return Run(team=run.team, stop=run.stop, resumed=run.resumed, channel=Channel(turns=turns))
