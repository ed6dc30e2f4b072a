"""Calibrate a team on questions with answers, one edge at a time.

Each edge is tried with the rules for the earlier ones in force. Tried apart, two edges that carry the same fact would
each look needless, and a sender's call would never be seen to be saved.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import ceil
from statistics import fmean

from pactgraph.base.text import counted
from pactgraph.calibration import baselines, evidence
from pactgraph.calibration.crossfit import folds
from pactgraph.calibration.fit import Fitter
from pactgraph.calibration.result import CURVE, Calibration, remarks
from pactgraph.calibration.sample import Sample
from pactgraph.calibration.standings import SELECTOR, Play, always
from pactgraph.calibration.team_runs import Edge, TeamRuns, Tried
from pactgraph.decision import ACTIONS, Action, Situation
from pactgraph.errors import InputError, PactError
from pactgraph.evaluation.item import Item
from pactgraph.evaluation.job import as_asked
from pactgraph.models.usage import model_name
from pactgraph.selector.features import TURN
from pactgraph.selector.policy import Policy, Rule

UNBOUNDED = "no selector"

_PARTS = 3
"""One part of the questions is held out."""
_NO_EDGE = "No agent of this team passes a message to another, so there is no edge to calibrate."


def calibrate_team(runs: TeamRuns, actions: Collection[Action], thrift: float, fewest: int) -> Calibration:
    items, base = list(runs.items.values()), _described(runs, thrift)
    if len(runs.selection.ahead) < 2:
        raise InputError(_NO_EDGE)
    selector = runs.selection.selector
    kinds = {item.id: selector._task(as_asked(item), item.kind)[0] for item in items}
    sizes = Counter(kinds.values())
    if (most := max(sizes.values())) < (needed := ceil(fewest * _PARTS / (_PARTS - 1))):
        given = f"at most {most} of each of {len(sizes):,} kinds" if len(sizes) > 1 else most
        note = (
            f"Too few examples, so the policy always sends. Calibration needs {needed} questions of each kind, to fit "
            f"on {fewest} and hold out the rest, and was given {given}. No model was called."
        )
        return _always_sending("too few examples to choose from", note)
    (plain,) = runs.under([(runs.sending, items)], "Sending every message")
    if not any(tried.run.stop != "error" for tried in plain.values()):
        raise PactError(f"Every run failed, so there is nothing to fit on. The first: {runs.errors[0]}")
    part = folds(kinds, _PARTS)
    seen = [item for item in items if item.id in plain and part[item.id] < _PARTS - 1]
    unseen = [item for item in items if item.id in plain and part[item.id] == _PARTS - 1]
    tokens = fmean([plain[item.id].tokens for item in seen] or [0])
    samples, rules = _edge_by_edge(runs, seen, actions, Fitter.at(thrift, tokens, fewest))
    if not rules:
        raise InputError(_NO_EDGE)
    scores = [outcome.score for sample in samples for outcome in sample.outcomes.values()]
    if not any([*scores, *(tried.score for tried in plain.values())]):
        # Skip would win on cost alone, and go on cutting the team's edges once its real fault is mended.
        first = next(iter(plain))
        said, right = plain[first].run.answer, runs.items[first].answer
        note = (
            "The team scored 0 on every question under every action, so the policy always sends. Check its answers "
            f"first. To {first}, it said {said!r:.80}, and {right!r:.80} is right."
        )
        notes = [note, *remarks(samples, Policy(), fewest), *_cautions(runs, plain, base)]
        return _always_sending("no action scored on any example", *notes)

    def having(rules: Sequence[Rule]) -> Policy:
        return base.model_copy(update={"rules": tuple(rules)})

    tried = [action for action in ACTIONS if action == "compress" or any(action in s.outcomes for s in samples)]
    rivals = {SELECTOR: having(rules)}
    rivals |= {always(action): having([Rule(action=action)] if action != "compress" else []) for action in tried}
    rivals[UNBOUNDED] = Policy()
    rivals[baselines.SCORE_RULE] = having(baselines.score_rule(evidence.paired(samples), base.message_tokens).rules)
    rivals[baselines.THRESHOLD_RULE] = having(baselines.threshold_rule(evidence.paired(samples)).rules)
    points = {each: having(Fitter.at(each, tokens, fewest).rules(samples)) for each in sorted({*CURVE, thrift})}
    results = runs.under([(each, unseen) for each in (*rivals.values(), *points.values())], "Held-out questions")
    finished = [item.id for item in unseen if all(item.id in result for result in results)]
    played = [[_play(name, kinds[name], result[name], plain[name]) for name in finished] for result in results]
    plays = dict(zip(rivals, played, strict=False))
    probed = results[list(rivals).index(baselines.SCORE_RULE)]
    plays[baselines.SCORE_RULE] = [
        replace(play, deciding=_probing(probed[play.instance], plain[play.instance]))
        for play in plays[baselines.SCORE_RULE]
    ]
    notes = [*remarks(samples, rivals[SELECTOR], fewest), *_cautions(runs, plain, base)]
    if not any(tried.score for tried in plain.values()):
        notes.append("With every message sent, the team scored 0 on every question. Check its answers first.")
    method = (
        f"The policy was fitted on {len(seen):,} questions, and every row is a set of real runs on the others. "
        "The curve's policies are fitted on the same runs, which were made for this thrift."
    )
    policy = rivals[SELECTOR].model_copy(update={"notes": tuple(notes)})
    came_with = {
        "documents": any(item.documents for item in items),
        "kind": not callable(selector.kind) and any(item.kind for item in items),
    }
    curve = dict(zip(points, played[len(rivals) :], strict=True))
    return Calibration(policy, plays, curve, method, {name for name, given in came_with.items() if given})


def _always_sending(why: str, *notes: str) -> Calibration:
    rule = Rule(action="compress", why=f"{why}, so it always sends")
    return Calibration(Policy(rules=(rule,), notes=notes), {}, {}, "")


def _described(runs: TeamRuns, thrift: float) -> Policy:
    selection, stronger = runs.selection, runs.selection.selector.stronger
    models = {name: client.name for name, client in selection.clients.items()}
    told = {"thrift": thrift, "models": models, "stronger": model_name(stronger) if stronger else ""}
    return runs.sending.model_copy(update=told)


def _edge_by_edge(
    runs: TeamRuns, items: Sequence[Item], actions: Collection[Action], fitter: Fitter
) -> tuple[list[Sample], list[Rule]]:
    samples: list[Sample] = []
    rules: list[Rule] = []
    while True:
        so_far = runs.sending.model_copy(update={"rules": tuple(rules)})
        (current,) = runs.under([(so_far, items)], "The rules so far")
        # A skip may prolong a run, and bring an edge into use that was idle before.
        fitted = {(rule.sender, rule.receiver) for rule in rules}
        edge = next((edge for tried in current.values() for edge in tried.decisions if edge not in fitted), None)
        if edge is None:
            return samples, rules
        found = _samples(runs, so_far, edge, current, actions, fitter.fewest)
        samples += found
        rules += fitter.rules(found)


def _samples(
    runs: TeamRuns, so_far: Policy, edge: Edge, current: Mapping[str, Tried], actions: Collection[Action], fewest: int
) -> list[Sample]:
    """Each question on which the edge is used, with each action on it in every turn."""
    situations: dict[str, Situation] = {
        name: first
        for name, tried in current.items()
        if (made := tried.decisions.get(edge)) and (first := made[0].situation)
    }

    def sample(name: str, results: Mapping[Action, Mapping[str, Tried]]) -> Sample:
        # An action holds for all turns, so the first one's number tells nothing about the later ones.
        features = {key: value for key, value in situations[name].features.items() if key != TURN}
        outcomes = {action: result[name].outcome(edge, current[name]) for action, result in results.items()}
        return Sample(name, *edge, situations[name].kind, features, outcomes)

    samples = []
    for group in evidence.grouped([sample(name, {"compress": current}) for name in situations]).values():
        items = [runs.items[each.instance] for each in group]
        offered = {action for item in items for action in situations[item.id].offered}
        others = [a for a in ACTIONS if a in actions and a in offered and a != "compress" and len(group) >= fewest]
        forced = [Rule(sender=edge[0], receiver=edge[1], action=action) for action in others]
        asked = [(so_far.model_copy(update={"rules": (*so_far.rules, rule)}), items) for rule in forced]
        found = dict(zip(others, runs.under(asked, f"{edge[0]} -> {edge[1]}"), strict=True)) | {"compress": current}
        results = {action: found[action] for action in ACTIONS if action in found}
        whole = [sample(item.id, results) for item in items if all(item.id in result for result in results.values())]
        # One sample is kept even if all failed, so that the edge gets the rule for too few examples.
        samples += whole or group[:1]
    return samples


def _play(name: str, kind: str, tried: Tried, plain: Tried) -> Play:
    taken = tuple(decision.action for made in tried.decisions.values() for decision in made)
    return Play(name, kind, tried.score, tried.cost(plain), taken)


def _probing(tried: Tried, plain: Tried) -> int:
    """What the paper's score rule would add to a run: its probes of each receiver, and the senders that were spared."""
    usual = {agent.name: agent for agent in plain.run.channel.ledger.agents if agent.calls}
    made = [decision for decisions in tried.decisions.values() for decision in decisions]
    probes = sum(
        (2 * len(each.situation.offered) - 1) * usual[each.receiver].input_tokens // usual[each.receiver].calls
        for each in made
        if each.situation and each.receiver in usual
    )
    spared = {(each.turn, each.sender) for each in made if each.call_saved and each.sender in usual}
    return probes + sum(usual[sender].total_tokens // usual[sender].calls for _, sender in spared)


def _cautions(runs: TeamRuns, plain: Mapping[str, Tried], base: Policy) -> list[str]:
    notes = []
    if runs.errors:
        notes.append(
            f"{counted(len(runs.errors), 'run')} failed. One whose prompt was too long scores 0; after any other "
            f"failure its question is left out of that comparison. The first: {runs.errors[0]}"
        )
    if cut := sum(any(decision.cut for decision in tried.run.channel.decisions) for tried in plain.values()):
        notes.append(
            f"On {cut:,} of {len(plain):,} questions a message was cut to {base.message_tokens} tokens. If always "
            f"compress scores below {UNBOUNDED}, raise --message-budget."
        )
    return notes
