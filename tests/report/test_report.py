import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from IPython.core.formatters import DisplayFormatter
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from pydantic import BaseModel
from report_page import Page
from sample_runs import HOSTILE, SPELLED, THOUGHT, charge, crowd, edited, hostile, question, run_of, talk, two_models
from scripts import agents, pact, text_of

from pactgraph import (
    InputError,
    PactGraph,
    PactMessage,
    Run,
    ScriptedModel,
    debate,
    dialogue,
    pipeline,
)
from pactgraph.base.amounts import compact, money
from pactgraph.channel import Channel, Turn
from pactgraph.cli import main
from pactgraph.protocols import history
from pactgraph.report import Prices, write_report
from pactgraph.report.received import receipts


@pytest.fixture
def report(tmp_path):
    return lambda runs, **options: Page(write_report(runs, tmp_path / "r.html", **options).read_text(encoding="utf-8"))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    two_models().save("run.json")
    return lambda *args: (main(["report", *args]), *capsys.readouterr())


def test_the_page_has_the_ledgers_figures(report):
    out = talk()
    ledger, text = out["channel"].ledger, report(out).text
    assert len(ledger.edges) == 4
    for e in ledger.edges:
        start = f"{e.sender} → {e.receiver}|pact|{e.messages}|{e.sent_tokens}|{e.read_tokens}|"
        assert re.search(rf"{re.escape(start)}[\d.]+%\|{e.whole_tokens}\|", text)
    for a in ledger.agents:
        assert f"{a.name}|{a.calls}|{a.private_tokens}|{a.read_tokens}|{a.cached_tokens}|{a.output_tokens}|" in text
    top = max(ledger.edges, key=lambda edge: edge.read_tokens)
    assert f"Which edge costs the most?a → b{top.read_tokens} tokens read" in text
    assert f"Without compression: +{sum(e.whole_tokens - e.read_tokens for e in ledger.edges)} tokens" in text
    assert "holds the generations fixed" in text
    assert "by the model's tokenizer" in text


def test_json_has_the_ledgers_figures(command):
    run = Run.of(talk(), team="pact")
    run.save("pact.json")
    status, out, err = command("pact.json", "--json")
    (figures,), saved = json.loads(out)["runs"], run.to_json()
    assert (status, err, figures["usage"], figures["cost"]) == (0, "", saved["usage"], None)
    edges = [{key: edge[key] for key in saved["edges"][0]} for edge in figures["edges"]]
    assert edges == sorted(saved["edges"], key=lambda edge: (-edge["read_tokens"], -edge["sent_tokens"]))
    assert figures["costliest_edge"] == figures["edges"][0]
    assert figures["read_tokens"] + figures["private_tokens"] == saved["usage"]["input_tokens"]


@pytest.mark.parametrize("rule", ["all", "inbox", "last", "round"])
@pytest.mark.parametrize("template", [dialogue, debate])
def test_what_a_turn_received_is_what_its_prompt_held(template, rule):
    said = iter(range(1000))
    model = ScriptedModel(lambda request: pact(f"<{next(said)}>"))
    team = template(agents("a", "b", "c"), model=model, history=rule, turns=9, checkpointer=InMemorySaver())
    for asked in ("First?", "Second?"):
        turns = team.invoke({"question": asked}, {"configurable": {"thread_id": "1"}})["channel"].turns
    received = list(receipts(turns))

    def everything(n):
        return [*(everything(received[n].since) if received[n].carried else []), *received[n].messages]

    for name, requests in model.requests_by.items():
        own = [n for n, turn in enumerate(turns) if turn.sender == name]
        for n, request in zip(own, requests, strict=True):
            listed = [turns[t].messages[k] for t, k in everything(n)]
            # A follow-up question quotes the answer before it.
            quoted = turns[received[n].question].messages[0].state
            shown = text_of(request).replace(quoted, "")
            assert sorted(m.text for m in listed) == sorted(re.findall(r"<\d+>", shown))
            selected = history.select([t for t in turns if t.number < turns[n].number], name, rule)
            assert listed == [m for _, m in selected if m.sender != "user"]
            assert received[n].questions == text_of(request).count("Question: ")
            assert received[n].carried + len(received[n].messages) == len(listed)


def test_a_reader_is_linked_to_its_own_message_of_a_turn(report):
    graph = PactGraph(model=ScriptedModel(THOUGHT + pact()), history="inbox")
    for agent in agents("a", "b", "c"):
        graph.add_node(agent)
    graph.add_edge(START, "a")
    graph.add_edge("a", "b")
    graph.add_edge("a", "c", protocol="full")
    out = graph.compile().invoke({"question": "Why?"})
    assert [m.to for m in out["channel"].turns[1].messages] == [("b",), ("c",)]
    turns = report(out).markup.split("<article")
    assert ('href="#r1-t1"' in turns[3], 'href="#r1-t1-1"' in turns[4]) == (True, True)


