"""Fitting and comparing policies, on simulated receivers whose behaviour is planted."""

import json
import random
from dataclasses import replace

import pytest
from folders import FIXTURES

from pactgraph import InputError
from pactgraph.calibration import baselines
from pactgraph.calibration.crossfit import calibrate_samples
from pactgraph.calibration.fit import Fitter
from pactgraph.calibration.sample import ActionOutcome, Sample
from pactgraph.selector.policy import Policy, Rule

TOKENS = {"skip": 500, "compress": 1600, "raw": 1100, "escalate": 1650, "refresh": 1700}
SEEDS = range(20)
FIXTURE = FIXTURES / "policy-v1.json"


def simulated(rates, *, seed=0, count=150, kind="", steps=1, noise=0.1):
    """`rates` gives each action's accuracy, or is a function to that from a task's size.

    A task is equally hard under every action, except for a share `noise` of replies, which are drawn afresh.
    """
    generator, samples = random.Random(f"{seed} {kind}"), []
    for n in range(count):
        features, outcomes = {"size": generator.randrange(1000), "idle": generator.random()}, {}
        hardness = generator.random()
        for action, rate in (rates(features["size"]) if callable(rates) else rates).items():
            right = (generator.random() if generator.random() < noise else hardness) < rate
            writes = 1000 if action not in ("skip", "raw") else 0
            outcomes[action] = ActionOutcome(float(right), TOKENS[action], sender_tokens=writes)
        samples += [Sample(f"{kind}{n}", "a", "b", kind, features, outcomes)] * steps
    return samples


def fitted(samples, thrift=2):
    return Policy(rules=tuple(Fitter.at(thrift, TOKENS["compress"]).rules(samples)))


PLANTED = {
    "helped": ({"skip": 0.4, "compress": 0.7, "raw": 0.45}, "compress"),
    "harmed": ({"skip": 0.7, "compress": 0.45, "raw": 0.5}, "skip"),
    "indifferent": ({"skip": 0.6, "compress": 0.6}, "skip"),
    "needs the whole context": ({"skip": 0.3, "compress": 0.5, "raw": 0.8}, "raw"),
    "too weak": ({"skip": 0.2, "compress": 0.25, "raw": 0.2, "escalate": 0.7, "refresh": 0.25}, "escalate"),
    "stale": ({"skip": 0.3, "compress": 0.35, "raw": 0.3, "escalate": 0.35, "refresh": 0.7}, "refresh"),
}


@pytest.mark.parametrize("behaviour", PLANTED)
def test_the_planted_action_is_found_across_seeds(behaviour):
    rates, right = PLANTED[behaviour]
    found = sum([rule.action for rule in fitted(simulated(rates, seed=seed)).rules] == [right] for seed in SEEDS)
    # Noise alone sometimes makes a useless message look worth its tokens.
    assert found >= (18 if behaviour == "indifferent" else 19)


def test_a_receiver_helped_on_one_kind_of_task_is_sent_to_on_that_kind_only():
    found = 0
    for seed in SEEDS:
        samples = simulated(PLANTED["helped"][0], seed=seed, kind="x")
        policy = fitted(samples + simulated(PLANTED["indifferent"][0], seed=seed, kind="y"))
        found += [rule.action for rule in policy.rules] == ["compress", "skip"]
        assert policy.choose("a", "b", "z")[::2] == ("compress", "the kind of task 'z'")
    assert found >= 18


def test_a_feature_that_changes_the_best_action_is_found_and_an_idle_one_is_not():
    def rates(size):
        return {"skip": 0.7, "compress": 0.55} if size < 500 else {"skip": 0.3, "compress": 0.8}

    for seed in range(10):
        policy = fitted(simulated(rates, seed=seed, count=200))
        assert [policy.choose("a", "b", "", {"size": size}).action for size in (100, 900)] == ["skip", "compress"]
        assert {name for rule in policy.rules for name in rule.below} == {"size"}
    assert policy.choose("a", "b")[::2] == ("compress", "a task without the feature 'size'")


