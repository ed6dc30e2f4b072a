"""The shop's orders. Put your own systems behind these methods."""

from dataclasses import dataclass

from psycopg import AsyncConnection
from psycopg.rows import DictRow
from psycopg_pool import AsyncConnectionPool

Pool = AsyncConnectionPool[AsyncConnection[DictRow]]


@dataclass(frozen=True)
class Order:
    id: str
    item: str
    cents: int
    refunded: bool


@dataclass(frozen=True)
class Shop:
    pool: Pool

    async def orders(self, customer: str) -> dict[str, Order]:
        async with self.pool.connection() as db:
            rows = await db.execute(
                "SELECT id, item, cents, id IN (SELECT order_id FROM refunds) AS refunded"
                " FROM orders WHERE customer = %s ORDER BY id",
                [customer],
            )
            return {row["id"]: Order(**row) async for row in rows}

    async def refund(self, order: Order, approved_by: str) -> None:
        """Safe to repeat. With a payment provider, send the order's id as the idempotency key."""
        async with self.pool.connection() as db:
            await db.execute(
                "INSERT INTO refunds (order_id, cents, approved_by) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
                [order.id, order.cents, approved_by],
            )
