"""`pactgraph spend` adds runs up to what the server billed."""

import json
import os
import random
import shutil
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from billing import ANSWER, LARGE, SMALL, BillingServer, calls_a_tool_once
from folders import ROOT
from langgraph.checkpoint.memory import InMemorySaver
from stub_server import Raw

from pactgraph import Agent, InputError, ModelError, Prices, Run, ScriptedModel, Spend, as_tool, pipeline, preset
from pactgraph.cli import main
from pactgraph.spend.period import period

LEASE = " ".join(f"Clause {n} of the lease is about ships." for n in range(600))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def spend(capsys):
    def command(*words):
        status = main(["spend", *map(str, words)])
        printed = capsys.readouterr()
        return status, json.loads(printed.out) if "--json" in words and not status else printed.out, printed.err

    return command


def look_up(what: str) -> str:
    """Look something up."""
    return "The Tern was built in Bergen."


def refund(order: str) -> str:
    """Pay an order back."""
    return "Done."


def save(path, model=LARGE, agents=None, **fields):
    team = pipeline(agents or [Agent("a"), Agent("b")], model=ScriptedModel(ANSWER, model_name=model))
    run = Run.of(team.invoke({"question": "Where?"}), team="duo").model_copy(update=fields)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    run.save(path)
    return run


