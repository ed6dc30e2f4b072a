import asyncio
import re

import pytest
from careful_reader import QUESTION, TWO_HOPS, among, careful, filler, prompts
from langchain_core.documents import Document as Retrieved
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from pactgraph import Agent, InputError, ModelError, Run, ScriptedModel, pipeline, preset, supervisor
from pactgraph.errors import ContextError
from pactgraph.turns import lookup

THREE_HOPS = {
    "x1": "The Halcyon Tern was built by Greywater.",
    "x2": "Greywater belongs to Ostrand.",
    "x3": "Ostrand sits in Bergen.",
}
NO_SHARED_WORD = {"x": "That vessel came from Bergen."}
SALES = {"q1": "Sales rose.", "q4": "Costs fell."}


def ask(documents, model, question=QUESTION, **settings):
    return preset("lean", documents=documents, model=model, **settings).invoke({"question": question})


def test_one_call_reads_only_what_bears_on_the_question():
    model = careful(TWO_HOPS)
    out = ask(among(TWO_HOPS, 200), model)
    assert (out["answer"], out["stop"], len(model.requests)) == ("Bergen", "answered", 1)
    assert len(prompts(model)[0]) < 600 and out["channel"].unread > 0.99
    assert {citation.document for citation in out["channel"].messages[-1].citations} == set(TWO_HOPS)


def test_it_follows_facts_three_hops_apart():
    model = careful(THREE_HOPS, wants=["Tern", "Greywater", "Ostrand"])
    out = ask(among(THREE_HOPS, 400), model, reading_budget=100)
    assert out["answer"] == "Bergen" and out["channel"].unread > 0.9


@pytest.mark.parametrize("count", [3, 30, 300])
def test_it_finds_a_passage_that_shares_no_word_with_the_question(count):
    out = ask([*filler(count), *NO_SHARED_WORD.items()], careful(NO_SHARED_WORD))
    assert out["answer"] == "Bergen" and out["channel"].messages[-1].citations[0].label == "x, line 1"


def test_a_question_that_the_documents_do_not_answer_says_so(tmp_path):
    team = preset("lean", documents=filler(30), model=careful(TWO_HOPS))
    out = team.invoke({"messages": [("user", QUESTION)]})
    assert (out["answer"], out["stop"], out["channel"].unread) == ("", "not_found", 0)
    assert out["messages"][-1].text == "The answer was not found in the documents. All of the documents were read."
    Run.of(out).save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json").to_json()["unread"] == 0


def test_the_search_of_a_large_collection_is_bounded(monkeypatch):
    monkeypatch.setattr(lookup, "SEARCHED_TOKENS", 5000)
    out = ask(filler(300), careful(TWO_HOPS), reading_budget=200)
    assert out["stop"] == "not_found" and 0.7 < out["channel"].unread < 0.8


def test_a_guess_is_never_streamed():
    model = ScriptedModel("State: 999\nFinal Answer: " + "It was surely built in Lisbon, I would say. " * 9)
    team = preset("lean", documents=filler(2), model=model)
    text = "".join(chunk.text for chunk, _ in team.stream({"question": QUESTION}, stream_mode="messages"))
    assert text.startswith("The answer was not found") and "Lisbon" not in text


@pytest.mark.parametrize(("question", "wants", "calls"), [("Summarise.", None, 1), ("¿Qué pasó?", "all", 2)])
def test_a_question_about_the_whole_reads_the_whole(question, wants, calls):
    model = careful(SALES, "Good year.", wants)
    out = ask([*filler(40), *SALES.items()], model, question)
    assert (out["answer"], out["channel"].unread, len(model.requests)) == ("Good year.", 0, calls)


@pytest.mark.parametrize(
    "run", [lambda team, given: team.invoke(given), lambda t, given: asyncio.run(t.ainvoke(given))]
)
def test_cheap_readers_go_through_the_chunks_and_only_quotations_reach_the_answering_model(run):
    strong, cheap = careful(SALES, "Good year.", model_name="strong"), careful(SALES, model_name="cheap")
    out = run(preset("lean", documents=among(SALES, 200), model=strong, reader_model=cheap), {"question": "Summarise."})
    assert (out["answer"], out["channel"].unread) == ("Good year.", 0)
    assert len(strong.requests) == 1 and len(prompts(strong)[0]) < 600 and len(cheap.requests) == 5
    assert {agent.name: agent.calls for agent in out["channel"].ledger.agents} == {"reader": 1, "reader/readers": 5}
    assert sorted(each.label for each in out["channel"].messages[-1].citations) == ["q1, line 1", "q4, line 1"]


