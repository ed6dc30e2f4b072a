"""The HTTP API. Start it with `uvicorn support_desk.app:app`."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import PoolTimeout
from pydantic import BaseModel, Field, StrictBool

from pactgraph import enable_tracing

from .auth import Caller, caller, owner_or_staff, staff
from .shop import Pool, Shop
from .team import build_team
from .threads import Conflict, Event, Thread, Threads

RUNS_AT_ONCE = 20


def connections(most: int) -> Pool:
    # The checkpointer needs `autocommit` and `dict_row`.
    settings = {"autocommit": True, "row_factory": dict_row, "prepare_threshold": None}
    url = os.environ["DATABASE_URL"]
    return Pool(url, min_size=1, max_size=most, timeout=5, kwargs=settings, check=Pool.check_connection, open=False)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Threads]]:
    async with AsyncExitStack() as stack:
        if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
            # After SIGTERM, uvicorn exits without Python's exit handlers, and the last spans would be lost.
            stack.callback(enable_tracing().shutdown)
        pool, locks = [await stack.enter_async_context(connections(most)) for most in (10, RUNS_AT_ONCE)]
        await pool.wait()
        threads = Threads(build_team(Shop(pool), AsyncPostgresSaver(pool)), pool, locks)
        stack.push_async_callback(threads.finish_runs)
        yield {"threads": threads}


app = FastAPI(title="Support desk", lifespan=lifespan)


async def desk(request: Request) -> Threads:
    threads: Threads = request.state.threads
    return threads


Desk = Annotated[Threads, Depends(desk)]


class Message(BaseModel):
    # Not blank, and without the NUL character, which Postgres cannot store in a table's text or JSON.
    text: str = Field(max_length=8000, pattern=r"^\s*[^\s\x00][^\x00]*$")


class Decision(BaseModel):
    approve: StrictBool
    note: str = Field("", max_length=1000)


@app.post("/messages")
async def send(message: Message, who: Annotated[Caller, Depends(caller)], threads: Desk) -> StreamingResponse:
    """Write in your own thread."""
    return streamed(await threads.ask(who.id, message.text))


@app.get("/threads", dependencies=[Depends(staff)])
async def queue(threads: Desk) -> list[Thread]:
    return await threads.open_ones()


@app.get("/threads/{customer}", dependencies=[Depends(owner_or_staff)])
async def read(customer: str, threads: Desk) -> Thread:
    return await threads.read(customer)


@app.post("/threads/{customer}/approvals/{approval}")
async def decide(
    customer: str, approval: str, decision: Decision, who: Annotated[Caller, Depends(staff)], threads: Desk
) -> StreamingResponse:
    if who.id == customer:
        raise HTTPException(403, "Nobody may decide on their own refund.")
    return streamed(await threads.decide(customer, approval, {**decision.model_dump(), "by": who.id}))


@app.post("/threads/{customer}/retry", dependencies=[Depends(owner_or_staff)])
async def retry(customer: str, threads: Desk) -> StreamingResponse:
    """Go on with a run that failed, or whose process died."""
    return streamed(await threads.retry(customer))


@app.exception_handler(Conflict)
async def conflict(request: Request, error: Conflict) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 409)


@app.exception_handler(PoolTimeout)
async def busy(request: Request, error: PoolTimeout) -> JSONResponse:
    return JSONResponse({"detail": "The desk is busy. Please try again."}, 503, {"Retry-After": "5"})


def streamed(events: AsyncIterator[Event]) -> StreamingResponse:
    lines = (f"event: {name}\ndata: {json.dumps(data)}\n\n" async for name, data in events)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(lines, media_type="text/event-stream", headers=headers)
