"""Turn a composed `PactGraph` into the plain LangGraph graph that runs."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import END, START
from langgraph.graph import StateGraph
from langgraph.types import Checkpointer

from pactgraph.agent import Agent, describe_member
from pactgraph.base import effects
from pactgraph.base.effects import Effects, EffectsRunnable, inline
from pactgraph.errors import InputError
from pactgraph.graph.builder import PactGraph
from pactgraph.graph.function_node import FunctionNode
from pactgraph.graph.io_nodes import ANSWER, QUESTION, give_answer, take_question
from pactgraph.graph.routes import leading_protocol, routes_from
from pactgraph.graph.selection import selection_for, to_escalate_to
from pactgraph.graph.team import Team
from pactgraph.graph.team_node import TeamNode
from pactgraph.models import load_model
from pactgraph.protocols import history
from pactgraph.protocols.base import Answering, EdgeProtocol
from pactgraph.tracing import setup as tracing
from pactgraph.turns.client import ModelClient
from pactgraph.turns.decisions import RAW, Selection
from pactgraph.turns.scope import read_state
from pactgraph.turns.seat import Seat, Sitting, Table, node_output
from pactgraph.turns.turn import AgentNode, AgentTurn


class _Wired(StateGraph[Any, Any, Any, Any]):
    source: PactGraph
    options: dict[str, Any]
    teams: dict[str, Team]
    models: tuple[BaseChatModel, ...]
    selection: Selection | None


def wire(graph: PactGraph, checkpointer: Checkpointer, options: dict[str, Any]) -> Team:
    if not graph.branches.get(START) and not any(sender == START for sender, _ in graph.edges):
        raise InputError("The graph has no edge from START. Add one to the node that speaks first.")
    wired = _Wired.__new__(_Wired)
    vars(wired).update({name: copy.copy(vars(graph)[name]) for name in vars(StateGraph(graph.state_schema))})
    wired.source, wired.options, wired.compiled = graph, options, False
    edges = _edges(graph)
    _seat_nodes(graph, wired, edges)
    _add_ends(graph, wired, edges)
    later = {name: wired.branches.pop(name) for name in graph.branches if graph._routes_on_output}
    try:
        compiled = wired.compile(checkpointer, **{**options, "name": options.get("name") or "team"})
    except ValueError as error:
        raise InputError(f"The graph cannot be compiled: {error}") from None
    wired.branches |= later
    for sender, branches in later.items():
        for name, branch in branches.items():
            compiled.attach_branch(sender, name, branch, with_reader=False)
    for name, team in wired.teams.items():
        compiled.nodes[name].subgraphs = [team]
    compiled.__class__ = Team
    # Starting an export imports a good deal, which is better done now than on a server's event loop.
    tracing.active()
    return compiled  # type: ignore[return-value]


def _edges(graph: PactGraph) -> dict[str, dict[str, EdgeProtocol]]:
    """For each sender, everywhere that it may lead, with the protocol of each edge."""
    edges: dict[str, dict[str, EdgeProtocol]] = defaultdict(dict)
    chosen: dict[tuple[str, str], EdgeProtocol] = dict(graph._edge_protocols)
    for sender, receiver in sorted(graph._all_edges):
        edges[sender][receiver] = chosen.get((sender, receiver), graph.protocol)
    for sender, branches in graph.branches.items():
        for name, branch in branches.items():
            protocol = graph._branch_protocols.get((sender, name))
            anywhere = [node for node in (*graph.nodes, END) if node != sender and node not in edges[sender]]
            for receiver in branch.ends.values() if branch.ends else anywhere:
                if protocol and chosen.setdefault((sender, receiver), protocol) != protocol:
                    raise InputError(f"The edge {sender} -> {receiver} is given two protocols. Give it one.")
                edges[sender][receiver] = chosen.get((sender, receiver), graph.protocol)
    for sender, spec in graph.nodes.items():
        for receiver in spec.ends or ():
            edges[sender].setdefault(receiver, graph.protocol)
    return edges


def _seat_nodes(graph: PactGraph, wired: _Wired, edges: Mapping[str, dict[str, EdgeProtocol]]) -> None:
    members = {name: _inheriting(member, graph) for name, member in graph._members.items()}
    wired.teams = {name: member for name, member in members.items() if isinstance(member, Team)}
    histories = {name: getattr(member, "history", None) or graph.history for name, member in members.items()}
    listeners = [name for name in members if histories[name] in history.SHARED]
    names = [name for name, spec in graph.nodes.items() if not spec.is_error_handler]
    table = Table(
        default=graph.protocol,
        turns=graph.turns,
        keys=tuple(graph.channels),
        dealt_to=tuple(members) if graph._deals_documents else (),
        holders=frozenset(name for name, member in members.items() if _holds_documents(member)),
        answer_rule=graph._answer_rule,
        answer_ends_run=_one_way_out(names, edges) if graph._answer_ends_run is None else graph._answer_ends_run,
    )
    speakers: dict[int, ModelClient] = {}

    def speaker_for(model: BaseChatModel | None) -> ModelClient:
        if id(model) not in speakers:
            speakers[id(model)] = ModelClient(load_model(model))
        return speakers[id(model)]

    audiences = {name: routes_from(name, edges[name], listeners, names, graph.protocol) for name in names}
    wired.selection = selection = selection_for(graph, members, edges, audiences, speaker_for)
    for name, routes in audiences.items():
        table.protocols |= {(name, p.name): p for p in (graph.protocol, *(route.protocol for route in routes))}
        seat = Seat(
            name, table, routes, histories.get(name, graph.history), _answering(edges[name]), name not in members
        )
        member = members.get(name)
        take: Callable[[Sitting], Effects[Any]]
        if isinstance(member, Agent):
            teammates = {other: describe_member(members.get(other) or graph.nodes[other].runnable) for other in names}
            if name not in graph._turn_kinds:
                teammates = {other: teammates[other] for other in members}
            del teammates[name]
            lead = leading_protocol(name, routes, edges[name])
            node = AgentNode(member, partial(speaker_for, member.model or graph.model), teammates, routes, lead)
            stronger = node
            if selection and name in selection.speakers and (model := to_escalate_to(selection.selector)):
                stronger = AgentNode(member, partial(speaker_for, model), teammates, routes, lead)
            take = partial(_take, graph._turn_kinds.get(name, AgentTurn), node, stronger)
        else:
            take = TeamNode(member) if member else FunctionNode(graph.nodes[name].runnable)  # type: ignore[arg-type]
        if selection:
            take = partial(selection.take, take)
            table.protocols |= {(name, RAW.name): RAW} if selection.selector.allow_raw else {}
        wired.nodes[name] = replace(graph.nodes[name], runnable=_seated(seat, take))
    nested = [model for team in wired.teams.values() for model in team.models]
    wired.models = (*(speaker.model for speaker in speakers.values()), *nested)


def _take(kind: type[AgentTurn], node: AgentNode, stronger: AgentNode, sitting: Sitting) -> Effects[Any]:
    return kind(stronger if sitting.gate and sitting.gate.escalated else node, sitting).take()


def _one_way_out(names: Iterable[str], edges: Mapping[str, Mapping[str, EdgeProtocol]]) -> bool:
    return [answering for name in names if (answering := _answering(edges[name])) != "no"] == ["must"]


def _inheriting(member: Agent | Team, graph: PactGraph) -> Agent | Team:
    """A nested team without a model of its own uses the outer graph's, as an agent does."""
    if isinstance(member, Agent) or member.source.model or not graph.model:
        return member
    inner = copy.copy(member.source)
    inner.model = graph.model
    assert isinstance(member.builder, _Wired)
    return wire(inner, member.checkpointer, member.builder.options).with_config(member.config)