@pytest.mark.parametrize("count", [30, pytest.param(500, marks=pytest.mark.slow)])
def test_mixed_runs_add_up_to_the_servers_own_bill(saved_runs, spend, count):
    rng = random.Random(count)

    def reply(body):
        dice = rng.random()
        return (
            Raw(400, {"error": {"message": "No."}}) if dice < 0.04 else "Hm." if dice < 0.1 else calls_a_tool_once(body)
        )

    with BillingServer(reply, cached=lambda body, read: rng.choice([0, read // 2])) as server:
        large, small, documents = server.model(LARGE), server.model(SMALL), {"lease": LEASE[:900], "log": "It sailed."}
        desk = pipeline([Agent("clerk", tools=[look_up]), Agent("writer", model=small)], name="desk")
        lead = Agent("lead", tools=[as_tool(Agent("aide"), model=small)])
        teams = [
            *(
                preset(name, documents=documents, model=large, turns=2)
                for name in ("pact", "textmas", "debate", "lean")
            ),
            preset("coa", model=small),
            pipeline([lead, desk], model=large, name="nested"),
            pipeline([Agent("a"), desk], model=large, name="chat", checkpointer=InMemorySaver()),
        ]
        for n in range(count):
            config = {"configurable": {"thread_id": str(n // 25)}, "tags": [f"customer:{n % 3}"]}
            with suppress(ModelError):
                teams[n % len(teams)].invoke({"question": f"Where was ship {n} built?"}, config)
    status, found, _ = spend(saved_runs, "--json")
    assert (status, found["runs"], found["tokens"], found["cost"]) == (
        0,
        count,
        server.tokens,
        pytest.approx(server.bill),
    )
    assert found["failed_runs"] > 0
    for group in ("days", "teams", "tags", "models", "agents", "sources"):
        assert sum(each["cost"] for each in found[group]) == pytest.approx(server.bill), group
        assert sum(each["tokens"] for each in found[group]) == server.tokens, group
    for model in found["models"]:
        assert model["cost"] == pytest.approx(sum(cost for name, _, cost in server.bills if name == model["name"]))
    assert {each["kind"] for each in found["sources"]} == {
        "edge",
        "documents",
        "tool",
        "instructions",
        "question",
        "output",
    }


@pytest.mark.parametrize("kept", [(0, 1, 2), (2,), (0, 2), (1, 2)])
def test_a_thread_counts_each_question_once_whichever_of_its_files_are_there(kept):
    team = pipeline([Agent("a")], model=ScriptedModel(ANSWER, model_name=LARGE), checkpointer=InMemorySaver())
    for thread in "xy":
        for n, question in enumerate(["Where?", "When?", f"Why {thread}?"]):
            out = team.invoke({"question": question}, {"configurable": {"thread_id": thread}})
            if n in kept:
                Run.of(out).save(f"{thread}{n}.json")
    found = Spend(".")
    assert (found.runs, found.cost) == (6, pytest.approx(2 * out["channel"].ledger.cost))


def test_equal_runs_count_each_and_a_file_that_is_named_twice_counts_once():
    run = save("runs/one.json")
    shutil.copy("runs/one.json", "runs/two.json")
    Path("link.json").symlink_to("runs/one.json")
    found = Spend(["runs", "runs/one.json", "link.json"])
    assert (found.runs, found.cost) == (2, pytest.approx(2 * run.channel.ledger.cost))


def test_a_run_of_the_first_release_is_unattributed_and_can_be_priced(spend):
    path = next(ROOT.glob("tests/fixtures/run-v1*.json"))
    usage = Run.load(path).channel.ledger.usage
    assert spend(path, "--json")[1]["cost"] is None
    found = spend(path, "--json", "--prices", "input=1,output=2")[1]
    assert {each["kind"] for each in found["sources"]} == {"edge", "output", "unattributed"}
    assert sum(each["cost"] for each in found["sources"]) == pytest.approx(
        (usage.input_tokens + 2 * usage.output_tokens) / 1e6
    )
    model = next(iter(Run.load(path).channel.ledger.models))
    Path("hosted.json").write_text(
        path.read_text(encoding="utf-8").replace(f'"{model}"', f'"{LARGE}"'), encoding="utf-8"
    )
    assert spend("hosted.json", "--json")[1]["cost"] > 0


def test_an_unknown_price_makes_the_total_unknown(spend):
    known = save("runs/known.json").channel.ledger.cost
    save("runs/own.json", "my model")
    found = spend("runs", "--json")[1]
    assert (found["cost"], found["known_cost"], found["unpriced_models"]) == (None, pytest.approx(known), ["my model"])
    assert " + unknown.\nNo price is known for " in spend("runs")[1]
    assert "Add --prices 'my model:input=N,output=N'." in spend("runs")[1]
    assert spend("runs", "--json", "--prices", "my model:input=0,output=0")[1]["cost"] == pytest.approx(known)
    assert spend("runs", "--json", "--prices", "my model:input=1,output=1", "--currency", "EUR")[1][
        "unpriced_models"
    ] == [LARGE]


def test_damaged_and_foreign_files_are_named_and_counted(spend):
    save("runs/good.json")
    text = Path("runs/good.json").read_text()
    wrong = {
        "cut.json": text[:200],
        "empty.json": "",
        "list.json": "[1]",
        "later.json": text.replace('"version": 2', '"version": 99', 1),
        "negative.json": text.replace('"output_tokens": ', '"output_tokens": -'),
        "ancient.json": text.replace("{", '{"time": "0001-01-01T00:00:00+14:00",', 1),
        "notes.txt": "Hello.",
    }
    for name, content in wrong.items():
        Path("runs", name).write_text(content)
    os.mkfifo("runs/pipe.json")
    Path("runs/.draft.tmp").write_text("{")
    status, printed, notes = spend("runs")
    assert (status, printed.split()[:2]) == (0, ["1", "run"])
    assert "Skipped: 8 files." in printed
    assert all(name in notes for name in [*wrong, "pipe.json"])
    assert spend("runs/cut.json")[0] == spend("nowhere")[0] == 2


def test_a_period_includes_both_its_days_and_an_undated_run_has_its_files_time(spend):
    for day in (1, 2, 3):
        save(f"runs/{day}.json", time=datetime(2026, 3, day, 23, 30).astimezone())
    save("runs/undated.json")
    os.utime("runs/undated.json", (0, datetime(2026, 3, 2, 12).timestamp()))
    found = spend("runs", "--json", "--since", "2026-03-02", "--until", "3 March 2026")[1]
    assert [(day["name"], day["runs"]) for day in found["days"]] == [("2026-03-02", 2), ("2026-03-03", 1)]
    assert spend("runs", "--since", "2027-01-01", "-o", "none.html")[:2] == (0, "No run is within that period.\n")


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-25",
        "20260325",
        "2026/3/25",
        "25.03.2026",
        "3/25/2026",
        "25 mar 2026",
        "March 25th, 2026",
        " 25-Mar-2026 ",
    ],
)
def test_dates_as_people_write_them(text):
    assert period(text, None)[0].date() == date(2026, 3, 25)


def test_other_moments():
    assert period("7d", "yesterday")[0].date() == date.today() - timedelta(7)
    assert period("2026-03-25t10:00z", None)[0] == datetime(2026, 3, 25, 10, tzinfo=UTC)
    for since, until, cause in [
        ("3/4/2026", None, "may be 2026-03-04 or 2026-04-03"),
        ("soon", None, "takes a date"),
        ("2026-02-30", None, "takes a date"),
        ("today", "yesterday", "ends"),
    ]:
        with pytest.raises(InputError, match=cause):
            period(since, until)


def savings_of(folder, team, runs=3):
    for _ in range(runs):
        team.invoke({"question": "What is clause 7 of the lease about?"})
    return {saving.kind: saving for saving in Spend(folder).savings}


def test_a_document_that_is_read_whole_and_the_setting_saves_what_was_said(saved_runs):
    with BillingServer(
        lambda body: "State: 1\nFinal Answer: Ships.", cached=lambda body, read: read * 9 // 10
    ) as server:

        def team(**reading):
            agent = Agent("clerk", documents={"lease": LEASE}, **reading)
            return pipeline([agent], model=server.model(), protocol="numbered")

        (saving,) = savings_of(saved_runs, team()).values()
        whole = server.tokens
        shutil.rmtree(saved_runs)
        assert savings_of(saved_runs, team(reading_budget="auto")) == {}
    assert (saving.kind, saving.finding) == ("documents", "Documents were read whole in 3 calls: lease.")
    assert 'reading_budget="auto"' in saving.setting
    assert saving.tokens == pytest.approx(whole - (server.tokens - whole), rel=0.25)


@pytest.mark.parametrize("direct", [False, True])
def test_a_tool_that_is_never_used(saved_runs, direct):
    from langchain_core.tools import tool

    with BillingServer() as server:
        agent = Agent("clerk", tools=[tool(look_up, return_direct=direct), refund])
        found = savings_of(saved_runs, pipeline([agent], model=server.model()))
    (saving,) = Spend(saved_runs).savings
    source = next(each for each in Spend(saved_runs).sources if each.name == "refund")
    assert (list(found), saving.setting) == (["unused_tool"], "Remove refund from clerk's tools=.")
    assert (saving.tokens, saving.cost) == (source.tokens, pytest.approx(source.cost))


@pytest.mark.parametrize("hits", [False, True])
def test_a_prefix_that_keeps_missing_the_cache(saved_runs, hits):
    def cached(body, read):
        return read - 100 if hits and len(server.requests) > 1 else 0

    with BillingServer(cached=cached) as server:
        found = savings_of(saved_runs, pipeline([Agent("clerk", LEASE)], model=server.model()), runs=5)
    assert list(found) == ([] if hits else ["cache"])
    assert hits or found["cache"].cost == pytest.approx(4 * len(LEASE) / 4 * (2 - 0.2) / 1e6, rel=0.05)


def test_names_stay_text_in_the_terminal(spend):
    save("run.json", team="\x1b[2Jevil\nFake row", tags=("\x1b]0;x\x07",))
    printed = spend("run.json")[1]
    assert "\x1b" not in printed
    assert "\nFake row" not in printed


def test_the_page_may_not_overwrite_a_run(spend):
    save("runs/one.json")
    assert spend("runs", "-o", "runs/one.json")[0] == 2
    assert Spend("runs", prices=Prices(input=0, output=0)).cost == 0


def test_a_large_source_of_unknown_price_is_not_ranked_below_a_small_one(saved_runs):
    pipeline([Agent("a", documents={"lease": LEASE})], model=ScriptedModel(ANSWER)).invoke({"question": "q"})
    pipeline([Agent("b")], model=ScriptedModel(ANSWER, model_name=LARGE)).invoke({"question": "q"})
    assert Spend(saved_runs).sources[0].name == "lease"
