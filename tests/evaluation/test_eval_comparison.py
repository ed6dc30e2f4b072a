"""An eval's means, intervals and verdicts, on rows with known values."""

import pytest

from pactgraph.evaluation.comparison import summaries
from pactgraph.evaluation.row import Row
from pactgraph.ledger import Usage


def rows(team, scores, tokens=100, seed=0):
    usage = Usage(calls=1, input_tokens=tokens)
    return [Row(team=team, item=str(n), seed=seed, gold="", score=s, usage=usage) for n, s in enumerate(scores)]


def compared(first, second):
    return summaries(["a", "b"], [*first, *second], len(first))[1].difference


def test_the_interval_is_the_binomials():
    (team,) = summaries(["a"], rows("a", [0, 1] * 50), 100)
    assert (team.score, team.score_ci) == (0.5, pytest.approx((0.40, 0.60), abs=0.011))


def test_equal_scores_claim_no_certainty():
    assert summaries(["a"], rows("a", [0] * 10), 10)[0].score_ci == pytest.approx((0, 0.3085), abs=1e-4)


def test_ties_claim_no_certainty():
    assert compared(rows("a", [0] * 20), rows("b", [0] * 20)).score.ci == pytest.approx((-0.1684, 0.1684), abs=1e-4)


def test_more_seeds_are_not_more_items():
    once, often = rows("a", [0, 1] * 10), [row for seed in range(8) for row in rows("a", [0, 1] * 10, seed=seed)]
    assert summaries(["a"], once, 20)[0].score_ci == summaries(["a"], often, 160)[0].score_ci


def test_pairing_finds_a_small_steady_gain():
    scores = [0.1, 0.8] * 10
    found = compared(rows("a", scores), rows("b", [score + 0.05 for score in scores], tokens=60))
    assert (found.score.ci, found.score.verdict) == (pytest.approx((0.05, 0.05)), "higher")
    assert (found.tokens.mean, found.tokens.verdict, found.tokens_change) == (-40, "lower", pytest.approx(-0.4))


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ([0] * 9, [1] * 9, "too few items to tell"),
        ([0, 1] * 10, [1, 0] * 10, "within noise"),
        ([0] * 40, [1] * 5 + [0] * 35, "within noise"),
        ([0] * 40, [1] * 6 + [0] * 34, "higher"),
    ],
)
def test_verdicts(first, second, verdict):
    assert compared(rows("a", first), rows("b", second)).score.verdict == verdict


def test_only_runs_that_both_finished_are_compared():
    found = compared(rows("a", [None, 1, 0.5]) + rows("a", [None, 0, 0], seed=1), rows("b", [1, None, 0.75]))
    assert (found.n, found.score.mean) == (1, 0.25)
    assert compared(rows("a", [None]), rows("b", [1])) is None
