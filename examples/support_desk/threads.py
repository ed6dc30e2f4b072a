"""One thread for each customer, and one run at a time on a thread, across any number of processes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Literal

from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command
from psycopg.types.json import Json
from pydantic import BaseModel

from pactgraph import Team

from .shop import Pool
from .team import Customer

log = logging.getLogger(__name__)

Event = tuple[Literal["tool", "token", "done", "error"], dict[str, Any]]


class Conflict(Exception):
    """The thread is in no state for this request."""


class Thread(BaseModel):
    """What a client may see. The team's whole state also has the agents' messages to each other."""

    customer: str
    status: Literal["ready", "needs_approval", "unfinished"]
    messages: list[dict[str, str]]
    approvals: dict[str, Any]


class Threads:
    def __init__(self, team: Team, pool: Pool, locks: Pool) -> None:
        """A run holds one of the `locks` connections throughout. Taken from `pool`, those could use it up."""
        self._team, self._pool, self._locks = team, pool, locks
        self._runs: set[asyncio.Task[None]] = set()

    async def read(self, customer: str) -> Thread:
        state = await self._team.aget_state(_config(customer))
        noted = await self._query("SELECT approvals FROM open_threads WHERE customer = %s", customer)
        approvals = noted[0]["approvals"] if noted else {}
        return Thread(
            customer=customer,
            status="needs_approval" if approvals else "unfinished" if noted else "ready",
            messages=[
                {"role": "user" if message.type == "human" else "assistant", "text": message.text}
                for message in state.values.get("messages", [])
            ],
            approvals=approvals,
        )

    async def open_ones(self) -> list[Thread]:
        """The staff's queue: the oldest threads that wait for approval, are running or broke off."""
        rows = await self._query("SELECT customer FROM open_threads ORDER BY since LIMIT 100")
        return [await self.read(row["customer"]) for row in rows]

    async def ask(self, customer: str, text: str) -> AsyncIterator[Event]:
        def message(thread: Thread) -> dict[str, Any]:
            # A new question would take the place of the paused one, and its refunds would be forgotten.
            if thread.approvals:
                raise Conflict("A refund is waiting for approval.")
            return {"messages": [{"role": "user", "content": text}]}

        return await self._start(customer, message)

    async def decide(self, customer: str, approval: str, decision: dict[str, Any]) -> AsyncIterator[Event]:
        def answer(thread: Thread) -> Command[Any]:
            if approval not in thread.approvals:
                raise Conflict("That refund is not waiting for approval.")
            return Command(resume={approval: decision})

        return await self._start(customer, answer)

    async def retry(self, customer: str) -> AsyncIterator[Event]:
        def nothing_new(thread: Thread) -> None:
            if thread.status != "unfinished":
                raise Conflict("There is nothing to retry.")

        return await self._start(customer, nothing_new)

    async def finish_runs(self) -> None:
        await asyncio.gather(*self._runs, return_exceptions=True)

    async def _start(self, customer: str, input_for: Callable[[Thread], Any]) -> AsyncIterator[Event]:
        """The run is a task of its own, so that a client that hangs up cannot cancel it halfway through a refund."""
        events: asyncio.Queue[Event] = asyncio.Queue()
        async with AsyncExitStack() as lock:
            await lock.enter_async_context(self._locked(customer))
            given = input_for(await self.read(customer))
            run = asyncio.create_task(self._run(customer, given, lock.pop_all(), events.put_nowait))
        self._runs.add(run)
        run.add_done_callback(self._runs.discard)
        return _until_the_last(events)

    async def _run(self, customer: str, given: Any, lock: AsyncExitStack, emit: Callable[[Event], None]) -> None:
        try:
            async with lock:
                # First, so that the thread is in the staff's queue however the run ends.
                await self._keep_open(customer, {})
                if approvals := await self._stream(customer, given, emit):
                    await self._keep_open(customer, approvals)
                else:
                    await self._query("DELETE FROM open_threads WHERE customer = %s", customer)
                thread = await self.read(customer)
            emit(("done", thread.model_dump()))
        except Exception:
            log.exception("The run for %s failed.", customer)
            emit(("error", {"detail": "Something went wrong. Please retry."}))

    async def _stream(self, customer: str, given: Any, emit: Callable[[Event], None]) -> dict[str, Any]:
        """Run the team until it answers or pauses. Returns what it then waits for, by id."""
        approvals: dict[str, Any] = {}
        async for part in self._team.astream(
            given,
            _config(customer),
            context=Customer(customer),
            stream_mode=["messages", "custom", "values"],
            version="v2",
        ):
            if part["type"] == "messages" and isinstance(chunk := part["data"][0], AIMessageChunk):
                emit(("token", {"text": chunk.text}))
            elif part["type"] == "custom" and part["data"]["type"] == "tool_call":
                emit(("tool", {"name": part["data"]["tool"]}))
            elif part["type"] == "values":
                approvals |= {asked.id: asked.value for asked in part["interrupts"]}
        return approvals

    @asynccontextmanager
    async def _locked(self, customer: str) -> AsyncIterator[None]:
        """Postgres releases the lock when the transaction ends, or when this process dies."""
        async with self._locks.connection() as db, db.transaction():
            tried = await db.execute("SELECT 1 WHERE pg_try_advisory_xact_lock(hashtextextended(%s, 0))", [customer])
            if not tried.rowcount:
                raise Conflict("The desk is still working on this thread.")
            yield

    async def _keep_open(self, customer: str, approvals: dict[str, Any]) -> None:
        await self._query(
            "INSERT INTO open_threads (customer, approvals) VALUES (%s, %s)"
            " ON CONFLICT (customer) DO UPDATE SET approvals = excluded.approvals",
            customer,
            Json(approvals),
        )

    async def _query(self, query: str, *values: Any) -> list[dict[str, Any]]:
        async with self._pool.connection() as db:
            cursor = await db.execute(query, values)
            return await cursor.fetchall() if cursor.description else []


def _config(customer: str) -> RunnableConfig:
    return {"configurable": {"thread_id": customer}}


async def _until_the_last(events: asyncio.Queue[Event]) -> AsyncIterator[Event]:
    while (event := await events.get())[0] not in ("done", "error"):
        yield event
    yield event