@pytest.mark.parametrize("rule", ["all", "inbox", "last", "round"])
@pytest.mark.slow
def test_the_page_grows_in_line_with_the_turns(report, rule):
    small, large = (len(report(crowd(list("abcd"), turns, rule)).markup) for turns in (250, 1000))
    assert large < 4.1 * small


@pytest.mark.slow
def test_a_wide_fan_out_stays_linear(report):
    def fan(width):
        message = PactMessage(to=("map", "fold"), result="x")
        turns = [
            Turn(number=number, sender=sender, branch=branch, history="all", messages=(message,))
            for number, sender in enumerate(["map", "fold"], 1)
            for branch in range(1, width + 1)
        ]
        return report(run_of([question(), *turns]))

    assert "the 400 messages from 1. map #1 to 1. map #400" in fan(400).text
    assert len(fan(400).markup) < 4.1 * len(fan(100).markup)


def test_faulty_messages_are_marked(report):
    marks = [{"grounded": False}, {"grounded": True, "source": "voyage"}, {"malformed": True, "cut_off": True}, {}]
    turns = [Turn(number=n, sender="a", messages=(PactMessage(state="s", **m),)) for n, m in enumerate(marks, 1)]
    page = report(run_of(turns))
    found = [re.findall(r'class="mark" title="[^"]*">([^<]*)', turn) for turn in page.markup.split("<article")[1:]]
    assert found == [["ungrounded"], [], ["malformed", "cut off"], []]
    assert "1 ungrounded 1 malformed 1 cut off" in page.text
    assert "found in voyage" in page.text


def test_the_plan_the_diff_and_the_conflict(report):
    text = report(edited()).text
    assert "done1Raise the retries" in text
    assert "app.py edited, +1 −1@@ -1,2 +1,2 @@\n import os\n-retries = 0\n+retries = 3\n" in text
    assert "(ann, bob): two agents changed the same lines at once. Not applied:-retries = 0\n+retries = 5" in text
    assert '{"retries": "retries = 3"}' in text
    assert "No model was called." in text


def test_nested_teams_functions_and_typed_results(report):
    class Verdict(BaseModel):
        fine: bool

    def check(state):
        return PactMessage(result=Verdict(fine=True))

    model = ScriptedModel(pact(answer="yes"))
    squad = pipeline(agents("x", "y"), model=model, name="squad")
    text = report(pipeline([*agents("lead"), squad, check, *agents("end")], model=model).invoke({"question": "?"})).text
    for expected in ("lead → squad/x|", "squad/x → squad/y|", "squad → end|", "squad → check|", '{"fine": true}'):
        assert expected in text
    assert re.search(r"squad/y: \d+ tokens: .*\d+ from squad/x", text)


def test_a_run_measured_from_a_plain_app(report):
    turns = [
        Turn(number=1, sender="draft", messages=(PactMessage(id="draft", sender="draft", result="Some prose."),)),
        Turn(
            number=2, sender="edit", charges=(charge("edit", {"draft": 30, "(unattributed)": 70}, estimated_calls=1),)
        ),
    ]
    text = report(run_of(turns)).text
    assert "(unattributed) → edit|free text|" in text
    assert "New to it: 1. draft.200 tokens (estimated): 70 from (unattributed), 30 from draft, 100 private." in text
    assert "No message was recorded" in text
    assert "no usage for 1 of 1 call, so those tokens are estimates. Input was split" in text


@pytest.mark.parametrize(
    "turns", [[], [question()], [Turn(number=0, sender="user"), Turn(number=1, sender="", history="last")]]
)
def test_a_run_with_nothing_in_it(report, turns):
    run = run_of(turns, stop="error", error="The server is down.")
    for runs in (run, [run, run]):
        text = report(runs, prices=Prices(input=1, output=1)).text
        assert ("Failed" in text, "Error: The server is down." in text, "no edges" in text) == (True, True, True)
    assert "The server is down." in Page(run._repr_html_()).text


def test_a_very_large_team_draws_its_busiest_agents(report):
    text = report(crowd([f"n{n}" for n in range(40)], 40)).text
    assert "the 32 busiest of 40 agents" in text
    assert "n38 → n39|" in text


