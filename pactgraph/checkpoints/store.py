"""What the kinds of store have in common."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from langgraph.checkpoint.base import BaseCheckpointSaver

from pactgraph.errors import PactError


class Store(Protocol):
    name: str
    """How to show it, and to give it again on a command line. It holds no password."""
    has_password: bool

    def open(self, thread: str, *, create: bool) -> AbstractContextManager[BaseCheckpointSaver[Any]]:
        """Its checkpointer, with `thread` locked against other processes. The lock ends with this process."""


def in_use(thread: str, store: str) -> PactError:
    return PactError(
        f"Another process is running the thread {thread!r} of {store}. Wait for it to end, or choose another --thread."
    )


def unusable(store: str, cause: str) -> PactError:
    return PactError(f"Cannot use the checkpoint {store}: {cause}. Once that is mended, run the command again.")


class InlineAsync(BaseCheckpointSaver[str]):
    """Lets a synchronous checkpointer serve an async run.

    A write holds up the event loop for the moment that it takes. In a worker thread it could queue behind model calls,
    and a finished turn would stay unsaved for as long as they last.
    """

    explained: Callable[[], AbstractContextManager[None]] = nullcontext
    """Words a failure of the database."""

    async def aget_tuple(self, *args: Any, **kwargs: Any) -> Any:
        with self.explained():
            return self.get_tuple(*args, **kwargs)

    async def aget_delta_channel_history(self, **kwargs: Any) -> Any:
        with self.explained():
            return self.get_delta_channel_history(**kwargs)

    async def aput(self, *args: Any, **kwargs: Any) -> Any:
        with self.explained():
            return self.put(*args, **kwargs)

    async def aput_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        with self.explained():
            self.put_writes(config, writes, task_id, task_path)
