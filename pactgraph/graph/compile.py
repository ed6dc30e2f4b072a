"""Turn a composed `PactGraph` into the plain LangGraph graph that runs."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import END, START
from langgraph.types import Checkpointer

from pactgraph._langgraph.graphs import all_edges, compile_as, copy_as, rerouted
from pactgraph._langgraph.pauses import withdrawing_answered
from pactgraph._langgraph.runtime import is_resumed, read_state
from pactgraph._langgraph.text_channels import storing_any_text
from pactgraph.agent import Agent, GraphAgent, describe_member
from pactgraph.base import effects
from pactgraph.base.effects import Effects, EffectsRunnable, inline
from pactgraph.document import Skipped
from pactgraph.errors import InputError
from pactgraph.graph.agent_node import inquiry_for, loop_for
from pactgraph.graph.function_node import function_turn
from pactgraph.graph.io_nodes import ANSWER, QUESTION, give_answer, take_question
from pactgraph.graph.last_turn import LastTurn, agent_quote, answerer
from pactgraph.graph.routes import leading_protocol, reachable, routes_from
from pactgraph.graph.selection import selection_for, to_escalate_to
from pactgraph.graph.team import GraphDefinition, Team, WiredGraph
from pactgraph.graph.team_node import team_turn
from pactgraph.models import load_model
from pactgraph.protocols import history
from pactgraph.protocols.base import Answering, EdgeProtocol, Route
from pactgraph.protocols.reply_format import ReplyFormat
from pactgraph.protocols.rules import TeamRules
from pactgraph.protocols.typed import ResultType
from pactgraph.tracing import setup as tracing
from pactgraph.turns.budget import Quote
from pactgraph.turns.client import ModelClient
from pactgraph.turns.context import GraphSpec, NodeSpec
from pactgraph.turns.decisions import RAW
from pactgraph.turns.turn import AgentSpec, TakeTurn, agent_turn, run_node

Edges = Mapping[str, Mapping[str, EdgeProtocol]]
Members = Mapping[str, Agent | Team]


def compile_team(graph: GraphDefinition, checkpointer: Checkpointer, options: dict[str, Any]) -> Team:
    if not graph.branches.get(START) and not any(sender == START for sender, _ in graph.edges):
        raise InputError("The graph has no edge from START. Add one to the node that speaks first.")
    wired, edges = copy_as(WiredGraph, graph), _edges(graph)
    wired.source, wired.options = graph, options
    members = {name: _inheriting(member, graph) for name, member in graph._members.items()}
    _add_turns(graph, wired, members, edges)
    _add_ends(graph, wired, edges)
    wired.channels = storing_any_text(wired.channels)
    try:
        team = compile_as(
            Team,
            wired,
            checkpointer,
            {**options, "name": options.get("name") or "team"},
            routed_on_output=list(graph.branches) if graph._routes_on_output else [],
            subgraphs={name: member for name, member in members.items() if isinstance(member, Team)},
        )
    except ValueError as error:
        raise InputError(f"The graph cannot be compiled: {error}") from None
    # Starting an export imports a good deal, which is better done now than on a server's event loop.
    tracing.active()
    return team


def _edges(graph: GraphDefinition) -> Edges:
    """For each sender, everywhere that it may lead, with the protocol of each edge."""
    edges: dict[str, dict[str, EdgeProtocol]] = defaultdict(dict)
    chosen: dict[tuple[str, str], EdgeProtocol] = dict(graph._edge_protocols)
    for sender, receiver in sorted(all_edges(graph)):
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


def _add_turns(graph: GraphDefinition, wired: WiredGraph, members: Members, edges: Edges) -> None:
    """Replace each node with one that takes a turn."""
    names = [name for name, spec in graph.nodes.items() if not spec.is_error_handler]
    histories = {name: getattr(members.get(name), "history", None) or graph.history for name in names}
    listeners = [name for name in members if histories[name] in history.SHARED]
    routes = {name: routes_from(name, edges[name], listeners, names, graph.protocol) for name in names}
    shared = _graph_spec(graph, members, edges, routes)
    clients: dict[int, ModelClient] = {}

    def client_for(model: BaseChatModel | None) -> ModelClient:
        if id(model) not in clients:
            clients[id(model)] = ModelClient(load_model(model))
        return clients[id(model)]

    wired.selection = selection = selection_for(graph, members, edges, routes, client_for)
    takers: dict[str, tuple[NodeSpec, TakeTurn]] = {}
    writers: list[ModelClient] = []
    for name in names:
        take_turn: TakeTurn
        if isinstance(member := members.get(name), Agent):
            # A supervisor may give orders to functions too.
            others = [other for other in (names if name in graph._reply_formats else members) if other != name]
            own_model = member.model or graph.model
            agent = AgentSpec(
                member,
                {other: describe_member(members.get(other) or graph.nodes[other].runnable) for other in others},
                leading_protocol(name, routes[name], edges[name]),
                graph._reply_formats.get(name, ReplyFormat),
                ResultType(member.result_type) if member.result_type else None,
                loop_for(member, partial(client_for, own_model)),
                {r.protocol: ModelClient(load_model(r.protocol.model)) for r in routes[name] if r.protocol.model},
                not isinstance(member, GraphAgent) and client_for(own_model).small,
            )
            if name in graph._reply_formats and member.reading_budget and (member.documents or member.retriever):
                raise InputError(f"{name} gives orders, so it cannot have a reading budget. Give it to a worker.")
            if name not in graph._reply_formats:
                agent = replace(agent, start_inquiry=inquiry_for(member, agent.protocol, graph, client_for))
            if selection and name in selection.clients and (model := to_escalate_to(selection.selector)):
                start_loop, small = loop_for(member, partial(client_for, model)), client_for(model).small
                agent = replace(agent, stronger=replace(agent, start_loop=start_loop, small_model=small))
            take_turn = partial(agent_turn, agent)
            writers += agent.rewriters.values()
        elif member:
            take_turn = partial(team_turn, member)
        else:
            take_turn = partial(function_turn, graph.nodes[name].runnable)  # type: ignore[arg-type]
        optional = graph.keep_going and bool(member) and not graph._reply_formats.get(name, ReplyFormat).gives_orders
        node = NodeSpec(name, shared, routes[name], histories[name], _answering(edges[name]), not member, optional)
        runnable = _resumable(name, partial(run_node, node, selection, take_turn), journalled=bool(member))
        wired.nodes[name], takers[name] = replace(graph.nodes[name], runnable=runnable), (node, take_turn)
    wired.last_turn = None
    if last := answerer([takers[name][0] for name in members]):
        if isinstance(member := members[last.name], Agent):
            quote = agent_quote(
                member, None if isinstance(member, GraphAgent) else client_for(member.model or graph.model)
            )
        else:
            quote = inner.prompt_quote if (inner := member.builder.last_turn) else lambda *_: Quote(0)
        wired.last_turn = LastTurn(*takers[last.name], quote)
    wired.clients = (*clients.values(), *writers)
    wired.teams = tuple(member for member in members.values() if isinstance(member, Team))
    nested = [model for team in wired.teams for model in team.models]
    wired.models = (*(client.model for client in clients.values()), *nested)


def _resumable(name: str, run: Callable[[Any, RunnableConfig], Effects[Any]], *, journalled: bool) -> EffectsRunnable:
    def node(given: Any, config: RunnableConfig) -> Effects[Any]:
        turn = run(given, config)
        return withdrawing_answered(config, turn, journalled=journalled) if is_resumed(config) else turn

    return EffectsRunnable(name, node)


def _graph_spec(
    graph: GraphDefinition, members: Members, edges: Edges, routes: Mapping[str, Sequence[Route]]
) -> GraphSpec:
    raw = [RAW] if graph.selector and graph.selector.allow_raw else []
    ways_out = [answering for name in routes if (answering := _answering(edges[name])) != "no"]
    formats = graph._reply_formats
    by_default = ways_out == ["must"] and graph.rules == TeamRules()
    return GraphSpec(
        default=graph.protocol,
        protocols={
            (name, protocol.name): protocol
            for name in routes
            for protocol in (graph.protocol, *(route.protocol for route in routes[name]), *raw)
        },
        turns=graph.turns,
        nodes=tuple(routes),
        keys=tuple(graph.channels),
        dealt_to=tuple(name for name in members if graph._deals_documents and not (graph._lean and name in formats)),
        holders=frozenset(name for name, member in members.items() if _holds_documents(member)),
        rules=graph.rules,
        answer_ends_run=by_default if graph.rules.answer_ends_run is None else graph.rules.answer_ends_run,
        chosen_from={name: m.documents for name, m in members.items() if isinstance(m, Agent) and m.reading_budget},
        lean=graph._lean,
        revisits=graph._revisits,
    )


def _inheriting(member: Agent | Team, graph: GraphDefinition) -> Agent | Team:
    """A nested team without a model of its own uses the outer graph's, as an agent does."""
    if isinstance(member, Agent) or member.source.model or not graph.model:
        return member
    inner = copy.copy(member.source)
    inner.model = graph.model
    return compile_team(inner, member.checkpointer, member.builder.options).with_config(member.config)


