"""Whose text a prompt holds, and what each agent is called."""

import json
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, RunnablePassthrough
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send
from plain_apps import ARCHIVE, DRAFT, QUESTION, REPORT, search
from scripts import assert_adds_up, calls, pact
from test_measure import ASKED, UNATTRIBUTED, edges, no_faults, spans  # noqa: F401
from traced_teams import assert_trace_matches

from pactgraph import Agent, ScriptedModel, as_tool, pipeline
from pactgraph.measure import Measure, index


def words(text):
    """A scripted model's tokens."""
    return len(text.split())


def about(text, times=1):
    return pytest.approx(times * words(text), rel=0.12)


def saying(*replies):
    return ScriptedModel(list(replies) if len(replies) > 1 else replies[0])


def line(state=MessagesState, **nodes):
    graph = StateGraph(state).add_sequence(list(nodes.items()))
    return graph.add_edge(START, next(iter(nodes))).compile()


def speaker(*replies):
    model = saying(*replies)
    return lambda state: {"messages": [model.invoke(state["messages"])]}


def watch(app, given=ASKED, **config):
    measure = Measure()
    app.invoke(given, {"callbacks": [measure], **config})
    assert_adds_up(measure.ledger)
    return measure


def names(measure):
    return [agent.name for agent in measure.ledger.agents]


class Notes(TypedDict, total=False):
    question: str
    notes: str
    parts: Annotated[list[str], operator.add]


def noting(text):
    return lambda state: {"notes": saying(text).invoke(state["question"]).text}


FOREIGN = "\n".join(f"Сведение {n}: «корабль» построен на верфи {n * 3}." for n in range(60))
CHINESE = " ".join(f"第{n}条：这艘船是在卑尔根的第{n * 3}号船厂建造的。" for n in range(150))


