"""What the pins share with `make_release_fixtures.py`, which recorded them. Only public names are used."""

import hashlib
import json
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from release_teams import ANSWER, pair

from pactgraph import ScriptedModel, calibrate, diagnose, evaluate, pipeline

FIXTURES = Path(__file__).parent / "fixtures"
QUESTIONS, STEPS, POLICY = FIXTURES / "questions.csv", FIXTURES / "steps.jsonl", FIXTURES / "policy.json"
QUESTION = "In which city was the Tern built?"
CHOICE = "Action: edit\nResult: a.py\nState: It is urgent."

RELEASED_PROMPTS = {
    "eval": "b4de22bc39e7c557",
    "main": "87104c5a353bd31f",
    "strategies": "522b25fee5b8079e",
    "fields": "87104c5a353bd31f",
    "steps": "b822dbb82fa05c00",
    "supervisor": "f9a7c0673df2ef29",
}
"""The prompts' versions in d98d84a: of an eval, each `--paper` study, next steps, and the supervisor. Never edit."""

PROMPTS = {
    "eval": "3a86c6d0e16e5891",
    "main": "115d37367b8979a8",
    "strategies": "c91ac24dbee4ab04",
    "fields": "115d37367b8979a8",
    "steps": "b822dbb82fa05c00",
    "supervisor": "f96c974227dbd04e",
}
"""The versions now. When you change prompts on purpose, put the new values here, and nowhere else.

The supervisor's is in no output: it is the last part of what is digested for a supervisor's key.
"""

NO_LONGER_BRIEF = (
    "Share what helps.",
    "change yours only if theirs are better.",
    "Use the plan, but it may be wrong.",
    "Have your workers find what the question needs.",
    "Answer the question, from your documents if you have any.",
)
"""How the presets' instructions end now. In the release, and for a tiny model still, `BRIEF` follows."""
BRIEF = " Keep a final answer to a few words."
ADDED_FOR_DEBATERS = " Equal final answers count as one in a vote, so give your reasons before yours, and not in it."


def pinned(name):
    return json.loads((FIXTURES / f"{name}.json").read_text(encoding="utf-8"))


@contextmanager
def released_prompts():
    """Digest the released prompts' versions in place of the present ones, so that the rest of a key shows alone."""
    sha256 = hashlib.sha256

    def as_released(data=b"", **options):
        for name, version in PROMPTS.items():
            data = bytes(data).replace(version.encode(), RELEASED_PROMPTS[name].encode())
        data = data.replace(ADDED_FOR_DEBATERS.encode(), b"") if b'["instructions", ' in data else data
        for end in NO_LONGER_BRIEF if b'["instructions", ' in data else ():
            data = data.replace(f'{end}"'.encode(), f'{end}{BRIEF}"'.encode())
        return sha256(data, **options)

    with mock.patch("hashlib.sha256", sha256 if PROMPTS == RELEASED_PROMPTS else as_released):
        yield


def copy_results(name, index, prompts, to):
    """A folder of results from the fixtures, as if the present prompts had made it."""
    folder = shutil.copytree(FIXTURES / name, to / name)
    text = (folder / index).read_text(encoding="utf-8")
    (folder / index).write_text(text.replace(RELEASED_PROMPTS[prompts], PROMPTS[prompts]), encoding="utf-8")
    return folder


def run_eval(out, teams, model=None, **options):
    options = {"limit": 1, "concurrency": 1, **options}
    with released_prompts():
        model = model or ScriptedModel(ANSWER)
        return evaluate("qa", teams, data=QUESTIONS, model=model, out=out, progress=False, **options)


def kept_teams():
    """The teams of fixtures/eval."""
    return {"solo": "solo", "mine": pipeline(pair())}


def step_model(name, script=CHOICE):
    return ScriptedModel(script, model_name=name)


def run_steps(out, sender=None, receiver=None, **options):
    sender, receiver = sender or step_model("sender"), receiver or step_model("receiver")
    with released_prompts():
        return diagnose(
            "steps", data=STEPS, sender=sender, receiver=receiver, out=out, concurrency=1, progress=False, **options
        )


def run_calibration(runs, team=None, **options):
    with released_prompts():
        team, model = team or pipeline(pair()), ScriptedModel(ANSWER)
        return calibrate(team, data=QUESTIONS, model=model, min_instances=2, runs=runs, progress=False, **options)