def test_the_early_skip_needs_a_sample_that_supports_it_and_messages_that_do_not_help():
    def rule(alone, helped, count):
        scores = [(n < alone * count, n < helped * count) for n in range(count)]
        samples = [
            Sample(str(n), "a", "b", "", {}, {"skip": ActionOutcome(skip, 500), "compress": ActionOutcome(sent, 1600)})
            for n, (skip, sent) in enumerate(scores)
        ]
        return fitted(samples, thrift=0).rules[0], baselines.threshold_rule(samples).rules[0].action

    sure, _ = rule(0.92, 0.95, 100)
    assert sure.action == "skip" and sure.why.startswith("early skip")
    small, papers = rule(0.85, 0.95, 20)
    assert (small.action, papers) == ("compress", "skip")
    helps, papers = rule(0.9, 1.0, 200)
    assert (helps.action, papers) == ("compress", "skip")


def test_later_risk_counts_against_an_action():
    safe = simulated({"skip": 0.6, "compress": 0.6}, noise=0)
    risky = [replace(s, outcomes={**s.outcomes, "skip": replace(s.outcomes["skip"], risk=0.5)}) for s in safe]
    assert [fitted(samples).rules[0].action for samples in (safe, risky)] == ["skip", "compress"]


def test_gain_and_tax_add_up_to_the_net_effect():
    found = fitted(simulated({"skip": 0.5, "compress": 0.6}, noise=1, count=200)).rules[0].estimates
    assert found["compress"].tax > 0.1
    assert found["compress"].gain - found["compress"].tax == pytest.approx(
        found["compress"].score - found["skip"].score
    )


def test_an_action_that_is_not_on_offer_gives_way_to_the_next_best():
    policy = fitted(simulated({"skip": 0.6, "compress": 0.3, "raw": 0.95}))
    assert policy.choose("a", "b").action == "raw"
    assert policy.choose("a", "b", offered=("skip", "compress")).action == "skip"


def test_too_few_instances_always_send_however_many_steps_they_have():
    done = calibrate_samples(simulated(PLANTED["harmed"][0], count=8, steps=30))
    assert [rule.action for rule in done.policy.rules] == ["compress"]
    assert "Too few examples, so the policy always sends" in str(done)
    assert done.comparison[0].actions == {"compress": 240}


def test_the_comparison_counts_every_token_and_the_papers_deciding():
    samples = simulated(PLANTED["helped"][0], kind="x", count=60) + simulated(PLANTED["harmed"][0], kind="y", count=60)
    done = calibrate_samples(samples)
    rows = {row.name: row for row in done.comparison}
    assert rows["selector"].actions == {"skip": 60, "compress": 60}
    assert rows["selector"].tokens == (500 + 1600) / 2 and rows["selector"].saving == pytest.approx(1 - 1050 / 1600)
    assert rows["selector"].against_best_ci[0] > 0
    assert rows["always raw"].score == pytest.approx(sum(s.outcomes["raw"].score for s in samples) / 120)
    # On y it skips, after the sender's call, three probes without a message, and one each for compress and raw.
    papers = next(row for row in done.kinds["y"] if row.name == baselines.SCORE_RULE)
    assert (papers.deciding_tokens, papers.tokens) == (1000 + 3 * 500 + 600 + 1100, 4200 + 500)
    tokens = [point.tokens for point in done.curve.values()]
    assert tokens == sorted(tokens, reverse=True) and tokens[-1] < tokens[0]
    assert json.loads(json.dumps(done.to_json()))["best_fixed"] in rows


def test_no_instance_is_played_by_a_policy_that_saw_it():
    samples = simulated({"skip": 0.5, "compress": 0.5}, noise=0, count=30, steps=3)
    lucky = {"skip": ActionOutcome(0, 500), "compress": ActionOutcome(1, 1600)}
    done = calibrate_samples([*samples, *[Sample("lucky", "a", "b", "", {}, lucky)] * 3], thrift=0)
    # Only the lucky instance speaks for compress, so the policy that plays it has no reason to send.
    assert done.policy.rules[0].action == "compress"
    assert done.comparison[0].against_best == pytest.approx(-1 / 31)


def test_repeating_the_steps_of_an_instance_does_not_narrow_the_intervals():
    once, often = (calibrate_samples(simulated(PLANTED["helped"][0], count=30, steps=steps)) for steps in (1, 8))
    assert often.comparison[0].score_ci == pytest.approx(once.comparison[0].score_ci)
    assert often.policy.rules[0].why == once.policy.rules[0].why