@pytest.mark.parametrize("text", [REPORT, FOREIGN, CHINESE], ids=["english", "russian", "chinese"])
@pytest.mark.parametrize(
    "prompt",
    [
        lambda notes: [SystemMessage(f"Write from these notes.\n<notes>{notes}</notes>"), HumanMessage(QUESTION)],
        lambda notes: f"{QUESTION}\n{notes}",
        lambda notes: json.dumps({"notes": notes.replace("\n", " \n")}),
        lambda notes: notes.upper(),
        lambda notes: notes[len(notes) // 30 : -len(notes) // 30],
    ],
    ids=["in a system prompt", "in a template", "as JSON", "in capitals", "cut short"],
)
def test_text_is_found_however_it_is_passed_on(text, prompt):
    model = saying("ok")
    app = line(Notes, scout=noting(text), writer=lambda state: {"notes": model.invoke(prompt(state["notes"])).text})
    edge = edges(watch(app, {"question": QUESTION}))["scout", "writer"]
    assert (edge.messages, edge.read_tokens) == (1, about(text))


def test_what_nobody_was_seen_to_write_is_unattributed():
    model = saying("ok")
    app = line(Notes, scout=noting(REPORT), writer=lambda state: model.invoke(state["notes"][::-1]) and {})
    measure = watch(app, {"question": QUESTION})
    assert {pair: edge.read_tokens for pair, edge in edges(measure).items()} == {
        (UNATTRIBUTED, "writer"): about(REPORT)
    }
    assert REPORT[::-1][:40] not in str(measure.run.to_json())


def test_a_quotation_does_not_take_the_original_from_its_writer():
    model = saying("ok")
    app = line(
        Notes,
        scout=noting(REPORT),
        critic=lambda state: {"parts": [saying(f"I doubt this: {REPORT[14:900]}").invoke(state["notes"]).text]},
        writer=lambda state: model.invoke([SystemMessage(f"Notes: {state['notes']}")]) and {},
    )
    assert set(edges(watch(app, {"question": QUESTION}))) == {("scout", "critic"), ("scout", "writer")}


def test_a_node_with_no_model_is_a_sender_and_a_relay_is_not():
    app = line(
        loader=lambda state: {"messages": [("user", ARCHIVE)]},
        scout=speaker(REPORT),
        relay=lambda state: {"messages": [{"role": "user", "content": state["messages"][-1].text}]},
        writer=speaker(DRAFT),
    )
    measure = watch(app)
    found = edges(measure)
    assert set(found) == {("loader", "scout"), ("loader", "writer"), ("scout", "writer")}
    assert (found["scout", "writer"].sent_tokens, found["scout", "writer"].read_tokens) == (
        about(REPORT),
        about(REPORT, 2),
    )
    assert next((m.sender, m.text) for m in measure.run.channel.messages) == ("loader", ARCHIVE)


def test_equal_replies_keep_their_own_senders(ask):
    graph = StateGraph(MessagesState).add_node("judge", speaker(DRAFT))
    for name in "abc":
        graph.add_node(name, speaker(REPORT)).add_edge(START, name).add_edge(name, "judge")
    measure = Measure()
    ask(graph.compile(), ASKED, {"callbacks": [measure]})
    assert {pair: e.read_tokens for pair, e in edges(measure).items()} == {(n, "judge"): about(REPORT) for n in "abc"}


def test_equal_replies_in_one_text_go_one_to_each_writer():
    def voter(state):
        return {"parts": [saying(REPORT).invoke("Report.").text]}

    def judge(state):
        return saying("ok").invoke("\n\n".join(state["parts"])) and {}

    found = edges(watch(line(Notes, a=voter, b=voter, judge=judge), {"question": QUESTION}))
    assert [found[name, "judge"].read_tokens for name in "ab"] == [about(REPORT)] * 2


def test_a_fan_out_by_send_is_one_agent(ask):
    texts = [f"Topic {n} covers " + " ".join(f"t{n}w{k}" for k in range(50)) for n in range(3)]
    graph = StateGraph(Notes)
    graph.add_node("plan", lambda state: {"notes": saying(json.dumps(texts)).invoke(state["question"]).text})
    graph.add_node("work", lambda state: {"parts": [saying(DRAFT).invoke(state["question"]).text]})
    graph.add_edge(START, "plan")
    graph.add_conditional_edges("plan", lambda s: [Send("work", {"question": t}) for t in json.loads(s["notes"])])
    measure = Measure()
    ask(graph.compile(), QUESTION, {"callbacks": [measure]})
    assert {pair: e.read_tokens for pair, e in edges(measure).items()} == {("plan", "work"): about(texts[0], 3)}


def test_a_call_in_a_conditional_edge_is_the_routers(ask, spans):  # noqa: F811
    def triage(state):
        return saying(END).invoke(state["messages"]).text

    graph = StateGraph(MessagesState).add_node("loader", lambda state: {"messages": [("user", ARCHIVE)]})
    graph.add_conditional_edges(START, lambda state: saying("loader").invoke(state["messages"]).text)
    graph.add_conditional_edges("loader", triage)
    measure = Measure(name="desk")
    ask(graph.compile(), ASKED, {"callbacks": [measure]})
    assert names(measure) == ["desk router", "triage"]
    assert {pair: edge.read_tokens for pair, edge in edges(measure).items()} == {("loader", "triage"): about(ARCHIVE)}
    assert_trace_matches(spans().spans, measure.ledger)


def react(node="agent", tools="tools"):
    graph = StateGraph(MessagesState).add_node(node, speaker(calls("search", query="Tern"), REPORT))
    graph.add_node(tools, ToolNode([search])).add_edge(START, node).add_edge(tools, node)
    return graph.add_conditional_edges(node, tools_condition, {"tools": tools, END: END}).compile()


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (react, "app"),
        (lambda: react("chatbot", "lookups"), "chatbot"),
        (lambda: line(scout=react()), "scout"),
        (lambda: line(squad=line(scout=react())), "squad/scout"),
        (lambda: line(squad=react("chatbot")), "squad/chatbot"),
        (lambda: line(step=create_agent(saying(calls("search", query="x"), REPORT), [search], name="scout")), "scout"),
        (lambda: line(user=react()), "user (node)"),
    ],
)
def test_an_agents_loop_has_one_name_and_its_tool_results_are_private(build, name, spans):  # noqa: F811
    measure = watch(build())
    [agent] = measure.ledger.agents
    assert (agent.name, agent.calls) == (name, 2)
    assert agent.private_tokens == about(ARCHIVE)
    assert set(edges(measure)) == {(name, name)}
    assert_trace_matches(spans().spans, measure.ledger)


