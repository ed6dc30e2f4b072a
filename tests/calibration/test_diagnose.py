"""Diagnosis, on simulated models with planted faults and on the paper's published rates."""

import json
import re
from pathlib import Path

import pytest
from folders import FIXTURES
from planted_steps import choose, gold, receiver, sender, simulated, ticket, write_steps
from stub_server import Raw, StubServer

from pactgraph import InputError, ScriptedModel, diagnose, write_report
from pactgraph.calibration.diagnosis.diagnosis import Diagnosis
from pactgraph.calibration.diagnosis.estimates import closure_share
from pactgraph.calibration.diagnosis.probes import fitted_threshold
from pactgraph.calibration.nextstep import load_steps
from pactgraph.calibration.nextstep.prompts import recoded
from pactgraph.cli import main
from pactgraph.protocols.labels import find_json

SEEDS = range(3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def diagnosed(writer, reader, *, instances=30, each=2, kinds=("plain",), **settings):
    data = write_steps(Path("steps.jsonl"), instances, each, kinds)
    return diagnose("steps", data=data, sender=writer, receiver=reader, progress=False, **settings)


def fixed(name, right):
    """`right(number, prompt)` says whether the artifact and the action are right on that ticket."""

    def reply(text, dice):
        artifact, action = right(ticket(text)[0], text)
        return choose(text, dice, artifact=artifact, action=action)

    return simulated(name, reply)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("stage", ["externalization", "absorption", "closure"])
def test_a_planted_fault_is_found_at_its_stage(stage, seed):
    """The faulty stage works half of the time, and the others 95% of it."""
    writes, reads, acts = (0.5 if stage == each else 0.95 for each in ("externalization", "absorption", "closure"))
    found = diagnosed(sender(seed=seed, artifact=writes), receiver(seed=seed, reads=reads, acts=acts)).figures
    assert found.main_stage == stage
    assert sum(each.errors for each in found.stages.values()) == round(found.n * (1 - found.accuracy["message"]))
    example = found.stages[stage].examples[0]
    assert (example.artifact in example.message) == (stage != "externalization")
    assert (example.artifact in example.reply) == (stage == "closure")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("alone", "writes", "verdict"), [(0.3, 0.9, "higher"), (0.9, 0.4, "lower"), (0.6, 0.6, "within noise")]
)
def test_help_harm_and_indifference_are_told_apart(alone, writes, verdict, seed):
    found = diagnosed(sender(seed=seed, artifact=writes), receiver(seed=seed, alone=alone)).figures
    assert found.effect.net.verdict == verdict
    assert found.effect.net.mean == pytest.approx(found.accuracy["message"] - found.accuracy["none"])
    assert found.effect.net.mean == pytest.approx(found.effect.gain - found.effect.tax)


def test_help_on_one_kind_of_task_shows_under_that_kind():
    reader = fixed("r", lambda n, text: (n % 2 or "teammate" in text, True))
    hard, easy = sorted(diagnosed(sender(), reader, kinds=("hard", "easy")).figures.kinds, key=lambda k: -k.gain)
    assert (hard.kind, hard.net.verdict, easy.kind, easy.net.verdict) == ("hard", "higher", "easy", "within noise")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "none", "full", "message", "net"),
    [(480, 0.633, 0.294, 0.775, "+0.142"), (72, 0.889, 0.903, 0.653, "-0.236")],
    ids=["ContextBench", "ToolSandbox"],
)
def test_the_papers_net_effects_follow_from_its_rates(steps, none, full, message, net):
    def right(n, text):
        return n < round(steps * (message if "teammate" in text else full if "Notes:" in text else none)), True

    found = diagnosed(sender(), fixed("r", right), instances=steps, each=1)
    assert [round(share, 3) for share in found.figures.accuracy.values()] == [none, full, message]
    assert f"Against no message: {net} (" in str(found)


@pytest.mark.slow
@pytest.mark.parametrize(("artifact", "action", "share"), [(0.741, 0.545, "57%"), (0.613, 0.053, "60%")])
def test_the_papers_closure_shares_follow_from_its_rates(artifact, action, share):
    assert f"{closure_share(artifact, action):.0%}" == share
    hits = round(150 * artifact)
    reader = fixed("r", lambda n, text: (n < hits, n < round(hits * action)))
    found = diagnosed(sender(), reader, instances=150, each=1).figures
    assert found.stages["closure"].share == pytest.approx(found.conditions["message"].closure_share)
    assert found.stages["closure"].share == pytest.approx(closure_share(artifact, action), abs=0.01)


