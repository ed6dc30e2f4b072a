"""`--paper`: each study's settings reach the server, its figures are the paper's, and departures are listed."""

import json
from pathlib import Path

import pytest
from folders import FIXTURES
from langchain_openai import ChatOpenAI
from stub_server import StubServer
from test_eval import DOCUMENTS, dataset, folder  # noqa: F401

from pactgraph import Agent, InputError, Run, ScriptedModel, evaluate, load_model, pipeline, write_report
from pactgraph.cli import main
from pactgraph.evaluation.paper.study import BENCHMARKS, TEAMS, Study
from pactgraph.evaluation.published import _figures
from pactgraph.evaluation.results import Results

STORED = FIXTURES / "results-v1-paper"
FIELDS = "Action Required: The yard.\nEnvironment State: Nowhere written.\nAction Result: A fact."
HOTPOT = {
    "question": "Was the Tern built in Bergen?",
    "answer": "yes",
    "context": [["Tern", ["Greywater built it."]], ["Greywater", ["It is in Bergen."]], ["X", ["X."]], ["Y", ["Y."]]],
    "supporting_facts": [["Tern", 0], ["Greywater", 0]],
}
GPQA = {"Question": "Which?", "Correct Answer": "ice", **{f"Incorrect Answer {n}": f"gas {n}" for n in (1, 2, 3)}}
CHOICES = {"label": ["A", "B"], "text": ["ice", "gas"]}
ROWS = {
    **dict.fromkeys(["hotpotqa", "2wiki"], HOTPOT),
    **dict.fromkeys(["aime24", "aime25"], {"problem": "What is 5 * 5?", "answer": 25}),  # noqa: RUF024
    "gpqa": GPQA,
    "openbookqa": {"question_stem": "Which?", "choices": CHOICES, "answerKey": "A"},
    "qa": {"question": "Where?", "answer": "Bergen"},
}


@pytest.fixture
def server():
    # With /tokenize, a vllm: model constrains every reply that has a form.
    routes = {"/tokenize": lambda body: {"count": 30, "token_strs": ["<"], "max_model_len": 99999}}
    with StubServer(lambda body: f"{FIELDS}\nFinal Answer: yes it was", routes) as server:
        yield server