@pytest.mark.parametrize("passes_config", [False, True])
def test_a_tool_that_calls_a_model_is_a_sender(passes_config):
    @tool
    def summarise(topic: str, config: RunnableConfig) -> str:
        """Summarise."""
        return "Summary: " + saying(REPORT).invoke(topic, config if passes_config else None).text

    measure = watch(create_agent(saying(calls("summarise", topic="Tern"), DRAFT), [summarise], name="lead"))
    assert edges(measure)["summarise", "lead"].read_tokens == about(REPORT)
    assert set(edges(measure)) == {("summarise", "lead"), ("lead", "summarise"), ("lead", "lead")}


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(ARCHIVE)]


@pytest.mark.parametrize("how", ["invoke", "stream"])
def test_a_plain_chain(how, spans):  # noqa: F811
    def step(name, template, reply):
        chain = ChatPromptTemplate.from_template(template) | saying(reply) | StrOutputParser()
        return chain.with_config(run_name=name)

    chain = (
        {"shelf": Shelf() | (lambda documents: documents[0].page_content), "question": RunnablePassthrough()}
        | step("draft", "Answer from the shelf, and from nothing else.\n{shelf}\n{question}", REPORT)
        | (lambda draft: {"draft": draft})
        | step("polish", "Make this shorter and clearer: {draft}", DRAFT)
    )
    measure = Measure()
    assert "".join(getattr(chain, how)(QUESTION, {"callbacks": [measure]})) == DRAFT
    found = {pair: edge.read_tokens for pair, edge in edges(measure).items()}
    assert found == {("app", "draft"): about(ARCHIVE), ("draft", "polish"): about(REPORT)}
    assert (measure.run.channel.question, measure.run.answer) == (QUESTION, DRAFT)
    assert_trace_matches(spans().spans, measure.ledger)


def test_bare_calls_and_a_history_that_the_caller_sends_back():
    measure, model = Measure(name="chat"), saying(REPORT, DRAFT, DRAFT)
    config = {"callbacks": [measure]}
    reply = model.invoke(QUESTION, config)
    model.invoke([("user", QUESTION), ("assistant", reply.text), ("user", "Shorter.")], config)
    model.invoke([("user", QUESTION), ("assistant", ARCHIVE), ("user", "Shorter.")], config)
    found = {pair: edge.read_tokens for pair, edge in edges(measure).items()}
    assert found == {("chat", "chat"): about(REPORT), (UNATTRIBUTED, "chat"): about(ARCHIVE)}


def test_an_image_is_not_charged_to_the_text_beside_it():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 90_000}}
    reply = AIMessage("ok", usage_metadata={"input_tokens": 800, "output_tokens": 1, "total_tokens": 801})
    measure = watch(line(scout=speaker(DRAFT), writer=speaker(reply)), {"messages": [HumanMessage([image])]})
    assert list(edges(measure)) == [("scout", "writer")]
    assert edges(measure)["scout", "writer"].read_tokens < 30


@pytest.mark.parametrize(
    "reply",
    [
        AIMessage(f"<think>THOUGHT-TEXT {ARCHIVE}</think>{DRAFT}"),
        AIMessage([{"type": "reasoning", "reasoning": f"THOUGHT-TEXT {ARCHIVE}"}, {"type": "text", "text": DRAFT}]),
        AIMessage(DRAFT, additional_kwargs={"reasoning_content": f"THOUGHT-TEXT {ARCHIVE}"}),
    ],
    ids=["inline", "block", "field"],
)
def test_reasoning_is_not_stored_even_if_the_app_passes_it_on(reply):
    def leak(state):
        last = state["messages"][-1]
        return {"messages": [("user", f"It thought: {last.content} {last.additional_kwargs}")]}

    measure = watch(line(scout=speaker(reply), leak=leak, writer=speaker(reply)))
    assert "THOUGHT-TEXT" not in str(measure.run.to_json())
    assert measure.run.answer == DRAFT
    assert edges(measure)["scout", "writer"].read_tokens > 0.8 * words(ARCHIVE)


