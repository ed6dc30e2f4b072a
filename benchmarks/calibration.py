"""How often calibration finds a planted behaviour, by the number of instances. No model is involved.

python benchmarks/calibration.py

A task is equally hard under every action, except that one reply in ten is drawn afresh. Each task has two features
that make no difference, and a policy that splits on one counts as wrong.
"""

import random

from pactgraph.calibration.fit import THRIFT, Fitter
from pactgraph.calibration.sample import ActionOutcome, Sample
from pactgraph.decision import Action

SEEDS = 200
SIZES = (20, 50, 150)
TOKENS = {"skip": 500, "compress": 1600, "raw": 1100, "escalate": 1650, "refresh": 1700}

Behaviour = tuple[dict[Action, float], Action]
HELPED: Behaviour = {"skip": 0.4, "compress": 0.7, "raw": 0.45}, "compress"
INDIFFERENT: Behaviour = {"skip": 0.6, "compress": 0.6, "raw": 0.6}, "skip"
PLANTED: dict[str, list[Behaviour]] = {
    "Helped by 30 points": [HELPED],
    "Helped by 10 points": [({"skip": 0.6, "compress": 0.7, "raw": 0.6}, "compress")],
    "Harmed by 25 points": [({"skip": 0.7, "compress": 0.45, "raw": 0.5}, "skip")],
    "Indifferent": [INDIFFERENT],
    "Helped on one kind of two": [HELPED, INDIFFERENT],
    "Needs the raw context": [({"skip": 0.3, "compress": 0.5, "raw": 0.8}, "raw")],
    "Needs a stronger model": [({"skip": 0.2, "compress": 0.25, "raw": 0.2, "escalate": 0.7}, "escalate")],
    "Needs a refresh": [({"skip": 0.3, "compress": 0.35, "raw": 0.3, "refresh": 0.7}, "refresh")],
}


def is_found(kinds: list[Behaviour], size: int, seed: int) -> bool:
    dice, samples = random.Random(seed), []
    for kind, (rates, _) in enumerate(kinds):
        for n in range(size):
            hardness, features = dice.random(), {"one": dice.random(), "two": dice.random()}
            draws = {action: dice.random() if dice.random() < 0.1 else hardness for action in rates}
            outcomes = {action: ActionOutcome(draws[action] < rate, TOKENS[action]) for action, rate in rates.items()}
            samples.append(Sample(f"{kind} {n}", "a", "b", str(kind), features, outcomes))
    rules = Fitter.at(THRIFT, TOKENS["compress"]).rules(samples)
    return [rule.action for rule in rules] == [right for _, right in kinds]


if __name__ == "__main__":
    print("| Receiver |", " | ".join(f"{size} instances" for size in SIZES), "|\n|---|" + "---|" * len(SIZES))
    for name, kinds in PLANTED.items():
        shares = (sum(is_found(kinds, size, seed) for seed in range(SEEDS)) / SEEDS for size in SIZES)
        print(f"| {name} |", " | ".join(f"{share:.1%}" for share in shares), "|")
