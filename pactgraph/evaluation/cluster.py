"""Jobs on a Ray cluster: one worker on each node, doing many at once. Only the caller's process saves anything."""

import asyncio
import io
import logging
import os
import socket
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pactgraph.base.text import counted, describe
from pactgraph.errors import InputError, PactError, missing_extra
from pactgraph.evaluation.faults import Stopped
from pactgraph.graph.builder import PactGraph
from pactgraph.graph.team import Team

try:
    import ray
    from ray.exceptions import GetTimeoutError, RayActorError, RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise missing_extra("Running on a Ray cluster", "ray") from None

logger = logging.getLogger("pactgraph")

R = TypeVar("R")

_CONNECT_SECONDS = 5
_START_SECONDS = 120
_TRIES = 3
"""A job that has lost this many workers is probably what kills them. A node gets as many replacements in a row."""
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_ADDRESS = "Give the HOST:PORT that `ray start --head` printed, ray://HOST:10001 from outside the cluster, or auto."


class _Worker:
    """It keeps the models, so that what they learn about their servers lasts from one job to the next."""

    def __init__(self, folder: str, setup: bytes) -> None:
        with suppress(OSError):  # only a job that names a file needs the caller's folder
            os.chdir(folder)
        self.trouble = ""
        try:
            self.models, prepare = ray.cloudpickle.loads(setup)
            for model in self.models:
                prepare(model)
        except Exception as error:
            self.trouble = describe(error)

    async def check(self) -> str:
        return self.trouble

    async def do(self, job: bytes, server: int) -> Any:
        if self.trouble:
            raise PactError(self.trouble)
        return await ray.cloudpickle.loads(job)(self.models[server])


class Cluster:
    def __init__(self, start: Callable[[str], Any], nodes: dict[str, str]) -> None:
        self._start, self._names = start, nodes
        self.workers = {node: start(node) for node in nodes}
        self._busy: Counter[str] = Counter()
        self._replaced: Counter[str] = Counter()
        """By node, since a worker there last answered."""

    async def do(self, job: Callable[[Any], Awaitable[R]], server: int) -> R:
        """Do a job on the least busy worker, and again on another if that one dies."""
        packed, lost = _packed(job), 0
        while lost < _TRIES:
            node = min(self.workers, key=self._busy.__getitem__)
            worker = self.workers[node] = self.workers.pop(node)
            self._busy[node] += 1
            taken = False
            try:
                # Ray notices a death late. A worker that was dead already must not count against this job.
                await asyncio.wrap_future(worker.check.remote().future())
                taken, self._replaced[node] = True, 0
                made: R = await asyncio.wrap_future(worker.do.remote(packed, server).future())
                return made
            except (RayActorError, ray.exceptions.OutOfMemoryError):
                lost += taken
                self._replace(node, worker)
            except (RayError, ConnectionError) as error:
                raise Stopped(f"Ray failed on {self._names[node]}: {_cause(error)}") from None
            finally:
                self._busy[node] -= 1
        raise Stopped(f"{_TRIES} Ray workers died during the same run. See their logs, and the nodes' memory.")

    def close(self) -> None:
        for worker in self.workers.values():
            with suppress(RayError, ConnectionError):
                ray.kill(worker)

    def _replace(self, node: str, worker: Any) -> None:
        if self.workers[node] is worker:
            self._replaced[node] += 1
            if self._replaced[node] > _TRIES:
                raise Stopped(f"Ray's workers on {self._names[node]} die as they start. See their logs and its memory.")
            logger.warning("The Ray worker on %s died. Its runs start again.", self._names[node])
            ray.kill(worker)
            self.workers[node] = self._start(node)


@contextmanager
def cluster(address: str, models: Sequence[Any], prepare: Callable[[Any], None], most: int) -> Iterator[Cluster]:
    """Workers on `most` nodes at most, each of which has run `prepare` for every model."""
    setup = _packed((list(models), prepare))

    def start(node: str) -> Any:
        worker: Any = ray.remote(_Worker)
        return worker.options(max_concurrency=most, **placed_on(node)).remote(str(Path.cwd()), setup)

    with ExitStack() as stack:
        if not ray.is_initialized():
            # Ray prints its reports of dead workers on standard output, where they would spoil --json.
            stack.enter_context(redirect_stdout(sys.stderr))
            _connect(address)
            stack.callback(ray.shutdown)
        nodes = dict(list(_nodes().items())[:most])
        _check_installed(nodes)
        found = Cluster(start, nodes)
        stack.callback(found.close)
        for node, worker in found.workers.items():
            # No time limit: a node may be loading a model.
            if trouble := _answer(worker.check.remote(), nodes[node], None):
                raise InputError(f"The work cannot start on {nodes[node]}. {trouble}")
        logger.info("Working on %s.", counted(len(nodes), "Ray node"))
        yield found