def test_runs_side_by_side(report, command):
    outs = [talk("full"), talk("pact")]
    full, short = (out["channel"].ledger.usage.total_tokens for out in outs)
    text = report(outs).text
    assert "Run|full|pact|" in text
    assert f"{full - short} fewer (−{100 * (full - short) / full:.0f}%)" in text
    assert "different questions" not in text
    assert "different questions" in report([outs[0], two_models()]).text
    assert "Stopped early" in report([outs[0], talk(budget=200)]).text
    for name, out in zip("xy", outs, strict=True):
        Run.of(out).save(f"{name}.json")
    first, second = json.loads(command("x.json", "y.json", "--json")[1])["runs"]
    assert (first["difference"], second["difference"]["total_tokens"]) == (None, short - full)


def test_labels_tell_runs_apart(command):
    for name, protocol in {"one": "full", "two": "pact", "three": "pact"}.items():
        Run.of(talk(protocol), team="t").save(f"{name}.json")
    out = command("one.json", "two.json", "three.json", "run.json", "run.json", "--json")[1]
    labels = [run["label"] for run in json.loads(out)["runs"]]
    assert labels == ["t · full", "t · pact · two", "t · pact · three", "run · 4", "run · 5"]


def test_each_kind_of_token_has_its_own_price(command):
    prices = "--prices", "big:input=10,output=50,cached=1,cache_write=20", "--prices", "org/small:7b:input=1,output=2"
    (run,) = json.loads(command("run.json", "--json", *prices)[1])["runs"]
    big = {
        "input": 0.003,
        "cached": 0.0005,
        "cache_write": 0.004,
        "output": 0.005,
        "unpriced_tokens": 0,
        "total": 0.0125,
    }
    assert run["models"]["big"]["cost"] == run["agents"][0]["cost"] == pytest.approx(big)
    assert run["cost"]["total"] == pytest.approx(0.0125 + 0.0011)
    edges = {edge["sender"]: (edge["cost"]["total"], edge["whole_cost"]["total"]) for edge in run["edges"]}
    assert edges == {"a": pytest.approx((0.0009, 0.0027)), "b": pytest.approx((0.6 * 0.0075, 1.8 * 0.0075))}
    assert command("run.json", "-o", "r.html", *prices) == (
        0,
        "run: 2,150 tokens, $0.0136. Costliest edge: b → a, 600 tokens read.\n",
        "Wrote r.html\n",
    )
    text = Page(Path("r.html").read_text(encoding="utf-8")).text
    assert "b → a600 tokens read ($0.00450)" in text
    assert "a|$0.00300|$0.000500|$0.00400|$0.00500|$0.0125|" in text


@pytest.mark.parametrize(("cached", "total"), [("", 0.0215), (",cached=0", 0.0165)])
def test_cached_input_falls_back_to_the_input_price(command, cached, total):
    (run,) = json.loads(command("run.json", "--json", "--prices", f"input=10,output=10{cached}")[1])["runs"]
    assert run["cost"]["total"] == pytest.approx(total)


def test_a_model_with_no_price_is_not_free(command, report):
    status, out, err = command("run.json", "--json", "--prices", "big:input=10,output=10")
    (run,) = json.loads(out)["runs"]
    assert (status, run["unpriced_models"], "No price for 'org/small:7b'" in err) == (0, ["org/small:7b"], True)
    assert (run["cost"]["total"], run["cost"]["unpriced_tokens"], run["edges"][0]["cost"]["total"]) == (
        None,
        1050,
        None,
    )
    text = report(two_models(), prices={"big": Prices(input=10, output=10)}, currency="EUR").text
    assert "0.0110 EUR + unknown" in text
    assert "b|unknown|unknown|unknown|unknown|unknown|" in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_prices_from_a_file(command, encoding):
    prices = json.dumps({"big": {"input": 10, "output": 10}, "*": {"input": 0, "output": 0}})
    Path("prices.json").write_text(prices, encoding=encoding)
    for given in ("prices.json", prices):
        assert json.loads(command("run.json", "--json", "--prices", given)[1])["runs"][0]["cost"][
            "total"
        ] == pytest.approx(0.011)


@pytest.mark.parametrize(
    ("prices", "cause"),
    [
        ("input=3", "output price is missing"),
        ("", "input price is missing"),
        ("input=-1,output=2", "at least 0"),
        ("input=nan,output=2", "at least 0"),
        ("input=1,output=inf", "at least 0"),
        ("input=$3,output=2", "'$3' is not a number"),
        ("input=0,3,output=2", "decimal point"),
        ("3,15", "NAME=NUMBER"),
        ("input=1,output=2,input=3", "twice"),
        ("input=1,output=2,cahced=1", "Unknown price 'cahced'"),
        ("missing.json", "Cannot read the price list missing.json"),
        ("{input: 3}", "not valid JSON"),
        ("{}", "per million tokens"),
        ('{"input": "3", "output": 1}', "must be a number"),
        ('{"input": true, "output": 1}', "must be a number"),
        ('{"input": 1, "input": 2, "output": 1}', "twice"),
        ('{"m": {"input": 1}}', "For the model 'm'"),
    ],
)
def test_bad_prices(command, prices, cause):
    status, out, err = command("run.json", "-o", "r.html", "--prices", prices)
    assert (status, out, cause in err, Path("r.html").exists()) == (2, "", True, False), err


