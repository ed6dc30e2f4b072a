"""A team whose payments need approval. It keeps nothing in memory, so each command can be a new process."""

from pathlib import Path

from langgraph.types import interrupt
from members import results, several
from scripts import pact

from pactgraph import Agent, ScriptedModel, debate, pipeline


def note(line):
    with Path("log.txt").open("a") as log:
        log.write(f"{line}\n")


def pay(account: str) -> str:
    """Pay an account."""
    if account == "free" or interrupt(f"Pay {account}?") == "yes":
        note(account)
    return f"{account} handled"


def clerk(messages):
    note("model")
    rounds = {0: several("pay", "account", "free"), 1: several("pay", "account", "large", "small")}
    return rounds.get(len(results(messages)), pact(answer="done"))


team = pipeline([Agent("a", tools=[pay])], model=ScriptedModel(clerk))


def desk(name):
    asks = several("pay", "account", f"{name}1", f"{name}2")
    return Agent(name, tools=[pay], model=ScriptedModel(lambda sent: pact(answer="done") if results(sent) else asks))


desks = debate([desk("a"), desk("b")], turns=1)
