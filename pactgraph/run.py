"""A finished or broken-off run, and the file that it is saved in."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError, field_validator

from pactgraph.base.files import read_text, write_text
from pactgraph.base.json_text import STORED_DEPTH, parse_json
from pactgraph.base.notebook import notebook_html
from pactgraph.base.record import Record, check_version
from pactgraph.base.text import printable
from pactgraph.channel import VERSION as TURN_VERSION
from pactgraph.channel import Channel, as_channel, reduce_channel
from pactgraph.errors import InputError
from pactgraph.ledger import cost_of
from pactgraph.message import USER

FORMAT = "pactgraph.run"
VERSION = 2
MAX_BYTES = 200 * 2**20


class Run(Record):
    """What a team was asked, said, spent and answered.

    Make one with `Run.of` to save a run or to report on it, and open a saved one with `Run.load`.

    Args:
        team: The team's name, which labels the run in a report.
        answer: The final answer, or "" if there was none.
        stop: Why the run ended.
        error: What went wrong, if `stop` is "error".
        channel: Every turn, and from them the messages, the task state and the token ledger.
        time: When it began, if that was recorded.
        tags: Your own labels, by which `pactgraph spend` adds runs up.
        resumed: Whether it went on from a pause or a failure, and so holds only what was spent after that.

    Example:
        >>> from pactgraph import Agent, Run, ScriptedModel, pipeline
        >>> team = pipeline([Agent("solver")], model=ScriptedModel(["Final Answer: 391"]), protocol="full")
        >>> run = Run.of(team.invoke({"question": "What is 17 * 23?"}), team="solo")
        >>> run.answer, run.stop
        ('391', 'answered')
    """

    team: str = ""
    answer: str = ""
    stop: Literal["answered", "turn_limit", "budget", "not_found", "paused", "interrupted", "error"]
    error: str = ""
    channel: Channel
    time: datetime | None = None
    tags: tuple[str, ...] = ()
    resumed: bool = False

    @field_validator("time")
    @classmethod
    def _with_zone(cls, time: datetime | None) -> datetime | None:
        return time.replace(tzinfo=UTC) if time and not time.tzinfo else time

    @classmethod
    def of(cls, output: Mapping[str, Any], team: str = "") -> "Run":
        """From what a graph's `invoke` returned, or the values of its state."""
        if "channel" not in output:
            raise InputError("This is not the output of a pactgraph team: it has no 'channel'.")
        stop: Any = "paused" if output.get("__interrupt__") else output.get("stop") or "interrupted"
        return cls(team=team, answer=output.get("answer") or "", stop=stop, channel=as_channel(output["channel"]))

    def record(self) -> dict[str, Any]:
        """All that is needed to open it again."""
        return {
            "format": FORMAT,
            "version": VERSION,
            "team": self.team,
            **({"time": self.time.isoformat()} if self.time else {}),
            **({"tags": list(self.tags)} if self.tags else {}),
            **({"resumed": True} if self.resumed else {}),
            "question": self.channel.question,
            "answer": self.answer,
            "stop": self.stop,
            "error": self.error,
            "cost": cost_of(charge for turn in self.channel.turns for charge in turn.charges),
            # Without which `invoke` paid for what, a run that was resumed is saved as an unbroken one is.
            "turns": [turn.as_write({"charges": {"__all__": {"replayed"}}}) for turn in self.channel.turns],
        }

    def to_json(self) -> dict[str, Any]:
        """The saved form. `turns` is the record: the messages, task and ledger are derived from it, for readers."""
        record, ledger = self.record(), self.channel.ledger
        messages = [message for message in self.channel.messages if message.sender != USER]
        decisions = [each.model_dump(mode="json", exclude={"situation"}) for each in self.channel.decisions]
        turns = record.pop("turns")
        return {
            **record,
            "messages": [message.model_dump(mode="json") for message in messages],
            **({"decisions": decisions} if decisions else {}),
            **({} if self.channel.unread is None else {"unread": self.channel.unread}),
            "failures": [failure.model_dump() for failure in self.channel.failures],
            "skipped": [each.model_dump() for each in self.channel.skipped],
            "task": self.channel.task.model_dump(mode="json"),
            **ledger.model_dump(mode="json"),
            "agents": [{**agent.model_dump(mode="json"), "cost": agent.cost} for agent in ledger.agents],
            "turns": turns,
        }

    def _repr_html_(self) -> str:
        return notebook_html("notebook:run_html", self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        told = {"Team": self.team, "Question": self.channel.question, "Answer": self.answer, "Stop": self.stop}
        lines = [f"{label}: {text}" for label, text in {**told, "Error": self.error}.items() if text]
        printer.text(printable("\n".join([*lines, "", str(self.channel.ledger)])))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(Path(path), json.dumps(self.to_json(), ensure_ascii=False, indent=1) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Run":
        """Open a file written by `save` or `pactgraph run --out`."""
        not_a_run = f"{path} is not a saved run: %s. Make one with `pactgraph run ... --out RUN.json`."
        text = read_text(path, "the saved run", MAX_BYTES)
        try:
            data = parse_json(text, max_depth=STORED_DEPTH)
        except ValueError as error:
            raise InputError(not_a_run.replace("%s", f"it is not valid JSON ({error})")) from None
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise InputError(not_a_run.replace("%s", f'it has no "format": "{FORMAT}"'))
        check_version(data.get("version"), VERSION, str(path))
        turns = data.get("turns")
        if not isinstance(turns, list):
            raise InputError(f"The saved run {path} is damaged: it has no list of turns.")
        for turn in turns:
            check_version(turn.get("version") if isinstance(turn, dict) else None, TURN_VERSION, str(path))
        channel = reduce_channel(None, turns)
        if channel.unreadable:
            raise InputError(f"The saved run {path} is damaged: this is not a turn: {channel.unreadable[0]}")
        try:
            return cls(
                channel=channel, **{key: data[key] for key in cls.model_fields if key in data and key != "channel"}
            )
        except ValidationError as error:
            raise InputError(f"The saved run {path} is damaged: {error.errors()[0]['loc'][0]!r} is wrong.") from None
