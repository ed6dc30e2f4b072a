"""When the model is told that it may ask for all the documents."""

import re

import pytest

from pactgraph import Agent, ScriptedModel, dialogue, preset

FILMS = [
    *((f"Film {n}", f"It is an American film from {1950 + n}. " + "A storm comes. " * 20) for n in range(12)),
    ("Review", "Many of the films that are mentioned here were American."),
    ("Harbour Lights", "It is a Swedish film that was directed by Ek."),
    ("Press", "The director of the film Harbour Lights is rarely seen. " + "A storm comes. " * 40),
]


def offered(question, documents=FILMS, budget=150):
    model = ScriptedModel("State: 1\nFinal Answer: Yes")
    out = preset("lean", documents=documents, model=model, reading_budget=budget).invoke({"question": question})
    assert out["channel"].unread > 0.5
    return "Search: all" in model.requests[0][-1].text


@pytest.mark.parametrize(
    "question",
    [
        "Which films are American?",
        "Write a timeline of the films.",
        "What themes recur across the stories that are mentioned?",
        "Worum geht es?",
        "这些讲的是什么？",
    ],
)
def test_a_question_that_may_need_more_than_is_in_view(question):
    assert offered(question)


@pytest.mark.parametrize(
    "question",
    [
        "Where was the director of the film Harbour Lights born?",
        "Where did the parents and the grandparents of Ek live?",
        "which film is swedish?",
    ],
)
def test_a_question_about_one_thing(question):
    assert not offered(question)


@pytest.mark.parametrize(
    ("name", "other", "is_offered"),
    [
        ("Ostrand", "ostriches", False),
        ("Marston", "marshals", False),
        ("Ostrand", "Ostrands", True),
        ("Helsinki", "Helsingissä", True),
        ("Москва", "Москве", True),
    ],
)
def test_an_unread_word_mentions_a_name_only_if_it_is_a_form_of_it(name, other, is_offered):
    unread = [(f"Note {n}", f"They saw {other}. " + "A storm comes. " * 40) for n in range(3)]
    assert offered(f"Who owns {name}?", [("Deed", f"{name} belongs to Ek."), *unread], budget=100) == is_offered


def test_a_named_document_that_is_only_partly_in_view():
    report = "\n\n".join(f"Project {n} began in spring. " + "Work went on. " * 40 for n in range(20))
    assert offered("Which projects does Acme have?", [("Acme", report)])


def test_a_document_that_a_teammate_quoted_is_in_view():
    model = ScriptedModel({"a": "State: 1", "b": "State: 1\nFinal Answer: Oslo"})
    holder = Agent("a", documents=[FILMS[-2]], reading_budget=150)
    lives = [(f"Life {n}", "The director of the film was born in Oslo. " + "A storm comes. " * 20) for n in range(4)]
    team = dialogue([holder, Agent("b", documents=lives, reading_budget=150)], model=model, protocol="numbered")
    out = team.invoke({"question": "Where was the director of the film Harbour Lights born?"})
    assert out["answer"] == "Oslo" and "Search: all" not in model.requests[1][-1].text


@pytest.mark.parametrize(
    ("question", "extra"),
    [
        ("Which ships were built in Bergen?", ("Bergman", "Bergman was born in Bergen and built model ships.")),
        ("Which ships were built in Bergen?", ("Bergen", "A city in Norway. Many ships were built there.")),
        ("Which Ships Were Built In Bergen?", ("ships.txt", "Our ships.")),
        ("List the ships built in Bergen.", ("Notes", "A list of the ships built in Bergen was lost.")),
    ],
)
def test_one_close_match_does_not_hide_a_list(question, extra):
    ships = [(f"Log {n}", f"The ship S{n} was built in Bergen. " + "She sailed far. " * 9) for n in range(20)]
    assert offered(question, [*ships, extra])


def test_a_list_with_more_rows_than_a_ranking_usually_sees():
    rows = [("fleet", f"Ship: S{n} | City: {'Bergen' if n % 2 else 'Oslo'}") for n in range(1000)]
    assert offered("Which ships were built in Bergen?", rows, budget=2000)


@pytest.fixture
def staff(tmp_path):
    rows = [f"P{n},{'Leeds' if n % 4 else 'York'},{30_000 + n}" for n in range(60)]
    (tmp_path / "staff.csv").write_text("\n".join(["Name,Office,Pay", *rows]))
    return tmp_path / "staff.csv"


def counter(word):
    """It takes the offer of the whole, quotes all the rows that have the word, and answers with their number."""

    def reply(messages):
        prompt = messages[-1].text
        numbers = re.findall(rf"\[(\d+)\]Name: [^\[\n]*{word}", prompt)
        state = f"State: {', '.join(numbers) or 'none'}"
        return "Search: all" if "Search: all" in prompt else f"{state}\nFinal Answer: {len(numbers)}"

    return ScriptedModel(reply)


@pytest.mark.parametrize(("word", "count"), [("York", "15"), ("Leeds", "45")])
@pytest.mark.parametrize("question", ["How many are in {}?", "Who is in {}?", "Wer arbeitet in {}?"])
@pytest.mark.parametrize("handbook", ["Staff get 28 days of leave.", "Many who work in York or Leeds walk."])
def test_a_dialogue_sees_every_matching_row_of_a_private_table(staff, word, count, question, handbook):
    agents = [Agent(name, documents=held, reading_budget="auto") for name, held in (("a", staff), ("b", handbook))]
    team = dialogue(agents, model=counter(word), protocol="numbered", lean=True)
    assert team.invoke({"question": question.format(word)})["answer"] == count


def test_a_comparison_with_one_row_may_need_the_others(staff):
    out = preset("lean", documents=staff, model=counter("Pay")).invoke({"question": "Who earns more than P17?"})
    assert out["answer"] == "60"


def test_nobody_answers_before_one_who_asked_for_the_whole_has_read_it(staff):
    (small := staff.with_name("york.csv")).write_text("Name,Office,Pay\nAda,York,1\nBo,Hull,2\n")
    held = {"a": small, "b": staff, "c": "Staff get 28 days of leave."}
    agents = [Agent(name, documents=own, reading_budget="auto") for name, own in held.items()]
    out = dialogue(agents, model=counter("York"), protocol="numbered", lean=True).invoke(
        {"question": "Who is in York?"}
    )
    assert (out["answer"], out["channel"].unread) == ("16", 0)


def test_a_guess_that_starts_with_all_does_not_ask_for_the_whole():
    model = ScriptedModel(["State: none\nFinal Answer: all of them", "State: 1\nFinal Answer: Two"])
    out = preset("lean", documents=FILMS, model=model, reading_budget=150).invoke({"question": "Which are American?"})
    assert out["answer"] == "Two" and out["channel"].unread > 0.3