def test_intervals_count_instances_and_not_their_steps():
    reader = fixed("r", lambda n, text: ("teammate" in text and n % 2, True))
    one, many = (diagnosed(sender(), reader, instances=12, each=each).figures for each in (1, 6))
    assert (many.n, many.instances, many.effect.net.ci) == (72, 12, one.effect.net.ci)
    assert many.conditions["none"].ci[1] == pytest.approx(1 - 0.025 ** (1 / 12))
    few = diagnosed(sender(), reader, instances=4, each=10).figures
    assert (few.effect.net.verdict, few.main_stage) == ("too few items to tell", None)


def test_probes_run_only_when_asked_for_and_reuse_the_messages():
    writer, reader, deaf = sender(), receiver(), receiver("deaf", reads=0)
    found = diagnosed(writer, reader, instances=10).figures
    assert (len(writer.requests), len(reader.requests)) == (20, 60)
    assert (found.recoding, found.replay, found.upgrade, found.sweep) == (None, (), None, ())
    found = diagnosed(writer, reader, instances=10, replay=[deaf, receiver("clumsy", acts=0)], recode=True).figures
    assert (len(writer.requests), len(reader.requests), len(deaf.requests)) == (20, 80, 40)
    assert [(row.receiver, row.accuracy, row.errors["absorption"], row.closure_share) for row in found.replay] == [
        ("receiver", 1, 0, None),
        ("deaf", 0, 20, 0),
        ("clumsy", 0, 0, 1),
    ]


def test_recoding_hurts_only_a_receiver_that_depends_on_the_form():
    def decoding(text, dice):
        if not (told := find_json(text)):
            return choose(text, dice, artifact=0)
        action = re.search(told[0]["op"] + r" means (\w+)", text)[1]
        return f"Action: {action}\nResult: {told[0]['item']}"

    assert diagnosed(sender(), receiver(), recode=True).figures.recoding.change.verdict == "lower"
    assert diagnosed(sender(), simulated("decoding", decoding), recode=True).figures.recoding.accuracy == 1


@pytest.mark.parametrize(
    "message",
    [
        "So I think.\nAction: edit it\nResult: part0.py\nState: Two\nlines",
        '{"action_type": "edit", "result": "part0.py", "why": "Two lines", "so": "So I think"}',
        "So I think: edit part0.py. Two lines.",
    ],
)
def test_recoding_loses_nothing(message):
    other = recoded(message, load_steps("steps", write_steps(Path("s.jsonl"), 1, 1))[0])
    assert all(word in other for word in ("So I think", "edit", "part0.py", "Two", "lines"))
    assert not re.search(r'(?i)(action|result|state)"?:', other)


def test_a_sweep_shows_the_budget_at_which_the_decision_is_lost():
    found = diagnosed(sender(), receiver(alone=0), instances=10, budgets=[16, 3, 4]).figures
    rows = [(row.budget, row.accuracy, row.message_tokens, row.cut) for row in found.sweep]
    assert rows == [(3, 0, 3, 20), (4, 1, 4, 20), (16, 1, 8, 0), (128, 1, 8, 0)]
    short = diagnosed(sender(), receiver(alone=0), instances=10, message_budget=3).figures
    assert short.stages["externalization"].causes == {"the message was cut before it named a candidate": 20}


@pytest.mark.slow
def test_a_planted_upgrade_threshold_is_found():
    """The weak sender says nothing of use. The strong one is right on 60% of steps, and every receiver follows it."""

    def following(alone):
        return fixed(f"r{alone}", lambda n, text: (n < (24 if "State: Sure" in text else 40 * alone), True))

    strong = simulated("strong", lambda text, dice: f"{choose(text, dice)}\nState: Sure")
    readers = [following(alone) for alone in (0.2, 0.5, 0.7, 0.9)]
    settings = {"instances": 40, "each": 1, "stronger_sender": strong}
    found = diagnosed(sender(), readers[0], replay=readers[1:], **settings).figures.upgrade
    assert (found.change.verdict, found.expected_to_help, found.threshold) == ("higher", True, pytest.approx(0.6))
    assert [round(anchor.change.mean, 3) for anchor in found.anchors] == [0.4, 0.1, -0.1, -0.3]
    assert [diagnosed(sender(), each, **settings).figures.upgrade.expected_to_help for each in readers[2:]] == [
        None,
        False,
    ]