@pytest.fixture
def command(server, capsys):
    def run(name, *args):
        Path("data.json").write_text(json.dumps([ROWS[name]]))
        model = ["--model", f"vllm:stub@{server.url}"]
        assert main(["eval", name, "--data", "data.json", *model, "--json", *args]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def sent(server, *names):
    return {tuple(body.get(name) for name in names) for body in server.requests}


def calls(printed):
    return {team["team"]: team["calls_per_item"] for team in printed["teams"]}


def figures(printed, model="Qwen3-8B"):
    found = printed["paper"]["figures"]
    return {each["team"]: (each["score"], each["tokens_per_item"]) for each in found if each["model"] == model}


def departures(printed):
    return "\n".join(printed["paper"]["departures"])


def test_the_main_comparison(server, command):
    printed = command("hotpotqa", "--paper")
    assert calls(printed) == {"textmas": 4, "coa": 4, "debate": 16, "pact": 4}
    assert sent(server, "max_tokens", "temperature", "top_p", "seed") == {(4096, 0.6, 0.95, 42)}
    assert sent(server, "structured_outputs", "response_format") == {(None, None)}
    assert not any(words in json.dumps(server.requests) for words in ("few words", "as short as"))
    assert {team["score"] for team in printed["teams"]} == {0.5}
    assert figures(printed) == {
        "textmas": (0.595, 9384),
        "coa": (0.686, 7281),
        "debate": (0.696, 13520),
        "pact": (0.699, 6704),
    }
    assert figures(printed, "Qwen3-32B")["pact"] == (0.615, 4821)
    assert "The model is stub" in departures(printed) and "1 item. The paper has 7,405" in departures(printed)
    assert "The paper's is" not in departures(printed)


def test_without_the_flag_none_of_it_applies(server, command):
    printed = command("hotpotqa")
    assert (printed["paper"], calls(printed), printed["teams"][0]["score"]) == (None, {"pact": 2}, 0)
    assert all("structured_outputs" in body and "few words" in json.dumps(body) for body in server.requests)


def test_the_five_strategies_stop_early_within_eight_turns(server, command):
    printed = command("2wiki", "--paper", "strategies")
    assert calls(printed) == dict.fromkeys(["full", "concise", "conclusion", "summary", "artifact"], 1)
    assert (sent(server, "max_tokens"), figures(printed)["artifact"]) == ({(8192,)}, (0.741, 9711))
    assert sum("chat_template_kwargs" in body for body in server.requests) == 1
    server.reply = lambda body: FIELDS
    printed = command("hotpotqa", "--paper", "strategies", "--team", "summary", "--team", "pact")
    assert (calls(printed), figures(printed)) == ({"summary": 8, "pact": 8}, {"summary": (0.731, 5022)})


@pytest.mark.parametrize(
    ("team", "labels", "figure"),
    [
        ("pact", ["Action Required", "Environment State", "Action Result"], (0.699, 6704)),
        ("no-action", ["Environment State", "Action Result"], (0.649, 6826)),
        ("pact,protocol=pact:result,action", ["Action Required", "Action Result"], (0.652, 6741)),
        ("result-only", ["Action Result"], (0.643, 7571)),
    ],
)
def test_a_dropped_field_is_neither_asked_for_nor_passed_on(server, command, team, labels, figure):
    assert figures(command("hotpotqa", "--paper", "fields", "--team", team)) == {team: figure}
    system, user = (message["content"] for message in server.requests[1]["messages"])
    every = [line.partition(":")[0] for line in FIELDS.splitlines()]
    assert [label for label in every if label in system] == [label for label in every if label in user] == labels


@pytest.mark.parametrize(
    ("name", "said", "cap", "seeds"),
    [("aime24", "025", 32768, 8), ("aime25", "25", 32768, 8), ("gpqa", "ice", 8192, 8), ("openbookqa", "A", 2048, 1)],
)
def test_the_pipelines_caps_and_seeds(server, command, name, said, cap, seeds):
    server.reply = lambda body: rf"So \boxed{{{said}}}." if "boxed" in body["messages"][0]["content"] else FIELDS
    (team,) = command(name, "--paper", "--team", "pact")["teams"]
    assert (team["score"], team["calls_per_item"], team["malformed"]) == (1, 4, 0)
    assert sent(server, "max_tokens", "seed") == {(cap, 42 + n) for n in range(seeds)}
    assert "and nothing else" not in json.dumps(server.requests)


def test_nothing_is_repaired_and_state_is_not_checked():
    model = ScriptedModel(["Just words.", FIELDS, FIELDS, f"{FIELDS}\nFinal Answer: Bergen"])
    results = evaluate(dataset(1, documents=DOCUMENTS), "pact", model=model, paper=True)
    messages = Run.load(results.path(results.rows[0])).channel.messages
    assert (len(model.requests), results.teams[0].malformed, results.teams[0].score) == (4, 1, 1)
    assert ({message.grounded for message in messages}, messages[1].state) == ({None}, "Nowhere written.")
    assert "[a]\nJust words." in model.requests[1][-1].text and "not found" not in model.requests[2][-1].text


def test_explicit_options_win_and_are_listed(server, command):
    options = ["--temperature", "0", "--max-tokens", "4096", "--seeds", "2", "--extra-body", '{"seed": 7}']
    printed = command("aime24", "--paper", "--team", "pact,turns=2", "--team", "coa,turns=4", *options)
    assert sent(server, "max_tokens", "temperature", "top_p", "seed") == {(4096, 0, 0.95, 7), (4096, 0, 0.95, 8)}
    assert (calls(printed), list(figures(printed))) == ({"pact,turns=2": 2, "coa,turns=4": 4}, ["coa,turns=4"])
    for words in ("temperature is 0", "max_tokens is 4096", "first_seed is 7", "2 seeds", "pact,turns=2 is not"):
        assert words in departures(printed)


def test_the_users_own_questions_and_teams(server, command):
    printed = command("qa", "--paper", "--team", "pact", "--team", "solo")
    assert (figures(printed), "did not run this study on qa" in departures(printed)) == ({}, True)
    server.requests.clear()
    Path("data.json").write_text(json.dumps([HOTPOT]))
    mine = pipeline([Agent("x", "Mine.")], model=f"openai:own@{server.url}")
    results = evaluate("hotpotqa", {"pact": mine}, data="data.json", paper=True)
    assert (results.paper.figures, sent(server, "model", "temperature", "seed")) == ((), {("own", 0.6, 42)})
    assert "pact is your own team" in str(results)


def test_other_kinds_of_model_take_the_sampling():
    study = Study.of(True, "openbookqa")
    local, hosted = study.tuned(load_model("local:any")), study.tuned(ChatOpenAI(api_key="x", top_p=0.5))
    assert (local.max_tokens, local.temperature, local.top_p, local.seed) == (2048, 0.6, 0.95, 42)
    assert (hosted.max_tokens, hosted.temperature, hosted.top_p, hosted.seed) == (2048, 0.6, 0.5, 42)


def test_a_study_is_never_mixed_with_other_results():
    for other in (False, "fields"):
        evaluate(dataset(1), "solo", model=ScriptedModel("Bergen"), out="out", paper=True)
        with pytest.raises(InputError, match="paper was 'main'"):
            evaluate(dataset(1), "solo", model=ScriptedModel("Bergen"), out="out", paper=other)


def test_the_flag_before_the_data_set_and_bad_usage(server, capsys):
    rest = ["--data", "q.csv", "--limit", "1", "--team", "solo", "--model", f"openai:stub@{server.url}"]
    assert [main(["eval", *args, *rest]) for args in (["--paper", "qa"], ["qa", "--paper", "all"], [])] == [0, 2, 2]
    out, err = capsys.readouterr()
    assert "did not run this study on qa" in out and "Beside the paper" not in out
    assert "no study 'all'" in err and "Name a data set" in err


def test_every_team_of_every_study_has_its_figures():
    studied = {"main": BENCHMARKS, "strategies": BENCHMARKS, "fields": ["hotpotqa"]}
    assert set(_figures()) == {(s, name, team) for s in TEAMS for name in studied[s] for team in TEAMS[s]}


def test_a_stored_study_shows_the_paper_in_text_and_on_the_page(tmp_path):
    results = Results.load(STORED)
    page = write_report(STORED, tmp_path / "page.html").read_text()
    for shown in (str(results), page, results._repr_html_()):
        assert "0.643 / 7,571" in shown and "how it drops a field" in shown
