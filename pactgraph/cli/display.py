"""What a run looks like in a terminal. Users' and models' text is never read as markup."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pactgraph.base.amounts import money
from pactgraph.base.text import printable, redacted
from pactgraph.channel import Turn, how_much_was_read
from pactgraph.decision import Decision
from pactgraph.graph.team import GraphDefinition
from pactgraph.ledger import Ledger, ranked
from pactgraph.message import USER, PactMessage
from pactgraph.run import Run
from pactgraph.turns.prompt import render_task, render_update

_PATIENCE = 30
_OPENING = 40
_SKIPPED = 20
_SOURCES = 8
_DIFF = {"+": "green", "-": "red"}
_STOPS = {
    "turn_limit": "Stopped at the turn limit. Raise it with --turns.",
    "budget": "Stopped at the token budget. Raise it with --budget.",
    "not_found": "The answer was not found in the documents.",
    "interrupted": "Interrupted. These are the turns and tokens so far.",
    "paused": "Paused. These are the turns and tokens so far.",
    "error": "The run failed. These are the turns and tokens so far.",
}


class Display:
    """With `quiet`, standard output is left for JSON, and the turns go to standard error."""

    def __init__(self, *, quiet: bool) -> None:
        self.progress = Console(stderr=True, highlight=False, soft_wrap=True)
        self.results = self.progress if quiet else Console(highlight=False, soft_wrap=True)
        self._last_turn = time.monotonic()

    def turn(self, turn: Turn) -> None:
        self._last_turn = time.monotonic()
        for message in turn.messages if turn.sender != USER else ():
            self.results.print(_message(message), end="\n\n")
        if turn.decisions:
            self.results.print(Text("\n").join(map(_decision, turn.decisions)), end="\n\n")

    def outcome(self, run: Run, team: GraphDefinition) -> None:
        """A team that stops short of its `turns` has a limit of its own, which --turns leaves."""
        if task := render_task(run.channel.task):
            self.results.print(_text(task), end="\n\n")
        if run.answer:
            self.results.print(Text.assemble(("Answer: ", "bold"), _indented(run.answer)), end="\n\n")
        elif run.stop == "answered":
            self.results.print(Text("No answer: the last reply was empty.", "yellow"), end="\n\n")
        if run.stop == "turn_limit" and run.channel.turns_taken < team.turns:
            self.results.print(Text("Stopped by a limit that the team sets itself.", "yellow"), end="\n\n")
        elif run.stop == "budget" and team.max_cost:
            self.results.print(Text(_capped(run, team.max_cost, team.budget), "yellow"), end="\n\n")
        elif run.stop in _STOPS:
            self.results.print(Text(_STOPS[run.stop], "yellow"), end="\n\n")
        if summary := how_much_was_read(run.channel):
            self.results.print(Text(summary), end="\n\n")
        for failure in run.channel.failures if run.stop not in ("error", "interrupted") else ():
            self.results.print(
                _text(f"The team went on without {failure.agent}: {failure.error}", "yellow"), end="\n\n"
            )
        if skipped := run.channel.skipped:
            lines = [" ".join(f"Skipped {each.file}: {each.cause}".split()) for each in skipped[:_SKIPPED]]
            more = f"\nAnd {len(skipped) - _SKIPPED:,} more, which --json lists." if len(skipped) > _SKIPPED else ""
            self.results.print(_text("\n".join(lines) + more, "yellow"), end="\n\n")
        ledger = run.channel.ledger
        for table in (_edges(ledger), _agents(ledger), _token_sources(ledger)):
            if table.rows:
                self.results.print(table, "", sep="\n", soft_wrap=False)
        self.results.print(Text(ledger.summary()))

    def note(self, text: str) -> None:
        self.progress.print(_text(text, "dim"))

    def question(self, question: str, detail: str) -> None:
        """Every line of the detail is marked, so that none can pass for the command's own words."""
        for line in printable(detail).splitlines():
            self.progress.print(Text.assemble(("│ ", "dim"), (line, _DIFF.get(line[:1], ""))))
        self.progress.print(_text(question.replace("\n", "\n  "), "bold"))

    def prompt(self) -> None:
        self.progress.print(Text("Reply (Ctrl-D to pause): ", "cyan"), end="")

    def command(self, lead: str, command: str) -> None:
        self.progress.print(_text(f"{lead}\n  {command}"))

    def trace(self, link: str | None) -> None:
        if link:
            self.results.print(_text(f"Trace: {link}"))

    @contextmanager
    def notices(self) -> Iterator[None]:
        """Show the library's log, such as retries and model loading."""
        logger, handler = logging.getLogger("pactgraph"), _Notices(self.progress)
        level, propagate = logger.level, logger.propagate
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            logger.propagate = propagate

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Say so when a turn is slow, so that a hung server is not taken for a hung command."""
        done = threading.Event()
        self._last_turn = time.monotonic()

        def remind() -> None:
            while not done.wait(_PATIENCE):
                if (waited := time.monotonic() - self._last_turn) >= _PATIENCE:
                    note = f"Still waiting for the next turn, after {waited:.0f} s. Ctrl-C keeps the turns so far."
                    self.progress.print(Text(note, "dim"))

        threading.Thread(target=remind, daemon=True).start()
        try:
            yield
        finally:
            done.set()


class _Notices(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        self.console.print(_text(redacted(record.getMessage()), "yellow" if record.levelno > logging.INFO else "dim"))


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _indented(text: str) -> Text:
    return _text(text.replace("\n", "\n          "))


def _message(message: PactMessage) -> Text:
    others = [name for name in message.to if name != message.sender]
    readers = f" → {', '.join(others)}" if others else ""
    lines = [_text(f"{message.turn}. {message.sender}{readers}", "bold cyan")]
    if message.protocol == "raw":
        return Text("\n").join([*lines, Text(f"  Its private context, {len(message.text):,} characters.", "dim")])
    fields = {"Action": message.action, "State": message.state, "Source": _sources(message), "Result": message.text}
    fields["Answer"] = message.answer if message.answer and message.protocol.startswith("pact") else ""
    fields["Task"] = "\n".join(render_update(message.update)) if message.update else ""
    lines += [Text.assemble((f"  {name:<8}", "dim"), _indented(value)) for name, value in fields.items() if value]
    only_searches = message.action.startswith("Search:") and not message.state
    marks = {
        "Malformed: the reply was not in the format.": message.malformed,
        "State was not found in the sender's evidence.": message.grounded is False and not only_searches,
        "Cut off at the token cap (raise it with --max-tokens), or at a field's limit.": message.cut_off,
    }
    return Text("\n").join([*lines, *(Text(f"  ! {mark}", "yellow") for mark, applies in marks.items() if applies)])


def _sources(message: PactMessage) -> str:
    """Where there are several, each is followed by the start of the first sentence that comes from it."""
    first: dict[str, str] = {}
    for citation in message.citations:
        first.setdefault(citation.label or "an untitled document", " ".join(citation.sentence.split()))
    if len(first) < 2:
        return next(iter(first), message.source)
    return "\n".join(f"{label}: {text[:_OPENING]}{'…' * (len(text) > _OPENING)}" for label, text in first.items())


def _decision(decision: Decision) -> Text:
    remark = f" ({decision.remark})" if decision.remark else ""
    edge = f"{decision.turn}. {decision.sender} → {decision.receiver}"
    reason = " ".join(decision.reason.split())
    return Text.assemble(_text(f"{edge}: {decision.action}{remark}", "magenta"), _text(f"\n  {reason}", "dim"))


def _capped(run: Run, max_cost: float, tokens: int | None) -> str:
    limit, flag = (" or at the token budget", " or --budget") if tokens else ("", "")
    outcome = "The answer is the best that it had by then" if run.answer else "That left no room for an answer"
    return f"Stopped at the cap of {money(max_cost, '$')}{limit}. {outcome}. Raise it with --max-cost{flag}."


def _table(ledger: Ledger, head: Sequence[str], rows: Iterable[tuple[str, Sequence[int], float | None]]) -> Table:
    """Each row has a name, figures and a cost. Where no price is known, the last line says so once."""
    priced = ledger.usage.bill is not None
    numbers = (Column(name, justify="right", no_wrap=True) for name in [*head[1:], *["Cost"] * priced])
    table = Table(Column(head[0], overflow="fold"), *numbers, box=None, pad_edge=False)
    for name, figures, cost in rows:
        spent = "unknown" if cost is None else money(cost, "$")
        table.add_row(_text(name), *(f"{figure:,}" for figure in figures), *[spent] * priced)
    return table


def _edges(ledger: Ledger) -> Table:
    rows = ((f"{e.sender} → {e.receiver}", (e.messages, e.sent_tokens, e.read_tokens), e.cost) for e in ranked(ledger))
    return _table(ledger, ("Edge", "Messages", "Sent tokens", "Read tokens"), rows)


def _agents(ledger: Ledger) -> Table:
    rows = (
        (
            each.name,
            (each.calls, each.private_tokens, each.read_tokens, each.cached_tokens, each.output_tokens),
            each.cost,
        )
        for each in ledger.agents
    )
    return _table(ledger, ("Agent", "Calls", "Private", "Read", "Cached", "Output"), rows)


def _token_sources(ledger: Ledger) -> Table:
    rows = [(each.label, (each.tokens,), each.cost) for each in ledger.sources[:_SOURCES]]
    if rest := ledger.sources[_SOURCES:]:
        cost = None if any(each.cost is None for each in rest) else sum(each.cost or 0 for each in rest)
        rows.append((f"{len(rest):,} more", (sum(each.tokens for each in rest),), cost))
    return _table(ledger, ("Source", "Tokens"), rows)
