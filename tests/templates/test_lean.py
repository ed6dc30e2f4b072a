import re
from random import Random

import pytest
from careful_reader import QUESTION, TWO_HOPS, among, careful, filler, prompts

from pactgraph import Agent, InputError, ScriptedModel, debate, dialogue, pipeline, preset
from pactgraph.templates.agreement import agree

CHAINS = {
    "two hops": (TWO_HOPS, QUESTION),
    "three hops": (
        {"x": TWO_HOPS["Halcyon Tern"], "y": "Greywater belongs to Ostrand.", "z": "Ostrand is near Bergen."},
        QUESTION,
    ),
    "no shared word": ({"x": "That vessel came from Bergen."}, QUESTION),
    "summary": ({"q1": "Sales rose.", "q2": "Costs fell.", "q3": "Staff left."}, "Write a summary."),
}


def lean_dialogue(hands, model):
    agents = [Agent(f"a{n}", documents=hand, reading_budget=200) for n, hand in enumerate(hands)]
    return dialogue(agents, model=model, protocol="numbered", lean=True)


def senders(out):
    return [message.sender for message in out["channel"].messages]


@pytest.mark.parametrize("agents", [2, 5])
@pytest.mark.parametrize("chain", CHAINS)
def test_evidence_that_is_dealt_at_random_is_found(chain, agents):
    facts, question = CHAINS[chain]
    for seed in range(3):
        random, hands = Random(seed), [[] for _ in range(agents)]
        for document in among(facts, 30, seed):
            random.choice(hands).append(document)
        out = lean_dialogue(hands, careful(facts)).invoke({"question": question})
        assert out["answer"] == "Bergen", seed
        assert {citation.sentence for citation in out["channel"].messages[-1].citations} == set(facts.values())


def test_the_best_match_opens_and_those_who_hold_nothing_useful_stay_silent():
    tern, yard = ([*filler(5, seed=n), fact] for n, fact in enumerate(TWO_HOPS.items()))
    model = careful(TWO_HOPS)
    out = lean_dialogue([filler(5, seed=7), yard, filler(5, seed=8), tern], model).invoke({"question": QUESTION})
    assert (out["answer"], senders(out)) == ("Bergen", ["a3", "a1"])
    assert "Bergen" not in prompts(model)[0] and out["channel"].unread > 0.9


def test_only_quoted_sentences_leave_an_agent():
    hands = [
        [("Halcyon Tern", f"{TWO_HOPS['Halcyon Tern']} The Tern's code is 4417.")],
        [("Greywater", TWO_HOPS["Greywater"])],
    ]
    model = careful(TWO_HOPS)
    out = lean_dialogue(hands, model).invoke({"question": QUESTION})
    assert "4417" in prompts(model)[0] and "4417" not in prompts(model)[1] + out["channel"].model_dump_json()


def test_a_dialogue_ends_when_nothing_is_left_to_read():
    out = lean_dialogue([filler(6), filler(6, seed=1)], careful(TWO_HOPS)).invoke({"question": QUESTION})
    assert (out["answer"], out["stop"], out["channel"].unread) == ("", "not_found", 0)


@pytest.mark.parametrize("template", ["dialogue", "pipeline", "debate"])
def test_the_input_s_documents_are_not_kept_apart(template):
    model = careful(TWO_HOPS)
    out = preset("lean", model=model, template=template).invoke(
        {"question": QUESTION, "documents": among(TWO_HOPS, 20)}
    )
    assert (out["answer"], len(model.requests)) == ("Bergen", 2 if template == "debate" else 1)


@pytest.mark.parametrize("template", ["dialogue", "pipeline", "debate"])
def test_no_shape_answers_by_a_guess(template):
    out = preset("lean", documents=filler(3), model=ScriptedModel("Final Answer: Lisbon"), template=template).invoke(
        {"question": QUESTION}
    )
    assert (out["answer"], out["stop"]) == ("", "not_found")


def test_a_lean_team_under_pact_takes_no_ungrounded_answer():
    model = ScriptedModel("Action: I read.\nState: It is from Lisbon.\nResult: Lisbon.\nFinal Answer: Lisbon")
    out = dialogue([Agent("a", documents="The Tern is a ship.")], model=model, lean=True).invoke({"question": QUESTION})
    assert out["stop"] == "not_found"


def lean_debate(script, **settings):
    model = ScriptedModel(script)
    team = debate([Agent(name) for name in "abcd"], model=model, protocol="conclusion", lean=True, **settings)
    return team.invoke({"question": "What is 17 * 23?"}), model


