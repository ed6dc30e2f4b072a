"""How policies did on the same unseen examples, with 95% intervals from resampling instances."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from pactgraph.base.record import Record
from pactgraph.decision import ACTIONS, Action
from pactgraph.evaluation.bootstrap import DIFFERENCE, SHARE, Interval, Totals, ratio_interval

SELECTOR = "selector"


def always(action: Action) -> str:
    return f"always {action}"


@dataclass(frozen=True)
class Play:
    """One policy on one example."""

    instance: str
    kind: str
    score: float
    tokens: int
    actions: tuple[Action, ...]
    deciding: int = 0
    """Spent on choosing the actions, on top of `tokens`."""


class PolicySummary(Record):
    name: str
    examples: int
    instances: int
    score: float
    score_ci: Interval
    against_best: float
    """Its score less that of the best fixed action."""
    against_best_ci: Interval
    tokens: float
    """For each example, with every call counted."""
    deciding_tokens: float
    """The part of `tokens` spent on deciding."""
    saving: float
    """The share of always-compress's tokens that it saves."""
    saving_ci: Interval
    actions: dict[Action, int]


def best_fixed(plays: Mapping[str, Sequence[Play]]) -> str:
    fixed = [name for name in map(always, ACTIONS) if name in plays]
    return max(fixed, key=lambda name: fmean(play.score for play in plays[name]))


def standings(plays: Mapping[str, Sequence[Play]]) -> tuple[PolicySummary, ...]:
    """Every policy has played the same examples in the same order. One of them is always-compress."""
    best, base = plays[best_fixed(plays)], plays[always("compress")]
    totals = partial(Totals.of, instances=[play.instance for play in base])
    base_tokens = totals(max(1, play.tokens) for play in base)

    def standing(name: str, own: Sequence[Play]) -> PolicySummary:
        scores, tokens = totals(play.score for play in own), totals(play.tokens + play.deciding for play in own)
        leads = totals(play.score - other.score for play, other in zip(own, best, strict=True))
        constant = len({play.score for play in own}) == 1
        # One that took the best fixed action throughout does not differ from it, however few the instances.
        differs = any(play.actions != other.actions for play, other in zip(own, best, strict=True))
        least, most = ratio_interval(tokens.sums, base_tokens.sums)
        taken = Counter(action for play in own for action in play.actions)
        return PolicySummary(
            name=name,
            examples=len(own),
            instances=len(scores.sums),
            score=scores.mean,
            score_ci=scores.interval(SHARE if constant else None),
            against_best=leads.mean,
            against_best_ci=leads.interval(DIFFERENCE if differs else None),
            tokens=tokens.mean,
            deciding_tokens=fmean(play.deciding for play in own),
            saving=1 - sum(tokens.sums) / sum(base_tokens.sums),
            saving_ci=(1 - most, 1 - least),
            actions={action: taken[action] for action in ACTIONS if taken[action]},
        )

    return tuple(standing(name, own) for name, own in plays.items())
