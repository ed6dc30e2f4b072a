import pytest

from pactgraph import Agent, Document, Reply, ScriptedModel, TurnView, pipeline
from pactgraph.protocols.numbered import Numbered, Numbering
from pactgraph.templates.loading import arrange

LEASE = Document(title="lease", text="Rent is due monthly. Pets are not allowed [3]. Notice is 30 days.", place="p. 2")
RENT, NOTICE = "Rent is due monthly.", "Notice is 30 days."


def project(text, answering="no"):
    return Numbered().project(Reply(text), TurnView("a", documents=(LEASE,), answering=answering))


def test_sentences_are_numbered_and_footnotes_cannot_pass_for_numbers():
    assert Numbering([LEASE]).documents[0].text == f"[1]{RENT} [2]Pets are not allowed (3). [3]{NOTICE}"


@pytest.mark.parametrize(
    "reply",
    [
        "State: 1, 3",
        "State: [3], [1].",
        "**State:** 1 and 3",
        "1, 3",
        "State: sentences 1; 3",
        "State: ١، ٣".replace("،", ","),
        '{"state": "1, 3"}',
        '{"state": [1, 3]}',
        "State: [1] Rent is due weekly. [3] No notice is needed.",
        "State:\n- [1] Rent\n- [3] Notice",
        "State: 1, 3, 99",
        "State:\n- 1\n- 3",
        "State:\n1. Sentence 1\n2. Sentence 3",
        "State: **1**, `3`",
        "State:\n1\n3",
        "State:\n- [1]: Rent is due.\n- [3]: 30 days are needed.",
        "State: [1]: Rent is due.\n\n[3]: Notice.",
        "State:\n- 2: the rent [1]\n- 2021: notice [3]",
        "State:\n1: rent\n3: notice",
        "State: 1 - rent and 3 - notice",
        "State: S1, 【3】",
        "State: 1 (page 2), 3 (it says 2 things)",
        "State: 1 - the rent, 3 - the notice",
        "State: [1]: Rent. [3]: Notice.",
        "Rent is monthly [1], with notice [3].",
        f"State: {RENT} {NOTICE}",
    ],
)
def test_the_state_is_the_named_sentences_in_their_own_words(reply):
    message = project(reply)
    assert (message.state, message.grounded) == (f"{RENT} […] {NOTICE}", True)
    assert [citation.label for citation in message.citations] == ["lease, p. 2"] * 2


@pytest.mark.parametrize(
    "reply",
    [
        "State: 4",
        "State: 0",
        "State: 1-999999",
        "State: none",
        "State: 1 dog is fine.",
        "State: None. [1] and [2] are unrelated.",
        "State: none\n[1] is about rent.",
    ],
)
def test_a_number_that_does_not_exist_grounds_nothing(reply):
    message = project(reply)
    assert (message.grounded, message.citations, message.malformed) == (False, (), False)


def test_the_rest_of_the_reply_is_kept():
    message = project("State: 1-2\n## Plan\nAsk about pets.\nSearch: deposit")
    assert (len(message.citations), message.result, message.action) == (
        2,
        "## Plan\nAsk about pets.",
        "Search: deposit",
    )


def test_a_search_line_within_an_answer_is_text():
    model = ScriptedModel("State: 1\nFinal Answer: Steps\nSearch: the lease")
    out = pipeline([Agent("a", documents=[LEASE])], model=model, protocol="numbered").invoke({"question": "How?"})
    assert out["answer"] == "Steps\nSearch: the lease"


def test_a_receiver_cites_what_it_was_quoted_with_its_first_place():
    model = ScriptedModel({"a": "State: 3", "b": "State: 1\nFinal Answer: 30 days"})
    team = pipeline([Agent("a", documents=[LEASE]), Agent("b")], model=model, protocol="numbered")
    out = team.invoke({"question": "How long is the notice?"})
    assert out["answer"] == "30 days" and out["channel"].messages[1].citations == out["channel"].messages[0].citations
    assert f"[1]{NOTICE}" in model.requests[1][-1].text and RENT not in model.requests[1][-1].text


@pytest.mark.parametrize("reply", ["State: 9\nFinal Answer: 90 days", "Final Answer: 90 days", "State: none\n90 days"])
def test_an_answer_that_rests_on_no_sentence_is_not_given(reply):
    team = pipeline([Agent("a", documents=[LEASE])], model=ScriptedModel(reply), protocol="numbered")
    out = team.invoke({"question": "How long is the notice?"})
    assert (out["answer"], out["stop"]) == ("", "not_found")
    assert "90 days" in out["channel"].messages[0].text


def test_without_documents_nothing_needs_citing():
    out = pipeline([Agent("a")], model=ScriptedModel("391"), protocol="numbered").invoke({"question": "17 * 23?"})
    assert (out["answer"], out["stop"]) == ("391", "answered")