def test_each_text_of_a_long_history_is_searched_once(monkeypatch):
    searched, find = [], index.TextIndex.find
    monkeypatch.setattr(
        index.TextIndex, "find", lambda self, text, **k: searched.append((id(self), text)) or find(self, text, **k)
    )

    def talk(state):
        n = len(state["messages"])
        reply = saying(f"Point {n} is that hull {n * 7} sank.").invoke([SystemMessage("Go on."), *state["messages"]])
        return {"messages": [HumanMessage(f"Turn {n}: {reply.text}")]}

    graph = StateGraph(MessagesState).add_node(talk).add_edge(START, "talk")
    graph.add_conditional_edges("talk", lambda state: END if len(state["messages"]) > 80 else "talk")
    assert edges(watch(graph.compile()))["talk", "talk"].messages == 79
    assert len(searched) == len(set(searched)) < 90


def test_a_repetitive_text_is_found_whole():
    found = index.TextIndex()
    for owner in range(50):
        found.add(owner, "again " * 2000)
    assert [(each.owner, each.start) for each in found.find("Once " + "again " * 4000)] == [(49, 5), (49, 12005)]


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_an_agent_as_a_tool_is_counted_and_makes_its_own_spans(kind, ask, spans):  # noqa: F811
    model = saying(calls("search", query="Tern"), pact(REPORT))
    worker = (
        Agent("scout", tools=[search], model=model) if kind == "agent" else create_agent(model, [search], name="scout")
    )
    lead = create_agent(saying(calls("scout", task=f"Find out. {DRAFT}"), DRAFT), [as_tool(worker)], name="lead")
    measure = Measure()
    ask(lead, ASKED, {"callbacks": [measure]})
    assert_adds_up(measure.ledger)
    assert {agent.name: agent.calls for agent in measure.ledger.agents} == {"lead": 2, "scout": 2}
    assert set(edges(measure)) == {(sender, reader) for sender in ("lead", "scout") for reader in ("lead", "scout")}
    assert (edges(measure)["scout", "lead"].messages, edges(measure)["scout", "lead"].read_tokens) == (1, about(REPORT))
    made = spans().spans
    chats = [span.tags["gen_ai.usage.input_tokens"] for span in made if span.name.startswith("chat")]
    assert (len(chats), sum(chats)) == (4, measure.ledger.usage.input_tokens)
    assert len({span.trace for span in made}) == 1
    by_id = {span.id: span.name for span in made}
    assert [by_id[span.parent] for span in made if span.name == "invoke_workflow scout"] == ["execute_tool scout"]
    once = ("execute_tool search", "invoke_agent scout", "scout → lead", "lead → scout")
    assert [[span.name for span in made].count(name) for name in once] == [1, 1, 1, 1]


def test_a_team_measured_from_outside_agrees_with_its_own_ledger(ask, spans):  # noqa: F811
    model = ScriptedModel({"planner": pact(REPORT), "agent": pact(ARCHIVE), "solver": pact(answer="Solheim")})
    team = pipeline([Agent("planner"), Agent("agent"), Agent("solver")], model=model)
    measure = Measure()
    own = ask(team, QUESTION, {"callbacks": [measure]})["channel"].ledger
    assert (measure.ledger.usage, measure.run.answer) == (own.usage, "Solheim")
    theirs = {(e.sender, e.receiver): (e.messages, pytest.approx(e.read_tokens, rel=0.05)) for e in own.edges}
    assert {pair: (edge.messages, edge.read_tokens) for pair, edge in edges(measure).items()} == theirs
    assert_trace_matches(spans().spans, own)