@pytest.mark.parametrize("gains", [(1, 1, 1, 1), (-1, -1, -1, -1), (-1, -1, 1, 1), (0, 0, 0, 0), (1, -1)])
def test_no_threshold_is_claimed_where_there_is_none(gains):
    assert fitted_threshold([(n / 4, gain) for n, gain in enumerate(gains)]) is None


def test_empty_messages_are_counted_and_set_apart():
    writer = simulated("s", lambda text, dice: choose(text, dice) if ticket(text)[0] % 2 else " ")
    found = diagnosed(writer, receiver(alone=0))
    messages = found.figures.messages
    assert (messages.empty, found.figures.effect.net.mean, messages.when_not_empty.net.mean) == (30, 0.5, 1)
    assert found.figures.stages["externalization"].causes == {"the message was empty": 30}
    assert "Warning: The sender wrote nothing on 30 steps" in str(found)


def test_a_receiver_at_chance_is_called_so():
    said = "more often than by chance"
    assert said in " ".join(str(diagnosed(sender(), ScriptedModel("Action: edit\nResult: part0.py"))).split())
    assert said not in " ".join(str(diagnosed(sender(), receiver())).split())


def answer(body):
    return "Action: {}\nResult: {}".format(*gold(*ticket(body["messages"][1]["content"])))


def test_the_command_with_a_server_for_each_role_then_its_page(capsys):
    write_steps(Path("s.jsonl"), 6)
    hostile = "<script>x</script>\x1b[2J"
    with (
        StubServer(lambda body: f"{answer(body)}\nState: {hostile}") as one,
        StubServer(lambda body: f"Action: edit\nResult: part0.py\n{hostile}") as two,
        StubServer(answer) as three,
    ):
        command = ["diagnose", "steps", "--data", "s.jsonl", "--limit", "10", "--out", "d", "--temperature", "0"]
        command += ["--sender", f"openai:m@{one.url}", "--receiver", f"openai:m@{two.url}"]
        command += ["--stronger", f"openai:m@{three.url}"]
        assert main([*command, "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert main(command) == 0
    assert [len(server.requests) for server in (one, two, three)] == [10, 30, 10]
    assert {body["temperature"] for server in (one, two, three) for body in server.requests} == {0}
    assert (printed["n"], list(printed["accuracy"])) == (10, ["none", "full", "message"])
    assert printed["replay"][1]["accuracy"] == 1 > printed["accuracy"]["message"]
    assert "\\x1b[2J" in (shown := capsys.readouterr().out) and "\x1b" not in shown
    assert main(["report", "d", "-o", "d.html", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == printed
    page = Path("d.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "Not read (absorption)" in page
    assert write_report(Diagnosis.load("d"), "e.html").read_text(encoding="utf-8") == page
    assert "<script" not in Diagnosis.load("d")._repr_html_()
    with pytest.raises(InputError, match="overwrite"):
        write_report("d", "d/steps.json")


def test_the_command_when_every_step_fails(capsys):
    write_steps(Path("s.jsonl"), 2)
    with StubServer(lambda body: Raw(400, {"error": {"message": "Bad day"}})) as server:
        assert main(["diagnose", "steps", "--data", "s.jsonl", "--model", f"openai:m@{server.url}", "--json"]) == 1
    out, err = capsys.readouterr()
    assert (json.loads(out)["n"], json.loads(out)["accuracy"]["none"]) == (0, None)
    assert "4 steps failed" in err and "Bad day" in err


def test_the_stored_sample_has_a_page():
    assert main(["report", str(FIXTURES / "steps-v1"), "-o", "page.html"]) == 0
    assert "steps: 2 steps of 2 instances" in Path("page.html").read_text(encoding="utf-8")


def test_a_tie_on_every_step_is_not_certainty():
    net = diagnosed(sender(), receiver(alone=1), instances=20).figures.effect.net
    assert (net.mean, net.verdict) == (0, "within noise") and net.ci == pytest.approx((-0.168, 0.168), abs=0.001)