def test_naming_the_line_that_opens_a_list_quotes_the_list():
    view = TurnView("a", documents=(Document(text="Rent is due.\n\nTenants must not:\n- smoke\n- drill"),))
    cited = Numbered().project(Reply("State: 1, 2"), view).citations
    assert [each.sentence for each in cited] == ["Rent is due.", "Tenants must not:", "smoke", "drill"]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("State: 1, 3; Final Answer: 30 days", "30 days"),
        ("State: <3>\nFinal Answer: Unknown Pleasures", "Unknown Pleasures"),
        ("State: 3\nFinal Answer: Not given in writing", "Not given in writing"),
        ("State: 3\nFinal Answer: Unknown. The deposit is not mentioned.", ""),
        ("State: 3\nFinal Answer: **unknown**", ""),
        ("State: 3\nFinal Answer: The documents do not say.", ""),
        ("State: 3\nFinal Answer: [1], [3]", ""),
        ('"State:" 3\n"Final Answer:" 30 days', "30 days"),
        *(
            (f"State: 3\nFinal Answer: {answer}", answer)
            for answer in (
                "The documents do not mention a deposit, but the notice is 30 days.",
                "The documents do not specify a date. The notice is 30 days.",
                "The text does not contain any errors.",
                "Not available",
                "Not enough information",
                "Unfortunately, the document does not provide for refunds.",
                "The document does not give you the right to sublet.",
                "Not available in the text editor",
                "Not provided in the Docker image",
                "I could not find any conflicts in the lease.",
                "The notice is 30 days and the deposit is not mentioned in the documents.",
                "30 days although the start is not stated in the text",
                "30 days (the start is not stated in the text)",
                "Subletting is not mentioned in the documents, so the law's 30 days apply.",
            )
        ),
        *(
            (f"State: 3\nFinal Answer: {refusal}", "")
            for refusal in (
                "I don't know.",
                "The documents do not say. Neither passage has a date.",
                "The documents do not say when Prof. Smith was hired.",
                "The documents do not mention the salary, but describe the products.",
                "The documents do not contain any dates.",
                "The documents do not contain the landlord's number.",
                "The documents do not mention Mr. Smith at any point.",
                "The documents do not say. Sorry.",
                "Information not available in the provided documents.",
                "It is not available in the documents.",
                "The excerpts don't mention the notice.",
                "Unfortunately, the documents do not say.",
                "I'm sorry, but there is no information about it in these excerpts.",
                "This is not mentioned in the documents.",
                "Notice period not mentioned in the provided text",
                "The length of the tenant's notice is not explicitly stated in the documents provided.",
                "Cannot be determined from the documents.",
                "There is no information about that in the provided text.",
                "The documents do not say. They only give the rent.",
            )
        ),
    ],
)
def test_an_answer_is_told_from_a_refusal(reply, answer):
    team = pipeline([Agent("a", documents=[LEASE])], model=ScriptedModel(reply), protocol="numbered")
    assert team.invoke({"question": "How long is the notice?"})["answer"] == answer


@pytest.mark.parametrize("history", ["all", "last", "round", "inbox"])
@pytest.mark.parametrize("template", ["dialogue", "pipeline", "debate"])
def test_in_every_shape_only_the_named_sentences_cross(ask, template, history):
    model = ScriptedModel("<think>MARKER</think>State: 1\nFinal Answer: 42")
    team = [Agent(name, documents=[f"The public word is {name}. The secret word is {name}."]) for name in "abc"]
    out = ask(arrange(template, team, model=model, protocol="numbered", history=history))
    assert (out["answer"], out["stop"]) == ("42", "answered")
    for sender, receiver in ("ab", "bc"):
        prompts = [request[-1].text for request in model.requests_by[receiver]]
        assert f"public word is {sender}" in prompts[-1] and f"secret word is {sender}" not in "".join(prompts)
        # The documents come first, so that a prefix cache serves them.
        assert len({prompt.partition("Question:")[0] for prompt in prompts}) == 1
    assert "MARKER" not in out["channel"].model_dump_json()


def test_a_state_that_loops_on_one_mark_is_read_at_once():
    assert not project(f"State: {'.' * 200_000}x").grounded


def test_a_line_without_words_opens_no_list():
    view = TurnView("a", documents=(Document(text=":::::\n- first\n- second"),))
    assert Numbered().project(Reply("State: 2"), view).state == "second"


@pytest.mark.parametrize("state", ["1-3", "[1]-[3]", "1 to 3"])
def test_a_range_names_every_sentence_in_it(state):
    assert len(project(f"State: {state}").citations) == 3


def test_a_remark_on_a_number_and_a_list_below_the_numbers_are_kept():
    assert project("State: 1 (the rent)").result == "1 (the rent)"
    assert project("State: 1\n3,200").result == "3,200"
    message = project("State: 1\n- 3")
    assert (message.state, message.result) == (RENT, "- 3")


@pytest.mark.parametrize("code", ["a = [5]", "matrix[0][1]", "f(x)[0]", "Use sys.argv[1] or items[0] here."])
def test_an_index_in_code_is_no_footnote(code):
    assert Numbering([Document(text=code)]).documents[0].text == f"[1]{code}"


def test_a_footnote_on_a_word_is_no_number():
    text = "It is a city[3] in Norway (Europe)[4], [5]."
    assert Numbering([Document(text=text)]).documents[0].text == "[1]It is a city(3) in Norway (Europe)(4), (5)."
