"""Orders and votes in any script, and a supervisor's typed answer."""

import pytest
from pydantic import BaseModel
from scripts import pact, senders

from pactgraph import Agent, ScriptedModel, supervisor
from pactgraph.templates.orders import Orders, read_orders
from pactgraph.templates.vote import normalise

WORKERS = ["研究员", "编辑", "ไก่", "ไก", "باحث", "محرر", "аналитик"]


@pytest.mark.parametrize(
    ("reply", "orders"),
    [
        ("To 研究员：查一下。", Orders({"研究员": "查一下。"})),
        ("1、To研究员、编辑： 查一下", Orders({"研究员": "查一下", "编辑": "查一下"})),
        ("To 研究员和编辑: go", Orders({"研究员": "go", "编辑": "go"})),
        ("To باحث، محرر: ابحث", Orders({"باحث": "ابحث", "محرر": "ابحث"})),
        ("To «ไก่»: หา", Orders({"ไก่": "หา"})),
        ("To Аналитик: проверь", Orders({"аналитик": "проверь"})),
        ("Forward：「编辑」。", Orders(forward="编辑")),
        (
            "To 编辑: fix it\nTo reproduce: run it\nTo do: test",
            Orders({"编辑": "fix it\nTo reproduce: run it\nTo do: test"}),
        ),
        ("Total: 5\nTomé: 3", Orders()),
    ],
)
def test_orders(reply, orders):
    assert read_orders(reply, WORKERS) == orders


@pytest.mark.parametrize(
    "same",
    [
        ("北京", "「北京」。", "北 京", "《北京》"),
        ("दिल्ली", "दिल्ली।"),
        ("القاهرة", "«القاهرة»؟", "\u200fالقاهرة"),
        ("42", "٤٢", "४२।", "４２。"),
        ("½", "1/2", "0.5"),
        ("10²", "10^2"),
        ("3.5", "٣٫٥"),
        ("¡Sí!", "sí"),
        ("İzmir", "izmir"),
        ("5%", "5 %", "５％"),
    ],
)
def test_equal_answers_get_one_vote(same):
    assert len(set(map(normalise, same))) == 1


@pytest.mark.parametrize(
    "pair",
    [("ไก่", "ไก"), ("C#", "C"), ("vitamin A", "vitamin"), ("-5", "5"), ("5%", "5"), ("10²", "102"), ("1½", "5.5")],
)
def test_different_answers_stay_apart(pair):
    assert normalise(pair[0]) != normalise(pair[1])


class Ticket(BaseModel):
    status: str


@pytest.mark.parametrize(
    ("lead", "result", "spoke"),
    [
        (['Final Answer: {"status": "open"}'], Ticket(status="open"), ["lead"]),
        (["Final Answer: It is open.", '{"status": "open"}'], Ticket(status="open"), ["lead"]),
        (["To w: Look.", "Forward: w"], Ticket(status="shut"), ["lead", "w", "lead"]),
        (["Final Answer: It is open."] * 2, "It is open.", ["lead"]),
    ],
)
def test_a_supervisors_answer_has_its_type_or_is_marked(lead, result, spoke):
    model = ScriptedModel({"lead": lead, "w": pact('{"status": "shut"}')})
    out = supervisor([Agent("lead", result_type=Ticket), Agent("w")], model=model).invoke({"question": "?"})
    last = out["channel"].messages[-1]
    assert (last.result, last.malformed, senders(out)) == (result, isinstance(result, str), spoke)
    assert '"status"' in model.requests[0][0].text
