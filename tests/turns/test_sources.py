"""Every token of input has a source, in a team and in an app that is only measured."""

import pytest
from billing import ANSWER, BillingServer, calls_a_tool_once
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.documents import Document as Retrieved
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from pactgraph import Agent, Document, Measure, Run, ScriptedModel, as_tool, load_model, pipeline, preset
from pactgraph.tracing import setup


def prose(subject, sentences):
    return " ".join(f"The {subject} has clause number {n} about ships." for n in range(sentences))


LEASE, LOG, RULES, FOUND = prose("lease", 200), prose("log", 50), prose("rulebook", 20), prose("register", 100)
QUESTION = "In which city was the ship that the lease names built, and by whom? " * 4


def look_up(what: str) -> str:
    """Look something up in the register of ships."""
    return FOUND


def refund(order: str, reason: str) -> str:
    """Pay a customer back for an order, in full, and tell them why."""
    return "Done."


def tokens(ledger):
    assert sum(source.tokens for source in ledger.sources) == ledger.usage.total_tokens
    assert sum(source.cost for source in ledger.sources) == pytest.approx(ledger.cost)
    return {source.label: source.tokens for source in ledger.sources}


def about(text, times=1):
    return pytest.approx(times * len(text) / 4, rel=0.12)


@pytest.mark.parametrize("middleware", [[], [ModelCallLimitMiddleware(run_limit=9)]], ids=["own loop", "create_agent"])
def test_an_agents_private_input_is_split_by_source(ask, middleware):
    pages = [Document(title="lease.pdf", text=half, place=f"p. {n}") for n, half in enumerate(LEASE.split("100 "), 1)]
    agent = Agent("clerk", RULES, documents=[*pages, LOG], tools=[look_up, refund], middleware=middleware)
    with BillingServer() as server:
        ledger = ask(pipeline([agent], model=server.model()), QUESTION)["channel"].ledger
    found = tokens(ledger)
    assert ledger.cost == pytest.approx(server.bill)
    assert found["documents: lease.pdf"] == about(LEASE, 2)
    assert found["documents: clerk's document 3"] == about(LOG, 2)
    assert found["question"] == about(QUESTION, 2)
    assert len(RULES) / 2 < found["instructions: clerk"] < len(RULES) / 2 + 700
    used, unused = (next(each for each in ledger.sources if each.name == name) for name in ("look_up", "refund"))
    assert used.tokens - used.schema_tokens == about(FOUND)
    assert unused.tokens == unused.schema_tokens > 100
    assert "unattributed" not in found


def test_results_that_go_to_the_model_as_text_are_still_the_tools():
    with BillingServer() as server:
        team = pipeline([Agent("clerk", tools=[look_up], max_tool_rounds=1)], model=server.model())
        source = team.invoke({"question": "Where?"})["channel"].ledger.sources[0]
    assert (source.label, source.tokens - source.schema_tokens) == ("tool: look_up", about(FOUND))


def test_an_agent_that_is_called_as_a_tool_is_an_edge_and_is_not_counted_twice():
    with BillingServer(lambda body: FOUND if "You are clerk" in str(body) else calls_a_tool_once(body)) as server:
        clerk = as_tool(Agent("clerk"), model=server.model(), protocol="conclusion")
        found = tokens(
            pipeline([Agent("lead", tools=[clerk])], model=server.model())
            .invoke({"question": "Where?"})["channel"]
            .ledger
        )
    assert found["edge: clerk -> lead"] == about(FOUND)
    assert found["tool: clerk"] < 300


def test_what_readers_go_through_is_the_documents():
    model = ScriptedModel("State: 1\nFinal Answer: Ships.", model_name="gpt-6-sol")
    team = preset("lean", documents={"lease": prose("lease", 3000)}, model=model, reader_model=model)
    ledger = team.invoke({"question": "Summarise the documents."})["channel"].ledger
    assert tokens(ledger)["documents: lease"] > 0.9 * ledger.agents[-1].input_tokens
    assert ledger.agents[-1].name == "reader/readers"


def test_a_measured_agent_has_the_same_sources():
    with BillingServer() as server:
        app, measure = create_agent(load_model(server.model()), [look_up, refund], system_prompt=RULES), Measure()
        app.invoke({"messages": [("user", QUESTION)]}, {"callbacks": [measure]})
    found, (name,) = tokens(measure.ledger), [agent.name for agent in measure.ledger.agents]
    assert measure.ledger.cost == pytest.approx(server.bill)
    assert (found["question"], found[f"instructions: {name}"]) == (about(QUESTION, 2), about(RULES, 2))
    assert found["tool: look_up"] > len(FOUND) / 4 > found["tool: refund"] > 100
    assert "unattributed" not in found


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Retrieved(LEASE, metadata={"source": "lease.pdf"}), Retrieved(LOG, metadata={"title": "Log"})]


def test_a_measured_chains_retrieved_documents_are_named():
    prompt = ChatPromptTemplate([("system", RULES), ("human", "Context:\n{context}\n\nQuestion: {question}")])
    context = Shelf() | (lambda found: "\n\n".join(each.page_content for each in found))
    with BillingServer() as server:
        chain, measure = (
            {"context": context, "question": RunnablePassthrough()} | prompt | load_model(server.model()),
            Measure(),
        )
        chain.invoke(QUESTION, {"callbacks": [measure]})
    found = tokens(measure.ledger)
    assert (found["documents: lease.pdf"], found["documents: Log"]) == (about(LEASE), about(LOG))
    assert found["question"] == about(QUESTION)


def test_spans_have_the_cost_and_the_sources(monkeypatch):
    provider, exported = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    monkeypatch.setattr(setup, "providers", lambda: (provider, None))
    with BillingServer() as server:
        team = pipeline([Agent("a", documents={"lease": LEASE}), Agent("b")], model=server.model())
        ledger = team.invoke({"question": "Where?"})["channel"].ledger
    spans = {span.name: span.attributes for span in exported.get_finished_spans()}
    chats = [span.attributes for span in exported.get_finished_spans() if span.name.startswith("chat")]
    assert sum(each["gen_ai.usage.cost"] for each in chats) == pytest.approx(server.bill)
    assert spans["invoke_workflow pipeline"]["pactgraph.cost"] == pytest.approx(server.bill)
    assert spans["invoke_agent a"]["pactgraph.cost"] == pytest.approx(ledger.agents[0].cost)
    assert spans["invoke_agent a"]["pactgraph.tokens.documents.lease"] == tokens(ledger)["documents: lease"]
    assert spans["a → b"]["pactgraph.edge.cost"] == pytest.approx(ledger.edges[0].cost)


def test_a_saved_run_keeps_its_sources_and_its_cost(tmp_path):
    team = pipeline([Agent("a", documents={"lease": LEASE})], model=ScriptedModel(ANSWER, model_name="gpt-6-sol"))
    run = Run.of(team.invoke({"question": "Where?"}))
    run.save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json").channel.ledger == run.channel.ledger
    assert run.to_json()["cost"] == run.to_json()["agents"][0]["cost"] == run.channel.ledger.cost > 0
