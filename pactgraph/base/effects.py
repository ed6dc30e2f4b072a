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


Effects = Generator[Blocking, Any, T]


def invoke(runnable: Runnable[Any, T], value: Any, config: RunnableConfig, **kwargs: Any) -> Effects[T]:
    result: T = yield Blocking(
        lambda: runnable.invoke(value, config, **kwargs), lambda: runnable.ainvoke(value, config, **kwargs)
    )
    return result


def sleep(seconds: float) -> Effects[None]:
    yield Blocking(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


def in_thread(function: Callable[[], T]) -> Effects[T]:
    """Call a function that blocks: directly in a sync run, and off the event loop in an async one."""
    result: T = yield Blocking(function, lambda: asyncio.to_thread(function))
    return result


def run(effects: Effects[T]) -> T:
    try:
        effect = next(effects)
        while True:
            try:
                result = effect.call()
            except BaseException as error:
                effect = effects.throw(error)
            else:
                effect = effects.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


async def arun(effects: Effects[T]) -> T:
    try:
        effect = next(effects)
        while True:
            try:
                result = await effect.acall()
            except BaseException as error:
                effect = effects.throw(error)
            else:
                effect = effects.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


class EffectsRunnable(Runnable[Any, Any]):
    """A graph node or router made from one generator function. It adds no run of its own to callbacks."""

    def __init__(self, name: str, effects: Callable[[Any, RunnableConfig], Effects[Any]]) -> None:
        self.name, self.effects = name, effects

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run(self.effects(input, config or {}))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await arun(self.effects(input, config or {}))


def inline(name: str, function: Callable[..., Any]) -> EffectsRunnable:
    """A runnable for a function of (value, config) that is too quick to be worth a thread in async runs."""

    def at_once(value: Any, config: RunnableConfig) -> Effects[Any]:
        yield from ()
        return function(value, config)

    return EffectsRunnable(name, at_once)
