"""Results from prompts that have since changed still open, and their folder says why it takes no more."""

import shutil

import pytest
from release_support import FIXTURES, QUESTIONS, STEPS, step_model
from release_teams import ANSWER, pair

from pactgraph import InputError, ScriptedModel, calibrate, diagnose, evaluate, pipeline
from pactgraph.cli import main


@pytest.fixture
def change_prompts(monkeypatch):
    def change():
        for module in ("evaluation.evaluate", "calibration.nextstep.arms"):
            monkeypatch.setattr(f"pactgraph.{module}.prompts_version", lambda study=None: "later")

    return change


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.json")}


ADD_TO = {
    # Another setting differs too, and going back to it would not help.
    "eval": lambda out, model: evaluate("qa", ["solo"], data=QUESTIONS, model=model, out=out, progress=False),
    "steps": lambda out, model: diagnose("steps", data=STEPS, sender=model, receiver=model, out=out, progress=False),
}


@pytest.mark.parametrize("name", ADD_TO)
def test_the_releases_folder_refuses_new_runs_and_still_opens(name, tmp_path, change_prompts):
    change_prompts()
    folder, model = shutil.copytree(FIXTURES / name, tmp_path / "old results"), step_model("another")
    before = contents(folder)
    with pytest.raises(InputError, match=r"The prompts changed between the versions.*Choose another folder") as raised:
        ADD_TO[name](folder, model)
    assert f"pactgraph report '{folder}' -o report.html" in str(raised.value)
    assert (contents(folder), model.requests) == (before, [])
    assert main(["report", str(folder), "-o", str(tmp_path / "page.html")]) == 0
    assert {"eval": "In which city", "steps": "Full context"}[name] in (tmp_path / "page.html").read_text(
        encoding="utf-8"
    )


@pytest.mark.slow
def test_a_calibration_keeps_its_old_runs_and_says_why_it_makes_new_ones(tmp_path, change_prompts, caplog):
    def run():
        options = {"data": QUESTIONS, "min_instances": 2, "runs": tmp_path, "progress": False}
        calibrate(pipeline(pair()), model=(model := ScriptedModel(ANSWER)), **options)
        return len(model.requests)

    made, before = run(), contents(tmp_path)
    assert "cannot be used" not in caplog.text
    change_prompts()
    assert run() == made
    assert "the prompts have between versions of pactgraph" in caplog.text
    assert before.items() < contents(tmp_path).items()
