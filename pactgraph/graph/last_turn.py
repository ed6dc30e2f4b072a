"""The turn that a cap on the cost keeps money back for, so that a capped run still answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from pactgraph.agent import Agent
from pactgraph.base.effects import Effects
from pactgraph.document import Document
from pactgraph.models.prices.price_list import PriceList
from pactgraph.reading.passages import USUAL_BUDGET
from pactgraph.turns.budget import Quote
from pactgraph.turns.client import ModelClient
from pactgraph.turns.context import NodeSpec, TurnContext
from pactgraph.turns.quote import most_tokens
from pactgraph.turns.turn import TakeTurn, run_node

PromptQuote = Callable[[Sequence[str], Sequence[Document], PriceList], Quote]
"""What a member's prompt could cost with these messages and these documents, besides its own."""

_FORMAT_TOKENS = 400
"""For the words that introduce the team and ask for the reply."""


@dataclass(frozen=True)
class LastTurn:
    node: NodeSpec
    take_turn: TakeTurn
    prompt_quote: PromptQuote

    def quote(self, context: TurnContext) -> Quote:
        """As the run stands. If later messages make the prompt too long, it is folded."""
        said = [context.show(turn.messages[0]) for turn in context.channel.turns if turn.messages]
        return self.prompt_quote(said, context.dealt.get(self.node.name, ()), context.run.prices)

    def take(self, config: RunnableConfig) -> Effects[Mapping[str, Any]]:
        """The node's output. The turn is taken in the answer node, under the name of the one who takes it."""
        node = replace(self.node, closing=True, optional=False)
        named: RunnableConfig = {**config, "metadata": {**config["metadata"], "langgraph_node": node.name}}
        output: Mapping[str, Any] = yield from run_node(node, None, self.take_turn, {}, named)
        return output


def answerer(members: Sequence[NodeSpec]) -> NodeSpec | None:
    """The member that the edges lead to at the end, or else the first that may end the run, or else the last."""
    must, may = ([node for node in members if node.answering == kind] for kind in ("must", "may"))
    return next(iter([*must[-1:], *may, *members[-1:]]), None)


def agent_quote(agent: Agent, client: ModelClient | None) -> PromptQuote:
    """A LangChain agent has no `client`, as its model is its own."""

    def quote(said: Sequence[str], documents: Sequence[Document], prices: PriceList) -> Quote:
        if client is None:
            return Quote(0)
        held = (document.text for document in (*agent.documents, *documents))
        if budget := agent.reading_budget:
            first = budget if isinstance(budget, int) else USUAL_BUDGET[1]
            read = min(first * 3 // 2, sum(map(len, held)) // 2)
        else:
            read = most_tokens(held, client.count)
        return client.money_quote(
            read + most_tokens([agent.instructions, *said], client.count) + _FORMAT_TOKENS, prices
        )

    return quote