def test_a_constant_policy_empty_messages_and_unpaired_examples_are_pointed_out():
    samples = simulated(PLANTED["harmed"][0], count=30)
    for n in range(4):
        samples[n] = replace(
            samples[n], outcomes={**samples[n].outcomes, "compress": ActionOutcome(0, 1600, empty=True)}
        )
    notes = " ".join(calibrate_samples([*samples, replace(samples[9], outcomes={"skip": ActionOutcome(1, 5)})]).notes)
    assert "4 of 30 messages were empty" in notes and "always skip" in notes and "some action: 1 example" in notes


def test_a_skip_on_weak_evidence_says_what_it_may_lose():
    scores = [(0, 1)] * 3 + [(1, 0)] * 2 + [(1, 1), (0, 0)] * 10
    samples = [
        Sample(str(n), "a", "b", "", {}, {"skip": ActionOutcome(alone, 500), "compress": ActionOutcome(told, 1600)})
        for n, (alone, told) in enumerate(scores)
    ]
    assert "a -> b is skipped, though its message may be worth up to 22 points" in calibrate_samples(samples).notes[0]


def test_a_policy_survives_its_file(tmp_path):
    policy = calibrate_samples(simulated(PLANTED["helped"][0], count=30, kind="größe")).policy
    policy.save(tmp_path / "policy.json")
    assert Policy.load(tmp_path / "policy.json") == policy


def test_the_first_version_of_the_file_still_opens():
    policy = Policy.load(FIXTURE)
    assert policy.choose("a", "b", "lookup", {"question_tokens": 3}).action == "skip"
    assert policy.choose("a", "b", "lookup", {"question_tokens": 30}, ("skip", "compress")).action == "compress"
    assert (policy.message_tokens, policy.models["a"]) == (128, "small")


HEAD = '{"format": "pactgraph.policy", "version": 1, '


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "it is empty"),
        (HEAD + '"rules": [', "not valid JSON .*line 1"),
        ("[" * 100_000, "not valid JSON"),
        ('{"format": "pactgraph.run"}', "is not a policy"),
        ('{"format": "pactgraph.policy", "version": 2}', "version 2.*Upgrade"),
        ('{"format": "pactgraph.policy", "rules": []}', '"version" must be'),
        (HEAD + '"notes": []}', 'no "rules"'),
        (HEAD + '"rules": {}}', '"rules" is {}, but it should be a list'),
        (HEAD + '"rules": [3]}', "in rule 1, the rule is 3"),
        (HEAD + '"rules": [{"action": "skip"}, {"action": "skp"}]}', "in rule 2, \"action\" is 'skp'.*'skip'"),
        (HEAD + '"rules": [{"sender": "a"}]}', 'in rule 1, "action" is missing'),
        (HEAD + '"rules": [{"action": "skip", "reciever": "b"}]}', '"reciever" is not a known key'),
        (HEAD + '"rules": [{"action": "skip", "action": "raw"}]}', "'action' is given twice"),
        (HEAD + '"rules": [{"action": "skip", "below": {"turn": NaN}}]}', '"below.turn" is nan'),
        (HEAD + '"rules": [], "message_tokens": 0}', '"message_tokens" is 0'),
    ],
    ids=lambda value: value[-30:],
)
def test_a_damaged_policy_names_its_fault(tmp_path, text, fault):
    (tmp_path / "policy.json").write_text(text)
    with pytest.raises(InputError, match=fault):
        Policy.load(tmp_path / "policy.json")


def test_the_first_rule_that_matches_decides():
    policy = Policy(rules=(Rule(sender="a", receiver="b", action="refresh"), Rule(sender="a", action="skip")))
    assert [policy.choose(*edge, "any").action for edge in ("ab", "ac", "bc")] == ["refresh", "skip", "compress"]


def test_a_tie_on_every_instance_is_not_certainty():
    done = calibrate_samples(simulated({"skip": 1, "compress": 1}, count=20))
    gaps = {row.name: row.against_best_ci for row in done.comparison}
    assert gaps["selector"] == gaps["always skip"] == (0, 0)
    assert gaps["always compress"] == pytest.approx((-0.168, 0.168), abs=0.001)


def test_a_message_is_never_said_to_be_worth_more_than_the_whole_score():
    samples = [*simulated({"skip": 0, "compress": 1}, count=1), *simulated({"skip": 1, "compress": 1}, count=2)[1:]]
    assert "worth up to 100 points" in " ".join(calibrate_samples(samples, fewest=2).notes)