def test_bad_arguments_in_python(tmp_path):
    assert Prices(input=Decimal("0.5"), output=1).input == 0.5
    with pytest.raises(InputError, match="output price"):
        Prices(input=1, output=None)
    for runs, cause in [([], "at least one"), (Channel(), "made from a Run"), (None, "not None"), ({}, "no 'channel'")]:
        with pytest.raises(InputError, match=cause):
            write_report(runs, tmp_path / "r.html")


@pytest.mark.parametrize("content", ["", "[1]", "<html>", '{"answer": "x"}'])
def test_a_file_that_is_not_a_run(command, content):
    Path("other.json").write_text(content)
    status, _, err = command("run.json", "other.json", "-o", "r.html")
    assert (status, "other.json is not a saved run" in err, Path("r.html").exists()) == (2, True, False)


def test_the_output_must_be_named_and_writable(command):
    assert "-o FILE.html" in command("run.json")[2]
    assert "does not exist" in command("run.json", "-o", "nowhere/r.html")[2]


def test_inputs_and_other_runs_are_never_overwritten(command):
    Path("link.html").symlink_to("run.json")
    Path("prices.json").write_text('{"input": 1, "output": 1}')
    two_models().save("other.json")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for target in before:
        status, _, err = command("run.json", "--prices", "prices.json", "-o", str(target))
        assert (status, "would overwrite" in err) == (2, True)
    with pytest.raises(InputError, match="would overwrite its input"):
        write_report("run.json", "link.html")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_text_stays_text(report, command):
    run = hostile()
    pages = [report(run), report([run, talk()], prices={"x": Prices(input=1, output=1)}, currency=HOSTILE)]
    for page in (*pages, Page(run._repr_html_()), Page(run.channel.ledger._repr_html_())):
        assert not {"script", "img"} & set(page.tags)
        assert not [key for key, _ in page.attributes if key.startswith("on") or key in ("src", "style")]
        assert not re.search("[\x1b\u202e]", page.markup)
        assert ("title", SPELLED) in page.attributes
    for label in ("Question", "Error", "Action", "State", "Result", "Answer"):
        assert f"{label}: {SPELLED}" in pages[0].text
    run.save("hostile.json")
    for extra in ([], ["--json"]):
        status, out, err = command("hostile.json", "-o", "r.html", "--prices", "x:input=1,output=1", *extra)
        assert (status, re.search("[\x1b\u202e]", out + err), "<script>" in out) == (0, None, True)


def test_a_run_and_a_ledger_display_themselves():
    run = Run.of(talk(), team="pact")
    for value in (run, run.channel.ledger):
        shown, _ = DisplayFormatter().format(value)
        assert shown["text/plain"].endswith(str(run.channel.ledger))
        assert "a → b|pact|" in Page(shown["text/html"]).text
    assert DisplayFormatter().format(run)[0]["text/plain"].startswith("Team: pact\nQuestion: Where?\nAnswer: Bergen\n")
    assert "\x1b" not in DisplayFormatter().format(hostile())[0]["text/plain"]
    Page(run._repr_html_() + run._repr_html_())
    assert "101 more turns" in Page(crowd(["a", "b"], 300)._repr_html_()).text


def test_amounts():
    assert [compact(n) for n in (999, 1000, 99_960, 999_600, 12_345_678)] == ["999", "1.0k", "100k", "1.0M", "12.3M"]
    assert [money(n, "$") for n in (0, 0.00001234, 0.5, 1234.5)] == ["$0", "$0.0000123", "$0.500", "$1,234.50"]


@pytest.mark.parametrize(
    ("args", "absent"),
    [(["--help"], {"pydantic"}), (["run.json", "-o", "r.html"], {"langgraph", "langchain_core", "torch"})],
)
def test_the_command_imports_little(command, args, absent):
    line = [sys.executable, "-X", "importtime", "-m", "pactgraph", "report", *args]
    done = subprocess.run(line, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert (done.returncode, "argparse" in imported, imported & absent) == (0, True, set())


@pytest.mark.slow
def test_a_report_on_runs_does_not_wait_for_langgraph(tmp_path):
    two_models().save(tmp_path / "run.json")
    script = "import sys, pactgraph; pactgraph.write_report(*sys.argv[1:]); assert 'langgraph' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, tmp_path / "run.json", tmp_path / "r.html"], check=True)
