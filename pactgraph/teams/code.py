"""A team that changes a repository: plan, code in parallel, test, review, and ask a person.

It runs code that a model wrote, and that is not sandboxed. The user's files change only when they apply the run.
"""

import os
from typing import Any

from langgraph.graph import END, START
from langgraph.types import Checkpointer, Send

from pactgraph.errors import InputError
from pactgraph.graph.builder import PactGraph
from pactgraph.graph.team import Team
from pactgraph.message import PactMessage
from pactgraph.teams.approval import approval
from pactgraph.teams.coder import coder, planner
from pactgraph.teams.reviewer import reviewer, verdict
from pactgraph.teams.state import CodeState, said
from pactgraph.teams.tester import run_tests
from pactgraph.workspace.folder import Workspace

_TURNS_IN_A_ROUND = 4


def code_team(
    folder: str | os.PathLike[str] | None = None,
    command: str | None = None,
    *,
    coders: int = 2,
    rounds: int = 4,
    tool_rounds: int = 10,
    seconds: float = 300,
    ask: bool = True,
    checkpointer: Checkpointer = None,
    **settings: Any,
) -> Team:
    """Coders get `rounds` tries, and the tests `seconds` each time. The settings are `PactGraph`'s, such as `model`.

    `stop` is "answered" only if the tests pass on the final edits, no conflict is open, and nobody objects.
    """
    if min(coders, rounds) < 1:
        raise InputError(f"coders and rounds must be at least 1, not {coders} and {rounds}.")
    workspace = Workspace(folder)
    tester = run_tests(workspace, command, seconds=seconds)
    names = [f"coder_{n + 1}" for n in range(coders)]

    def diff(state: CodeState) -> str:
        return workspace.diff(state["channel"].task, binary=False)

    def tests(state: CodeState) -> dict[str, Any]:
        update = tester(state)
        # Should a turn limit or the budget end the run, this is its answer, and not some agent's claim of success.
        answer = f"Not done: the team stopped before its report. Its last test run said: {update['tests']}"
        return {**update, "approved": False, "answer": answer}

    def share_out(state: CodeState) -> list[Send]:
        planned = {step.id for message in said(state) if message.update for step in message.update.plan}
        steps = [step for step in state["channel"].task.plan if step.id in planned and step.status == "todo"]
        shares = ["\n".join(f"Step {step.id}: {step.text}" for step in steps[n::coders]) for n in range(coders)]
        sends = [Send(name, share) for name, share in zip(names, shares, strict=True) if share]
        return sends or [Send(names[0], "There is no plan, so do all of it.")]

    def again(state: CodeState, task: str, name: str = names[0]) -> Send | str:
        """One coder at a time: two who fix the same failure would collide."""
        return Send(name, task) if len(said(state, "tests")) < rounds else "report"

    def after_tests(state: CodeState) -> Send | str:
        if conflicts := state["channel"].task.conflicts:
            held = conflicts[0].authors[-1]
            ids = ", ".join(conflict.id for conflict in conflicts if conflict.authors[-1] == held)
            task = f"Settle {ids}, and fix any failing tests."
            return again(state, task, held if held in names else names[0])
        if not state["tests_passed"]:
            return again(state, "Make the failing tests pass.")
        return "reviewer" if diff(state) else again(state, "No file has changed yet. Make the change with your tools.")

    def after_review(state: CodeState) -> Send | str:
        review = verdict(said(state, "reviewer")[-1])
        if review and not review.approved:
            return again(state, "Make the changes that the reviewer asks for.")
        # A reviewer with no readable verdict gives the coders nothing to act on, so the person decides alone.
        return "approval" if ask else "report"

    def proposal(state: CodeState) -> str:
        last = " No round is left, so a refusal ends the run." if len(said(state, "tests")) >= rounds else ""
        return f"{_findings(state, False)[0]}{last}\n\n{diff(state)}"

    def after_approval(state: CodeState) -> Send | str:
        return "report" if state["approved"] else again(state, "The person refused. Do what they ask.")

    def report(state: CodeState) -> dict[str, Any]:
        findings, done = _findings(state, ask)
        try:
            changes = diff(state)
        except InputError as error:
            changes = str(error)
        tries = len(said(state, "tests"))
        summary = f"{'Done' if done else 'Not done'} after {tries} round{'s' * (tries > 1)}. {findings}"
        answer = f"{summary} Nothing is on the disk until you apply the run.\n\n{changes}" if changes else summary
        return {"channel": PactMessage(result=summary), "answer": answer, "stop": "answered" if done else "turn_limit"}

    team = PactGraph(CodeState, **{"turns": _TURNS_IN_A_ROUND * rounds + 3, **settings})
    # The tests run first as well: a wrong folder or command then costs no tokens, and the planner sees what fails.
    team.add_node("baseline", tests)
    team.add_node(planner(workspace, max_tool_rounds=tool_rounds))
    for name in names:
        team.add_node(coder(workspace, name, max_tool_rounds=tool_rounds))
        team.add_edge(name, "tests")
    team.add_node("tests", tests)
    team.add_node(reviewer(workspace, max_tool_rounds=tool_rounds))
    team.add_node("report", report)
    team.add_edge(START, "baseline")
    team.add_edge("baseline", "planner")
    team.add_conditional_edges("planner", share_out, names)
    team.add_conditional_edges("tests", after_tests, [*names, "reviewer", "report"])
    team.add_conditional_edges("reviewer", after_review, [names[0], "report", *(["approval"] if ask else [])])
    if ask:
        question = "Do you approve this change? Say yes, or what to do instead."
        team.add_node("approval", approval(question, proposal))
        team.add_conditional_edges("approval", after_approval, [names[0], "report"])
    team.add_edge("report", END)
    return team.compile(checkpointer, name="code_team")


def _findings(state: CodeState, ask: bool) -> tuple[str, bool]:
    """What is known of the latest edits, and whether that is success. It rests on no coder's word."""
    task, tested = state["channel"].task, said(state, "tests")[-1]
    later = {message.sender: message for message in said(state) if message.turn > tested.turn}
    review = verdict(later["reviewer"]) if "reviewer" in later else None
    changed = any(file.text != file.original for file in task.files.values())
    findings = [state["tests"], *([] if changed else ["No file was changed."])]
    findings += [f"Conflict {conflict.id} is open." for conflict in task.conflicts]
    if review:
        findings.append("The reviewer approved." if review.approved else f"The reviewer objects: {review.comments}")
    elif "reviewer" in later:
        findings.append("The reviewer gave no verdict that could be read.")
    if "approval" in later:
        findings.append(later["approval"].text)
    accepted = state["approved"] if ask else bool(review and review.approved)
    return " ".join(findings), state["tests_passed"] and changed and not task.conflicts and accepted
