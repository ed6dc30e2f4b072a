"""Two small teams and what must hold of their runs, for real models and for replays of their replies."""

import re

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.graph import END, START
from scripts import assert_adds_up

from pactgraph import Agent, PactGraph, pipeline
from pactgraph.models.usage import read_reply

NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


class Calls(BaseCallbackHandler):
    """The prompt and the reply of each agent's first call."""

    def __init__(self):
        self.prompts, self.replies, self._agents = {}, {}, {}

    def on_chat_model_start(self, serialized, messages, *, run_id, metadata, **kwargs):
        self._agents[run_id] = agent = metadata["langgraph_node"]
        self.prompts.setdefault(agent, "\n".join(message.text for message in messages[0]))

    def on_llm_end(self, response, *, run_id, **kwargs):
        self.replies.setdefault(self._agents[run_id], response.generations[0][0].message)


def counted(replies):
    """Calls, input tokens and output tokens, from a server's raw responses or a local model's records."""

    def sizes(reply):
        if isinstance(reply, dict):
            return reply["prompt_tokens"], reply["completion_tokens"]
        return [int(re.findall(rf'"{kind}_tokens": ?(\d+)', reply)[-1]) for kind in ("prompt", "completion")]

    return len(replies), *map(sum, zip(*map(sizes, replies), strict=True))


def think_across_edges(thinker, reader):
    """One generation leaves by a `pact` edge and by a `full` one. Returns the ledger."""
    graph = PactGraph(model=reader, history="inbox")
    graph.add_node(Agent("thinker", "Think briefly.", model=thinker))
    graph.add_edge(START, "thinker")
    for protocol in ("pact", "full"):
        graph.add_node(Agent(f"by_{protocol}", "Be brief."))
        graph.add_edge("thinker", f"by_{protocol}", protocol=protocol)
        graph.add_edge(f"by_{protocol}", END)
    calls = Calls()
    out = graph.compile().invoke({"question": "What is 17 + 25?"}, {"callbacks": [calls], "max_concurrency": 1})
    channel = out["channel"]
    print(*channel.messages, channel.ledger, channel.ledger.usage, f"Answer: {out['answer']}", sep="\n")

    reply = read_reply(calls.replies["thinker"])
    words, said = reply.reasoning.split(), " ".join(reply.text.split())
    assert len(words) > 20 and not reply.cut_off, "the model must really think, and finish"
    assert reply.reasoning in calls.prompts["by_full"]
    # Six words in a row, unless the model also wrote them for its reader or took them from its prompt.
    public = " ".join([said, *calls.prompts["thinker"].split()])
    private = [run for n in range(len(words) - 5) if (run := " ".join(words[n : n + 6])) not in public]
    heard = " ".join(calls.prompts["by_pact"].split())
    assert private and not [run for run in private if run in heard]
    sent = next(message for message in channel.messages if message.protocol == "pact")
    assert "42" in sent.result and " ".join(sent.result.split()) in heard
    assert_adds_up(channel.ledger)
    return channel.ledger


def call_a_tool(model):
    """Only the tool knows the answer. Returns the ledger."""
    asked = []

    def shipyard_of(ship: str) -> str:
        """Look up where a ship was built."""
        asked.append(ship)
        return "The Halcyon Tern was built in Bergen."

    team = pipeline([Agent("clerk", "Use your tool.", tools=[shipyard_of], max_tool_rounds=2)], model=model)
    out = team.invoke({"question": "In which city was the Halcyon Tern built?"})
    channel = out["channel"]
    print(*channel.messages, channel.ledger.usage, f"Asked: {asked}", f"Answer: {out['answer']}", sep="\n")
    assert asked and "Halcyon Tern" in asked[0]
    assert "Bergen" in out["answer"]
    assert_adds_up(channel.ledger)
    return channel.ledger
