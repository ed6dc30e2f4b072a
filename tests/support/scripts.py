"""Lines for scripted models, and views of what they were sent."""

from langchain_core.messages import AIMessage

from pactgraph import Agent


def pact(result="fine", *, action="I checked.", state="Nothing to quote.", answer=None):
    return f"Action: {action}\nState: {state}\nResult: {result}" + (f"\nFinal Answer: {answer}" if answer else "")


def calls(name, /, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call-{name}"}])


def agents(*names):
    return [Agent(name, f"Play {name}.") for name in names]


def text_of(request):
    return "\n".join(message.text for message in request)


def seen_by(model, name):
    return "\n".join(text_of(request) for request in model.requests_by.get(name, []))


def senders(output):
    return [message.sender for message in output["channel"].messages]


def edges(output):
    return {(edge.sender, edge.receiver): edge for edge in output["channel"].ledger.edges}


def assert_adds_up(ledger):
    read = sum(edge.read_tokens for edge in ledger.edges)
    assert read + sum(agent.private_tokens for agent in ledger.agents) == ledger.usage.input_tokens
    assert all(agent.private_tokens >= 0 for agent in ledger.agents)
    assert sum(agent.output_tokens for agent in ledger.agents) == ledger.usage.output_tokens
