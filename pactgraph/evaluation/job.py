"""The work of one team on one item with one seed. It touches no folder, so it can be done in any process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel

from pactgraph.archive.saving import SAVED_AS
from pactgraph.base.text import describe
from pactgraph.channel import Channel
from pactgraph.errors import PactError
from pactgraph.evaluation.datasets.qa import REQUEST
from pactgraph.evaluation.datasets.runs import EVAL_TAG
from pactgraph.evaluation.faults import fault_of
from pactgraph.evaluation.generations import Generations
from pactgraph.evaluation.item import Item
from pactgraph.evaluation.row import Row
from pactgraph.evaluation.runner import Attempt
from pactgraph.evaluation.store import VERSION
from pactgraph.evaluation.support import support_reached
from pactgraph.evaluation.team_spec import TeamSpec
from pactgraph.run import Run
from pactgraph.selector.selector import KIND, QUESTION


@dataclass(frozen=True)
class ScoredRun:
    row: Row
    run: Run
    generations: list[dict[str, Any]]

    @property
    def error(self) -> str:
        return self.row.error

    def stored(self, error: str) -> dict[str, Any]:
        """The file is a saved run with two more keys, so whatever opens a run opens it."""
        result = {"version": VERSION, **self.row.model_dump(mode="json"), "error": error}
        return {**self.run.to_json(), "error": error, "result": result, "generations": self.generations}


@dataclass(frozen=True)
class TeamJob:
    spec: TeamSpec
    item: Item
    seed: int
    score: Callable[[str, Item], float] | None
    """None where the answer is scored later."""
    sends_seed: bool = True

    async def __call__(self, model: BaseChatModel | None) -> Attempt[ScoredRun]:
        """Run and score it. A failure is returned, with the turns that came before it."""
        item, calls = self.item, Generations()
        state: dict[str, Any] = {"channel": Channel()}
        fault = score = support = None
        task = {KIND: item.kind, QUESTION: as_asked(item), SAVED_AS: self.spec.name}
        try:
            seed = self.seed if self.sends_seed else None
            team, given = self.spec.build(item.documents, model, seed, split=bool(item.support))
            async for values in team.astream(
                {**given, "question": item.question},
                {"callbacks": [calls], "tags": [EVAL_TAG], "configurable": {"pactgraph_fold": False, **task}},
                stream_mode="values",
            ):
                state.update(values)
            run = Run.of(state, self.spec.name)
            if run.stop == "interrupted":
                raise PactError("The graph paused at an interrupt, which an eval cannot answer.")
            score = float(self.score(run.answer, item)) if self.score else None
            support = support_reached(item, run.channel, calls.prompt_of)
        except Exception as error:
            fault = fault_of(error)
            channel = so_far.channel if isinstance(so_far := getattr(error, "run", None), Run) else state["channel"]
            run = Run(team=self.spec.name, stop="error", error=describe(error), channel=channel)
        turns = run.channel.current
        row = Row(
            team=self.spec.name,
            item=item.id,
            seed=self.seed,
            gold=item.answer,
            answer=run.answer,
            error=run.error,
            score=score,
            support=support,
            usage=run.channel.ledger.usage,
            models=tuple(run.channel.ledger.models),
            cut_off=sum(any(message.cut_off for message in turn.messages) for turn in turns),
            malformed=sum(any(message.malformed for message in turn.messages) for turn in turns),
        )
        return Attempt(ScoredRun(row, run, calls.to_json()), fault)


def as_asked(item: Item) -> str:
    """The question as a user would put it, so that a selector sees in an eval what it will see in use."""
    return item.question.removesuffix(REQUEST).strip()
