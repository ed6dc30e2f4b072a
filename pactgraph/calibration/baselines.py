"""The two rules of Xie et al. (arXiv 2610.03769), as policies, with the tokens that they spend on deciding."""

from collections.abc import Callable, Sequence
from statistics import fmean

from pactgraph.calibration import evidence
from pactgraph.calibration.fit import EARLY_SKIP
from pactgraph.calibration.sample import Sample
from pactgraph.decision import Action
from pactgraph.selector.policy import Policy, Rule

SCORE_RULE = "paper's score rule"
THRESHOLD_RULE = "paper's threshold rule"
METHOD = (
    "The paper's rules are fitted on the same examples. Its score rule takes the gain from calibrated scores here, "
    "not from first-token log-probabilities, and is charged an estimate of the probes that the paper makes to decide. "
    "Its threshold rule's rewrite counts as compress."
)

_TOKEN_WEIGHT = 1e-4
_BUDGET = 128
_UNREADABLE = 0.6
_COST_FACTORS = {"compress": 1.0, "escalate": 2.0, "refresh": 1.5}


def score_rule(samples: Sequence[Sample], message_tokens: int | None = None) -> Policy:
    """The highest of gain - tax - 0.0001 * cost. Gain and tax are clipped at 0, and cost leaves out the sender."""

    def choose(group: Sequence[Sample]) -> Action:
        found = {action: evidence.estimate(group, action) for action in group[0].outcomes}
        alone, full = found["skip"], found.get("raw")

        def score(action: Action) -> float:
            own, factor = found[action], _COST_FACTORS.get(action)
            cost = factor * (alone.tokens + (message_tokens or _BUDGET)) if factor else own.tokens
            tax = max(0, full.score - own.score) if full else 0
            return max(0, own.score - alone.score) - tax - _TOKEN_WEIGHT * cost

        return max(found, key=score)

    return _policy(samples, choose, SCORE_RULE)


def threshold_rule(samples: Sequence[Sample]) -> Policy:
    """Skip from a score of 80% alone, however small the sample. Escalate if most replies cannot be read."""

    def choose(group: Sequence[Sample]) -> Action:
        if fmean(sample.outcomes["skip"].score for sample in group) >= EARLY_SKIP:
            return "skip"
        unreadable = fmean(sample.outcomes["compress"].malformed for sample in group)
        return "escalate" if unreadable > _UNREADABLE and "escalate" in group[0].outcomes else "compress"

    return _policy(samples, choose, THRESHOLD_RULE)


def probing(sample: Sample, chosen: Action) -> int:
    """What the score rule spends before it acts: every message, and a probe of each action with and without it.

    A probe is taken to cost what the receiver's call did.
    """
    outcomes = sample.outcomes
    written = sum(outcomes[action].sender_tokens for action in ("compress", "refresh") if action in outcomes)
    probes = sum(o.tokens - o.sender_tokens for action, o in outcomes.items() if action != "skip")
    return max(0, written - outcomes[chosen].sender_tokens) + probes + len(outcomes) * outcomes["skip"].tokens


def discarded(sample: Sample, chosen: Action) -> int:
    """The threshold rule escalates after a call to the ordinary receiver, whose reply it throws away."""
    first = sample.outcomes["compress"]
    return first.tokens - first.sender_tokens if chosen == "escalate" else 0


def _policy(samples: Sequence[Sample], choose: Callable[[Sequence[Sample]], Action], why: str) -> Policy:
    rules = (
        Rule(sender=sender, receiver=receiver, kind=kind, action=choose(group), why=f"the {why}")
        for (sender, receiver, kind), group in evidence.grouped(samples).items()
    )
    return Policy(rules=tuple(rules))
