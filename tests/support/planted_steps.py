"""Next steps, and simulated senders and receivers whose faults are planted."""

import json
import re
from random import Random

from pactgraph import ScriptedModel

ACTIONS = ["edit", "read", "delete"]


def write_steps(path, instances=40, each=2, kinds=("plain",)):
    rows = [
        {
            "id": f"i{n}-{k}",
            "instance": f"i{n}",
            "kind": kinds[n % len(kinds)],
            "view": f"Ticket {n}-{k} is open.",
            "context": f"The trace of ticket {n}-{k} ends in {gold(n, k)[1]}. It is urgent.",
            "state": f"Step {k} of the plan is next.",
            "candidates": [f"part{m}.py" for m in range(4)],
            "artifact": gold(n, k)[1],
            "action": gold(n, k)[0],
            "actions": ACTIONS,
        }
        for n in range(instances)
        for k in range(each)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def gold(n, k):
    return ACTIONS[(n + k) % 3], f"part{(n * 7 + k) % 4}.py"


def ticket(text):
    return tuple(map(int, re.search(r"Ticket (\d+)-(\d+)", text).groups()))


def choose(text, dice, *, artifact=1.0, action=1.0):
    """The gold of the prompt's ticket, each half with the given chance, and otherwise something wrong."""
    right = gold(*ticket(text))
    verb = right[0] if dice.random() < action else dice.choice([each for each in ACTIONS if each != right[0]])
    wrong = [f"part{m}.py" for m in range(4) if f"part{m}.py" != right[1]]
    return f"Action: {verb}\nResult: {right[1] if dice.random() < artifact else dice.choice(wrong)}"


def simulated(name, reply, seed=0):
    """`reply(prompt, dice)` gives the text. The dice depend on the prompt alone, so the order of calls is no matter."""

    def script(messages):
        text = messages[1].text
        return reply(text, Random(f"{name} {seed} {text}"))

    return ScriptedModel(script, model_name=name)


def sender(name="sender", seed=0, artifact=1.0):
    return simulated(name, lambda text, dice: f"{choose(text, dice, artifact=artifact)}\nState: It is urgent.", seed)


def receiver(name="receiver", seed=0, *, alone=0.4, raw=0.8, reads=1.0, acts=1.0):
    """With a message, it copies the artifact with the chance `reads`, and is otherwise wrong."""

    def reply(text, dice):
        told = re.search(r"Message from a teammate:\nAction: \w+\nResult: (part\d\.py)", text)
        if not told:
            return choose(text, dice, artifact=raw if "Notes:" in text else alone, action=acts)
        own = choose(text, dice, artifact=0, action=acts)
        return re.sub(r"part\d\.py", told[1], own) if dice.random() < reads else own

    return simulated(name, reply, seed)