def test_a_debate_ends_when_two_independent_answers_agree():
    out, model = lean_debate({"a": "Final Answer: 391", "b": "Final Answer: **391.0**"})
    assert (out["answer"], out["stop"], senders(out)) == ("391", "answered", ["a", "b", "tally"])
    assert out["channel"].messages[-1].text == "The answers agree." and "391" not in "".join(prompts(model))


def test_a_debate_grows_when_they_differ():
    right = "Final Answer: 391"
    out, model = lean_debate({"a": "Final Answer: 381", "b": right, "c": right, "d": right})
    assert (out["answer"], len(model.requests)) == ("391", 6)


def test_a_debate_without_agreement_ends_in_a_vote():
    out, model = lean_debate({name: f"Final Answer: {n // 2}" for n, name in enumerate("abcd", 1)}, turns=3)
    assert (out["answer"], out["stop"], len(model.requests)) == ("1", "answered", 10)


@pytest.mark.parametrize(("verdict", "calls"), [("Yes.", 3), ("No", 7)])
def test_a_referee_says_whether_prose_agrees(verdict, calls):
    first, second = "Final Answer: The product comes to 391 exactly.", "Final Answer: Multiplying them gives you 391."
    out, model = lean_debate({"a": first, "b": second, "c": first, "d": first, "referee": verdict})
    assert (out["answer"], len(model.requests)) == ("The product comes to 391 exactly.", calls)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("The lease ends in March 2027.", "In short, the lease ends in March 2027", True),
        ("The tenant may keep small pets.", "The tenant may not keep small pets.", None),
        ("Plan Alpha costs less than plan Beta.", "Plan Beta costs less than plan Alpha.", None),
        ("Sales rose sharply last year overall.", "Sales fell sharply last year overall.", None),
        ("The fee is 5 dollars per seat", "The fee is 5 million dollars per seat", None),
        ("Rent was paid by Ada Smith in March", "Rent was paid to Ada Smith in March", None),
        ("The drug is safe for young children", "The drug is rarely safe for young children", None),
        ("York", "New York", None),
        ("Bergen", "Oslo", False),
        ("28 days [1]", "28 days [2][3]", None),
        ("[1]", "[2]", False),
    ],
)
def test_words_alone_decide_only_what_they_can(first, second, same):
    assert agree(first, second) is same


def test_a_pipeline_whose_first_answer_passes_makes_one_call():
    model = ScriptedModel("Final Answer: 391")
    out = preset("lean", model=model).invoke({"question": "What is 17 * 23?"})
    assert (out["answer"], out["stop"], len(model.requests)) == ("391", "answered", 1)


@pytest.mark.parametrize("history", ["all", "last", "inbox"])
def test_the_critic_is_told_why_the_first_answer_failed(history):
    model = ScriptedModel({"solver": "Final Answer: 381", "critic": "Add again.", "refiner": "Final Answer: 391"})
    agents = [Agent("solver"), Agent("critic"), Agent("refiner")]
    team = pipeline(
        agents,
        model=model,
        protocol="conclusion",
        history=history,
        lean=True,
        check=lambda a: int(a) % 17 == 0 or "17 does not divide it.",
    )
    out = team.invoke({"question": "What is 17 * 23?"})
    assert (out["answer"], out["stop"], senders(out)) == ("391", "answered", ["solver", "check", "critic", "refiner"])
    assert "381" in prompts(model)[1] and "17 does not divide it." in prompts(model)[1]


@pytest.mark.parametrize("first", ["Hard to say.", "I am not sure.\nFinal Answer: 381", "Final Answer: unknown"])
def test_the_usual_check_wants_a_sure_answer(first):
    model = ScriptedModel({"solver": first, "critic": "Add.", "refiner": "Final Answer: 391"})
    assert preset("lean", model=model).invoke({"question": "What is 17 * 23?"})["answer"] == "391"


def test_a_check_needs_a_lean_pipeline():
    with pytest.raises(InputError, match="lean=True"):
        pipeline([Agent("a"), Agent("b")], model=ScriptedModel(""), check=bool)


def test_a_nested_team_that_finds_nothing_says_so():
    inner = preset("lean", documents=filler(2), model=careful(TWO_HOPS))
    assert pipeline([inner]).invoke({"question": QUESTION})["stop"] == "not_found"


def test_a_debate_returns_the_answer_that_most_agreed_on_in_their_own_words():
    ends = "the lease ends in March 2027"
    said = {"a": "Nobody knows when it ends.", "b": ends, "c": f"In short, {ends}.", "d": f"So {ends}, I find."}
    out, _ = lean_debate({"referee": "No"} | {name: f"Final Answer: {text}" for name, text in said.items()})
    assert (out["answer"], out["channel"].messages[-1].text) == (ends, "The answers agree.")


