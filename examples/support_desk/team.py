"""The agents and their tools."""

from dataclasses import asdict, dataclass
from typing import Any

from langgraph.prebuilt import ToolRuntime
from langgraph.types import Checkpointer, interrupt

from pactgraph import Agent, Team, pipeline

from .shop import Shop

CLERK = """You look after a shop's orders. Find the facts with your tools, and never guess them.
Refund an order only if the customer asks you to. Report what the tools said, also when a refund was refused."""
WRITER = """You reply to the shop's customer, briefly and in the customer's language.
Promise nothing that the clerk has not reported."""


@dataclass(frozen=True)
class Customer:
    """Whose thread it is. Tools take this from the run, so that no prompt can make them act for someone else."""

    id: str


def build_team(shop: Shop, checkpointer: Checkpointer) -> Team:
    async def list_orders(runtime: ToolRuntime[Customer]) -> dict[str, Any]:
        """List the customer's orders."""
        return {"orders": [asdict(order) for order in (await shop.orders(runtime.context.id)).values()]}

    async def refund(order_id: str, reason: str, runtime: ToolRuntime[Customer]) -> str:
        """Refund one order in full, if a member of staff approves."""
        # The lines above `interrupt` run again when the decision comes, so they only read.
        order = (await shop.orders(runtime.context.id)).get(order_id)
        if order is None:
            return f"The customer has no order {order_id}."
        if order.refunded:
            return f"Order {order.id} has been refunded."
        decision = interrupt({"order": order.id, "item": order.item, "cents": order.cents, "reason": reason})
        if not decision["approve"]:
            return f"Staff refused to refund order {order.id}. {decision['note']}"
        await shop.refund(order, approved_by=decision["by"])
        return f"Order {order.id} has been refunded."

    # The writer has no tools, so its answer streams as it is written. The model is $PACTGRAPH_MODEL.
    return pipeline(
        [Agent("clerk", CLERK, tools=[list_orders, refund]), Agent("writer", WRITER)],
        name="support",
        budget=100_000,
        context_schema=Customer,
        checkpointer=checkpointer,
    )