def test_progress_is_streamed():
    team = preset("lean", documents=among(SALES, 200), model=careful(SALES), reader_model=careful(SALES))
    events = [e for e in team.stream({"question": "Summarise."}, stream_mode="custom") if e["type"] == "reading"]
    assert sorted((event["done"], event["chunks"]) for event in events) == [(n, 5) for n in range(1, 6)]


def test_after_a_failure_no_finished_chunk_is_read_again():
    honest, failed = careful(SALES).script, []

    def flaky(messages):
        if len(cheap.requests) == 4 and not failed:
            failed.append(True)
            raise ModelError("down")
        return honest(messages)

    cheap, config = ScriptedModel(flaky), {"configurable": {"thread_id": "t"}, "max_concurrency": 1}
    team = preset(
        "lean", documents=among(SALES, 200), model=careful(SALES), reader_model=cheap, checkpointer=InMemorySaver()
    )
    with pytest.raises(ModelError) as caught:
        team.invoke({"question": "Summarise."}, config)
    assert caught.value.run.channel.ledger.usage.calls >= 3
    out = team.invoke(None, config)
    assert (out["answer"], len(cheap.requests), out["channel"].ledger.usage.calls) == ("Bergen", 6, 6)


def test_documents_that_overflow_a_context_of_unknown_size_are_read_in_smaller_parts():
    honest = careful(SALES).script

    def small(messages):
        if len(messages[-1].text) > 5000:
            raise ContextError("too long")
        return honest(messages)

    out = ask(among(SALES, 60), ScriptedModel(small), "Summarise.")
    assert (out["answer"], out["channel"].unread) == ("Bergen", 0)


def test_quotations_that_do_not_fit_are_counted(monkeypatch):
    monkeypatch.setattr(lookup, "_ROOM_IF_UNKNOWN", 1000)

    def greedy(messages):
        return f"State: 1-{re.findall(r'.([0-9]+)]', messages[-1].text)[-1]}\nFinal Answer: Much."

    out = ask(filler(40), model := ScriptedModel(greedy), "Summarise.")
    assert out["answer"] == "Much." and 100 < (left_out := out["channel"].current[-1].coverage.left_out) < 200
    assert f"{left_out} more passages" in prompts(model)[-1]


def test_reading_a_huge_whole_needs_a_budget(monkeypatch):
    monkeypatch.setattr(lookup, "MAX_WHOLE_TOKENS", 1000)
    with pytest.raises(InputError, match="needs a budget"):
        ask(filler(40), careful(SALES), "Summarise.")
    out = ask(among(SALES, 400), careful(SALES), "Summarise.", budget=12_000)
    assert out["channel"].ledger.usage.total_tokens <= 12_000 and out["channel"].unread > 0.3


def test_a_retriever_is_asked_again_for_what_is_missing():
    def retrieve(query):
        title = "Greywater" if "Greywater" in query else "Halcyon Tern"
        return [Retrieved(TWO_HOPS[title], metadata={"source": "ships.pdf", "page": len(title)})]

    agent = Agent("a", retriever=RunnableLambda(retrieve))
    out = pipeline([agent], model=careful(TWO_HOPS, wants=["", "Greywater"]), protocol="numbered").invoke(
        {"question": QUESTION}
    )
    assert out["answer"] == "Bergen" and out["channel"].unread is None
    assert sorted(each.label for each in out["channel"].messages[0].citations) == [
        "ships.pdf, p. 10",
        "ships.pdf, p. 13",
    ]


@pytest.mark.parametrize("lacking", ["Search: vessel", "Final Answer: The documents do not say."])
def test_a_reading_budget_works_under_any_protocol(lacking):
    model = ScriptedModel(lambda messages: "Final Answer: Bergen" if "vessel" in messages[-1].text else lacking)
    agent = Agent("a", documents=[*filler(5), *NO_SHARED_WORD.items()], reading_budget=100)
    assert pipeline([agent], model=model, protocol="conclusion").invoke({"question": QUESTION})["answer"] == "Bergen"


def test_reading_further_calls_no_tool_again():
    paid = []

    def pay() -> str:
        paid.append(1)
        return "Paid."

    call = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])
    model = ScriptedModel([call, "Search: vessel", "Final Answer: Bergen"])
    agent = Agent("a", tools=[pay], documents=[*filler(9), *NO_SHARED_WORD.items()], reading_budget=100)
    out = pipeline([agent], model=model, protocol="conclusion").invoke({"question": QUESTION})
    assert (out["answer"], paid) == ("Bergen", [1]) and "Paid." in prompts(model)[-1]