@pytest.mark.parametrize("template", [dialogue, debate, pipeline])
def test_functions_that_say_nothing_are_passed_over(template):
    def log(state):
        return None

    def save(state):
        return None

    def run(members):
        team = template(members, model=ScriptedModel("Final Answer: 391"), lean=True, protocol="conclusion")
        return team.invoke({"question": "What is 17 * 23?"}, {"recursion_limit": 40})["answer"]

    assert (run([log, save, Agent("a")]), run([log])) == ("391", "")


@pytest.mark.parametrize(("held", "answer", "rounds"), [(2, "Bergen", 2), (1, "", 2), (0, "", 1)])
def test_a_debate_goes_on_while_agents_quote_what_the_others_do_not_hold(held, answer, rounds):
    facts = list(TWO_HOPS.items())[:held]
    agents = [Agent(f"a{n}", documents=[*filler(1, seed=n), *facts[n : n + 1]]) for n in range(2)]
    out = debate(agents, model=careful(TWO_HOPS), protocol="numbered", lean=True).invoke({"question": QUESTION})
    assert (out["answer"], senders(out)) == (answer, ["a0", "a1"] * rounds + ["tally"])


@pytest.mark.parametrize("check", [lambda a: int(a) == 391, re.compile(r"\d+").fullmatch])
def test_a_check_may_fail_by_a_value_error_or_by_no_match(check):
    model = ScriptedModel({"a": "Final Answer: 391 apples", "b": "Final Answer: 391"})
    team = pipeline([Agent("a"), Agent("b")], model=model, protocol="conclusion", lean=True, check=check)
    assert team.invoke({"question": "How many?"})["answer"] == "391"


def test_settings_that_cannot_work_are_refused_before_any_call():
    async def check(answer):
        return True

    with pytest.raises(InputError, match="not async"):
        pipeline([Agent("a"), Agent("b")], model=ScriptedModel(""), lean=True, check=check)
    with pytest.raises(InputError, match="reading_budget"):
        preset("lean", model=ScriptedModel(""), reading_budget=0)


@pytest.mark.parametrize(
    "first",
    [
        '"Search: all"',
        "`Search: all`",
        "Search: all rows",
        "Search: all ships built before 1950",
        "State: 1\nSearch: all\nFinal Answer: Few",
        "State: 1\nFinal Answer: I see only two. Search: all",
    ],
)
def test_a_reader_that_asks_for_the_whole_gets_it(first):
    model = ScriptedModel([first, "State: 1\nFinal Answer: Many"])
    out = preset("lean", documents=filler(200), model=model).invoke({"question": "Which are old?"})
    assert (out["answer"], out["channel"].unread) == ("Many", 0)


@pytest.mark.parametrize("template", [pipeline, debate])
def test_a_summary_of_private_documents_hears_every_holder(template):
    agents = [Agent(name, documents=f"Ship {name} is old.", reading_budget="auto") for name in "abcd"]
    team = template(agents, model=ScriptedModel("State: 1\nFinal Answer: Old."), protocol="numbered", lean=True)
    out = team.invoke({"question": "Summarise the documents."})
    assert (out["answer"], out["channel"].unread) == ("Old.", 0)


def test_an_agent_that_may_not_answer_reads_on_after_naming_nothing():
    model = ScriptedModel({"a": ["State: none", "State: 1"], "b": "State: 1\nFinal Answer: No"})
    agents = [Agent("a", documents=filler(60), reading_budget=200), Agent("b")]
    assert pipeline(agents, model=model, protocol="numbered").invoke({"question": "Cats?"})["answer"] == "No"


def test_a_budget_that_runs_out_among_the_readers_is_why_the_run_stopped():
    model = ScriptedModel("State: none")
    team = preset("lean", documents=filler(400), model=model, reader_model=model, reading_budget=200, budget=6000)
    assert team.invoke({"question": "Summarise the documents."})["stop"] == "budget"


@pytest.mark.parametrize(
    ("said", "kept"), [("None", ""), ("N/A.\n\nAll came home.", "All came home."), ("None of us", "None of us")]
)
def test_only_a_real_guess_stays_in_the_message(said, kept):
    team = preset("lean", documents=filler(1), model=ScriptedModel(f"State: none\nFinal Answer: {said}"))
    out = team.invoke({"question": "Who was lost?"})
    assert (out["stop"], out["channel"].messages[-1].text) == ("not_found", kept and f"Unsupported answer: {kept}")
