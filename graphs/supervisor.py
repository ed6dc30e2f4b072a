"""A lead who delegates to a calculator and a writer, and passes on whichever reply serves."""

from pactgraph import Agent, supervisor


def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


graph = supervisor(
    [
        Agent("lead", "Get the user's question answered."),
        Agent("calculator", "Work out figures with your tool.", tools=[multiply]),
        Agent("writer", "Write clear text for the user."),
    ]
)