def _holds_documents(member: Agent | Team) -> bool:
    if isinstance(member, Agent):
        return bool(member.documents)
    return any(map(_holds_documents, member.source._members.values()))


def _answering(receivers: Iterable[str]) -> Answering:
    onward = set(receivers)
    return "must" if onward <= {END} else "may" if END in onward else "no"


def _seated(seat: Seat, take: Callable[[Sitting], Effects[Any]]) -> EffectsRunnable:
    def node(value: Any, config: RunnableConfig) -> Effects[Any]:
        sitting = Sitting(seat, value, config)
        # Skipped inside the node: routing around it would leave a join waiting.
        if sitting.stop:
            return node_output(None, sitting.stop)
        trace = sitting.scope.trace
        with trace.within(trace.start_turn(seat.name)) as sitting.span:
            return (yield from take(sitting))

    return EffectsRunnable(seat.name, node)


def _add_ends(graph: PactGraph, wired: _Wired, edges: Mapping[str, Mapping[str, EdgeProtocol]]) -> None:
    """Put the question node after START and the answer node before END, and let a stopped run leave every loop."""
    deferred = [name for name, spec in graph.nodes.items() if spec.defer]

    def question(state: Any, config: RunnableConfig) -> Any:
        return take_question(config, deals_documents=graph._deals_documents)

    def answer(state: Any, config: RunnableConfig) -> Any:
        return give_answer(config, decide=graph._decide, deferred=deferred)

    def moved(name: str) -> str:
        return {START: QUESTION, END: ANSWER}.get(name, name)

    wired.add_node(QUESTION, inline(QUESTION, question))
    wired.add_node(ANSWER, inline(ANSWER, answer), defer=True)
    looping = {(sender, receiver) for sender, receiver in graph.edges if _leads_to(graph, receiver, sender)}
    wired.edges = {(moved(sender), moved(receiver)) for sender, receiver in graph.edges - looping}
    wired.edges |= {(START, QUESTION), (ANSWER, END)}
    wired.edges |= {(name, ANSWER) for name, spec in graph.nodes.items() if not (edges[name] or spec.is_error_handler)}
    wired.waiting_edges = {(senders, moved(receiver)) for senders, receiver in graph.waiting_edges}
    wired.branches = defaultdict(dict)
    for sender, branches in graph.branches.items():
        for name, branch in branches.items():
            ends = branch.ends and {key: moved(receiver) for key, receiver in branch.ends.items()}
            wired.branches[moved(sender)][name] = branch._replace(path=_unless_stopped(name, branch.path), ends=ends)
    for sender, receiver in sorted(looping):
        onward = inline(f"to {receiver}", lambda state, config, receiver=receiver: receiver)
        wired.add_conditional_edges(sender, _unless_stopped(f"to {receiver}", onward), [receiver, ANSWER])


def _leads_to(graph: PactGraph, start: str, goal: str) -> bool:
    """Whether unconditional edges lead from `start` to `goal`."""
    seen, frontier, edges = {start}, {start}, graph._all_edges
    while frontier and goal not in seen:
        frontier = {receiver for sender, receiver in edges if sender in frontier} - seen
        seen |= frontier
    return goal in seen


def _unless_stopped(name: str, path: Runnable[Any, Any]) -> EffectsRunnable:
    def route(value: Any, config: RunnableConfig) -> Effects[Any]:
        in_view = isinstance(value, dict) and "channel" in value
        if (value if in_view else read_state(config, "stop", fresh=True)).get("stop"):
            return []
        return (yield from effects.invoke(path, value, config))

    return EffectsRunnable(name, route)
