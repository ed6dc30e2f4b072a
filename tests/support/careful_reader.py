"""A scripted reader that answers only when every fact of a chain is in its prompt. It proves logic, not quality."""

import re
from random import Random

from pactgraph import Document, ScriptedModel

QUESTION = "In which city was the Halcyon Tern built?"
TWO_HOPS = {
    "Halcyon Tern": "The Halcyon Tern was built by Greywater.",
    "Greywater": "Greywater has its slipways in Bergen.",
}
_SYLLABLES = ["lo", "mi", "zu", "ka", "po", "ri", "du", "fe", "xo", "vy"]


def filler(count, sentences=5, seed=0):
    """Documents that share no word with any question here."""
    random = Random(seed)

    def sentence():
        return " ".join("".join(random.choices(_SYLLABLES, k=3)) for _ in range(10)).capitalize() + "."

    return [Document(title=f"F{n}", text=" ".join(sentence() for _ in range(sentences))) for n in range(count)]


def among(facts, count, seed=0):
    documents = [*(Document(title=title, text=text) for title, text in facts.items()), *filler(count, seed=seed)]
    Random(seed).shuffle(documents)
    return documents


def careful(facts, answer="Bergen", wants=None, **settings):
    """`wants` gives the words to search for when each fact is the first that is missing."""
    sentences = list(facts.values())

    def reply(messages):
        prompt = messages[-1].text
        found = [re.search(rf"\[(\d+)\]{re.escape(sentence)}", prompt) for sentence in sentences]
        state = f"State: {', '.join(match[1] for match in found if match) or 'none'}"
        if "Final Answer:" not in prompt:
            return state
        if all(found):
            return f"{state}\nFinal Answer: {answer}"
        return (
            "Search: all"
            if wants == "all" and "Search: all" in prompt
            else (f"{state}\nFinal Answer: unknown. {wants[found.index(None)] if wants else ''}")
        )

    return ScriptedModel(reply, **settings)


def prompts(model):
    return ["\n".join(message.text for message in request) for request in model.requests]