def _holds_documents(member: Agent | Team) -> bool:
    if isinstance(member, Agent):
        return bool(member.documents or member.retriever)
    return any(map(_holds_documents, member.source._members.values()))


def _skipped(graph: GraphDefinition) -> Iterable[Skipped]:
    for member in graph._members.values():
        yield from getattr(member.documents, "skipped", ()) if isinstance(member, Agent) else _skipped(member.source)


def _answering(receivers: Iterable[str]) -> Answering:
    onward = set(receivers)
    return "must" if onward <= {END} else "may" if END in onward else "no"


def _add_ends(graph: GraphDefinition, wired: WiredGraph, edges: Edges) -> None:
    """Put the question node after START and the answer node before END, and let a stopped run leave every loop."""
    deferred = [name for name, spec in graph.nodes.items() if spec.defer]

    skipped = tuple(dict.fromkeys(_skipped(graph)))

    def question(state: Any, config: RunnableConfig) -> Any:
        return take_question(config, deals_documents=graph._deals_documents, skipped=skipped)

    def answer(state: Any, config: RunnableConfig) -> Effects[Any]:
        return give_answer(config, rules=graph.rules, deferred=deferred, last_turn=wired.last_turn)

    def moved(name: str) -> str:
        return {START: QUESTION, END: ANSWER}.get(name, name)

    wired.add_node(QUESTION, inline(QUESTION, question))
    wired.add_node(ANSWER, EffectsRunnable(ANSWER, answer), defer=True)
    fixed = defaultdict(list)
    for sender, receiver in all_edges(graph):
        fixed[sender].append(receiver)
    looping = {(sender, receiver) for sender, receiver in graph.edges if sender in reachable(receiver, fixed)}
    wired.edges = {(moved(sender), moved(receiver)) for sender, receiver in graph.edges - looping}
    wired.edges |= {(START, QUESTION), (ANSWER, END)}
    wired.edges |= {(name, ANSWER) for name, spec in graph.nodes.items() if not (edges[name] or spec.is_error_handler)}
    wired.waiting_edges = {(senders, moved(receiver)) for senders, receiver in graph.waiting_edges}
    wired.branches = defaultdict(dict)
    for sender, branches in graph.branches.items():
        for name, branch in branches.items():
            ends = branch.ends and {key: moved(receiver) for key, receiver in branch.ends.items()}
            wired.branches[moved(sender)][name] = rerouted(branch, _unless_stopped(name, branch.path), ends)
    for sender, receiver in sorted(looping):
        onward = inline(f"to {receiver}", lambda state, config, receiver=receiver: receiver)
        wired.add_conditional_edges(sender, _unless_stopped(f"to {receiver}", onward), [receiver, ANSWER])


def _unless_stopped(name: str, path: Runnable[Any, Any]) -> EffectsRunnable:
    def route(value: Any, config: RunnableConfig) -> Effects[Any]:
        in_view = isinstance(value, dict) and "channel" in value
        if (value if in_view else read_state(config, "stop", fresh=True)).get("stop"):
            return []
        return (yield from effects.invoke(path, value, config))

    return EffectsRunnable(name, route)
