"""Run a tool that has only a coroutine, as MCP tools do, from a sync run."""

import asyncio
import threading
from contextvars import ContextVar
from functools import cache
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, Tool

_depth: ContextVar[int] = ContextVar("pactgraph_async_depth", default=0)
_lock = threading.Lock()


def may_be_async_only(tool: BaseTool | None) -> bool:
    if isinstance(tool, StructuredTool | Tool):
        return tool.func is None
    return tool is not None and type(tool)._arun is not BaseTool._arun


def callable_from_sync(tool: BaseTool) -> BaseTool:
    """A copy whose `invoke` works."""

    async def deeper(depth: int, *args: Any) -> Any:
        _depth.set(depth + 1)
        return await tool.ainvoke(*args)

    def invoke(*args: Any) -> Any:
        if not isinstance(tool, StructuredTool | Tool):
            try:
                return tool.invoke(*args)
            except NotImplementedError:
                pass  # A subclass must define `_run`, and has no other way to say that it cannot.
        with _lock:
            loop = _event_loop(_depth.get())
        running = asyncio.run_coroutine_threadsafe(deeper(_depth.get(), *args), loop)
        try:
            return running.result()
        finally:
            running.cancel()

    copy = tool.model_copy()
    vars(copy)["invoke"] = invoke
    return copy


@cache
def _event_loop(depth: int) -> asyncio.AbstractEventLoop:
    """It outlives a call, as a tool's connections may. A tool that runs a sync team blocks it, hence one per depth."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"pactgraph-tools-{depth}", daemon=True).start()
    return loop