def test_a_follow_up_is_ranked_by_the_thread():
    model, config = careful(TWO_HOPS), {"configurable": {"thread_id": "t"}}
    team = preset("lean", documents=among(TWO_HOPS, 100), model=model, checkpointer=InMemorySaver())
    team.invoke({"question": QUESTION}, config)
    assert team.invoke({"question": "Where, again?"}, config)["answer"] == "Bergen" and len(model.requests) == 2


@pytest.mark.parametrize("settings", [{"reading_budget": 0}, {"reading_budget": "lots"}, {"retriever": "index"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Agent("a", **settings)


@pytest.mark.parametrize(
    "question", ["How many ships came from Greywater?", "How many ships are there?", "Count the rows in fleet.csv."]
)
def test_a_count_over_hundreds_of_short_rows_reads_them_all(question, tmp_path):
    rows = [f"S{n},{'Oslo' if n % 2 else 'Greywater'}" for n in range(400)]
    (tmp_path / "fleet.csv").write_text("\n".join(["Ship,Yard", *rows]))
    model = ScriptedModel("State: 1\nFinal Answer: Many.")
    out = ask(tmp_path, model, question)
    assert (out["answer"], prompts(model)[0].count("Ship: S")) == ("Many.", 400)


def test_a_figure_in_one_of_hundreds_of_rows_is_only_looked_up():
    rows = [("fleet", f"Ship: S{n} | Masts: {n % 4}") for n in range(400)]
    model = ScriptedModel("State: 1\nFinal Answer: 1")
    assert ask(rows, model, "How many masts has the ship S17?")["channel"].unread > 0.9
    assert "Ship: S17 " in prompts(model)[0]


def test_passages_that_the_budget_kept_from_the_model_are_unread():
    documents, model = filler(100), careful(TWO_HOPS)
    out = ask(documents, model, budget=3000)
    shown = sum(len(each.text) for each in documents if f"Document: {each.title}\n" in prompts(model)[-1])
    assert out["stop"] == "budget"
    assert out["channel"].unread == pytest.approx(1 - shown / sum(len(each.text) for each in documents))


def test_an_agent_with_only_a_retriever_is_not_offered_the_whole():
    model, retriever = careful(TWO_HOPS), RunnableLambda(lambda query: list(TWO_HOPS.items()))
    out = pipeline([Agent("a", retriever=retriever)], model=model, protocol="numbered").invoke({"question": QUESTION})
    assert out["answer"] == "Bergen" and "Search: all" not in prompts(model)[0]


@pytest.mark.parametrize("reply", ["State: 1, 2\nFinal Answer: {}", "Final Answer: {}\n\nState: 1, 2\n"])
def test_a_chat_is_shown_the_answer_without_its_numbers(reply):
    answer = "It was built in **Bergen**, by Greywater.\n\n## Details\n\n- State: Vestland\n- Search: the archive"
    team = preset("lean", documents=among(TWO_HOPS, 5), model=ScriptedModel(reply.format(answer)))
    chat = {"messages": [("user", QUESTION)]}
    assert "".join(chunk.text for chunk, _ in team.stream(chat, stream_mode="messages")) == answer
    out = team.invoke(chat)
    assert out["answer"] == answer and len(out["channel"].messages[-1].citations) == 2


def test_a_supervisor_forwards_a_worker_s_sentences_and_not_their_numbers():
    lead = Agent("lead", model=ScriptedModel(["To a: Find the city.", "Forward: a"]))
    worker = Agent("a", documents=among(TWO_HOPS, 5), reading_budget=200, model=careful(TWO_HOPS))
    answer = supervisor([lead, worker], protocol="numbered").invoke({"question": QUESTION})["answer"]
    assert all(sentence in answer for sentence in TWO_HOPS.values())


def test_an_answer_that_ends_by_asking_for_all_is_not_taken():
    model = ScriptedModel(["State: 1\nFinal Answer: Little.\n\nSearch: all", "State: 1\nFinal Answer: Much."])
    out = ask(filler(40), model, "¿Qué pasó?")
    assert (out["answer"], out["channel"].unread) == ("Much.", 0)


def test_the_question_stands_whole_in_its_place_and_again_at_the_end():
    model, question = careful(TWO_HOPS), f"{QUESTION}\n\nBe brief."
    ask(among(TWO_HOPS, 5), model, question)
    assert question in prompts(model)[0] and prompts(model)[0].endswith(f"Question: {QUESTION} Be brief.")