def placed_on(node: str) -> dict[str, Any]:
    """Ray's options for an actor on this node, or on another if it has gone. It mostly waits, so reserves no CPU."""
    # One byte, because Ray ignores the soft affinity of an actor that reserves nothing, and picks a node at random.
    return {"num_cpus": 0, "memory": 1, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True)}


def _connect(address: str) -> None:
    if address != "auto":
        _knock(address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        ray.shutdown()  # or the half-made connection fails every later one
        raise InputError(f"Cannot join the Ray cluster at {address}: {_cause(error)} {_ADDRESS}") from None


def _knock(address: str) -> None:
    """Ray itself tries a wrong address for minutes. Its ports speak gRPC, so they answer HTTP/2's greeting."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        host, port = url.hostname, url.port or (10001 if url.scheme else None)
        if url.scheme not in ("", "ray") or not host or not port or url.username:
            raise ValueError(address)
    except ValueError:
        raise InputError(f"That is not a Ray address. {_ADDRESS}") from None
    try:
        with socket.create_connection((host, port), _CONNECT_SECONDS) as line:
            if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true"):
                return
            line.sendall(_HTTP2_GREETING)
            if line.makefile("rb").read(4)[3:] == b"\x04":
                return
        cause = "something else listens there"
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).lower()
    raise InputError(f"No Ray cluster answers at {address} ({cause}). {_ADDRESS}")


def _nodes() -> dict[str, str]:
    """From id to name. A head is started without CPUs to keep work off it."""
    listed: Any = ray.nodes()  # type: ignore[no-untyped-call]
    usable = [node for node in listed if node["Alive"] and node["Resources"].get("CPU")]
    if not usable:
        raise InputError("The Ray cluster has no node with a CPU. Start one with `ray start --address`.")
    return {node["NodeID"]: f"node {node['NodeManagerAddress']} ({node['NodeID'][:8]})" for node in usable}


def _check_installed(nodes: dict[str, str]) -> None:
    # Defined here so that it travels whole: a function of this module could not be found on such a node.
    def installed() -> str | None:
        try:
            __import__("pactgraph")
            return version("pactgraph")
        except ImportError:
            return None

    task, ours = ray.remote(installed), version("pactgraph")
    places = {node: NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes}
    asked = {node: task.options(num_cpus=0, scheduling_strategy=place).remote() for node, place in places.items()}
    for node, pending in asked.items():
        if (theirs := _answer(pending, nodes[node], _START_SECONDS)) != ours:
            raise InputError(
                f"Ray's {nodes[node]} has {f'pactgraph {theirs}' if theirs else 'no pactgraph'}. "
                f"Install pactgraph {ours} on every node, in the Python that runs Ray."
            )


def _answer(pending: Any, node: str, seconds: float | None) -> Any:
    try:
        return ray.get(pending, timeout=seconds)
    except GetTimeoutError:
        raise PactError(f"Ray started nothing on {node} in {seconds} s. See `ray status`.") from None
    except RayError as error:
        raise PactError(f"Ray cannot start a worker on {node}: {_cause(error)}") from None


class _Pickler(ray.cloudpickle.CloudPickler):
    def reducer_override(self, value: Any) -> Any:
        """A compiled team holds caches and locks, so it travels as the graph that it was compiled from."""
        if isinstance(value, Team):
            return _compiled, (value.source, value.name, value.store)
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


def _compiled(graph: PactGraph, name: str, store: Any) -> Team:
    return graph.compile(name=name, store=store)


def _packed(value: Any) -> bytes:
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump(value)  # type: ignore[no-untyped-call]
    except Exception as error:
        raise InputError(
            f"A team, model or scorer cannot be sent to Ray's workers ({describe(error)}). Name the team as "
            "file.py:name, and use an openai:, vllm: or local: model."
        ) from None
    return packed.getvalue()


def _cause(error: Exception) -> str:
    """Ray's errors hold whole tracebacks."""
    return " ".join(describe(getattr(error, "cause", None) or error).split())[-500:].rstrip(".") + "."
