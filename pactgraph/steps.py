"""Write logic once for sync and async runs: a generator yields each thing that blocks, and a driver performs it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Blocking:
    call: Callable[[], Any]
    acall: Callable[[], Awaitable[Any]]


Steps = Generator[Blocking, Any, T]


def invoke(runnable: Runnable[Any, T], value: Any, config: RunnableConfig, **kwargs: Any) -> Steps[T]:
    result: T = yield Blocking(
        lambda: runnable.invoke(value, config, **kwargs), lambda: runnable.ainvoke(value, config, **kwargs)
    )
    return result


def sleep(seconds: float) -> Steps[None]:
    yield Blocking(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


def run(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                result = step.call()
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


async def arun(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                result = await step.acall()
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


class StepsRunnable(Runnable[Any, Any]):
    """A graph node or router made from one generator function. It adds no run of its own to callbacks."""

    def __init__(self, name: str, steps: Callable[[Any, RunnableConfig], Steps[Any]]) -> None:
        self.name, self.steps = name, steps

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run(self.steps(input, config or {}))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await arun(self.steps(input, config or {}))


def inline(name: str, function: Callable[..., Any]) -> StepsRunnable:
    """A runnable for a function of (value, config) that is too quick to be worth a thread in async runs."""

    def at_once(value: Any, config: RunnableConfig) -> Steps[Any]:
        yield from ()
        return function(value, config)

    return StepsRunnable(name, at_once)
