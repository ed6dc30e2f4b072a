"""Runs for the report's tests."""

from langgraph.graph import END, START
from scripts import agents, pact

from pactgraph import (
    Edit,
    PactGraph,
    PactMessage,
    Run,
    ScriptedModel,
    Step,
    TaskUpdate,
    dialogue,
)
from pactgraph.channel import Turn, reduce_channel
from pactgraph.ledger import Charge, Read, Usage

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>\"'&amp;]]></title></style>[b]\x1b[2J\u202e"
SPELLED = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
THOUGHT = f"<think>{'hmm ' * 60}</think>"


def run_of(turns, **fields):
    return Run(channel=reduce_channel(None, turns), **{"stop": "answered", **fields})


def question(text="What is it?", number=0):
    return Turn(number=number, sender="user", messages=(PactMessage(sender="user", result=text),))


def charge(agent, reads, *, model="m", private=100, output=10, **usage):
    return Charge(
        agent=agent,
        model=model,
        usage=Usage(calls=1, input_tokens=private + sum(reads.values()), output_tokens=output, **usage),
        private_tokens=private,
        reads=tuple(Read(sender=s, tokens=n, whole_tokens=3 * n, first={s: n}) for s, n in reads.items()),
    )


def crowd(names, turns, rule="all"):
    """Agents speak in rotation, and each has read everyone who has spoken."""
    written = [question()]
    for n in range(turns):
        name = names[n % len(names)]
        message = PactMessage(
            id=f"{n + 1}:{name}",
            sender=name,
            to=tuple(other for other in names if other != name),
            protocol="pact",
            action="Check the next clue.",
            state="The keel was laid in spring.",
            result=f"Clue {n} holds.",
        )
        reads = {other: 20 + (37 * k + 11 * n) ** 2 % 900 for k, other in enumerate(names[:n])}
        written.append(
            Turn(number=n + 1, sender=name, messages=(message,), history=rule, charges=(charge(name, reads),))
        )
    return run_of(written, team="crowd", answer="Bergen")


def talk(protocol="pact", **options):
    model = ScriptedModel(THOUGHT + pact("a fact", answer="Bergen"))
    team = dialogue(agents("a", "b"), model=model, protocol=protocol, early_stop=False, **options)
    return team.invoke({"question": "Where?"})


def two_models():
    first = charge("a", {"b": 600}, model="big", private=400, output=100, cached_tokens=500, cache_write_tokens=200)
    second = charge("b", {"a": 900}, model="org/small:7b", private=100, output=50)
    return run_of(
        [question(), Turn(number=1, sender="a", charges=(first,)), Turn(number=2, sender="b", charges=(second,))]
    )


def hostile():
    text, other = HOSTILE, HOSTILE + "2"
    update = TaskUpdate(
        plan=(Step(id=text, text=text),),
        edits=(Edit(path=text, new=text), Edit(path=other, old=text, new=text)),
        settle=(text,),
    )
    message = PactMessage(
        id=text, sender=text, to=(other,), action=text, state=text, result=text, answer=text, protocol=text,
        source=text, update=update,
    )  # fmt: skip
    turns = [
        question(text),
        Turn(
            number=1, sender=text, messages=(message,), history="all", ask=text, charges=(charge(text, {}, model=text),)
        ),
        Turn(number=2, sender=other, history="all", charges=(charge(other, {text: 5, other: 2}, model=text),)),
    ]
    return run_of(turns, team=text, answer=text, stop="error", error=text)


def edited():
    def author(new):
        edit = Edit(path="app.py", old="retries = 0", new=new, original="import os\nretries = 0\n")
        update = TaskUpdate(plan=(Step(id="1", text="Raise the retries", status="done"),), edits=(edit,))
        return lambda state: PactMessage(action="Review it.", result={"retries": new}, update=update)

    graph = PactGraph()
    for name, new in {"ann": "retries = 3", "bob": "retries = 5"}.items():
        graph.add_node(name, author(new))
        graph.add_edge(START, name)
        graph.add_edge(name, END)
    return graph.compile().invoke({"question": "Make it retry."})
