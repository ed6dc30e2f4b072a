"""One of the paper's studies on one data set: its teams, limits, sampling and scoring."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel

from pactgraph.errors import InputError
from pactgraph.evaluation.datasets import aime, choice, qa
from pactgraph.evaluation.item import AnswerScorer, Dataset
from pactgraph.evaluation.scoring import token_f1
from pactgraph.models.dialects import refused_sampling
from pactgraph.models.engine import Engine

TEAMS: Mapping[str, Mapping[str, str]] = {
    "main": {name: name for name in ("textmas", "coa", "debate", "pact")},
    "strategies": {
        name: f"textmas,protocol={name}" for name in ("full", "concise", "conclusion", "summary", "artifact")
    },
    "fields": {
        "pact": "pact",
        "no-action": "pact,protocol=pact:state,result",
        "no-state": "pact,protocol=pact:action,result",
        "result-only": "pact,protocol=pact:result",
    },
}
"""For each study, its teams' names and specs. The first is the one that the others are compared with."""

FIRST_SEED = 42
_F1 = AnswerScorer(partial(token_f1, yes_no_rule=False))


class Benchmark(NamedTuple):
    items: int
    max_tokens: int
    seeds: int
    split_evidence: bool


BENCHMARKS = {
    "hotpotqa": Benchmark(7405, 4096, 1, True),
    "2wiki": Benchmark(12576, 4096, 1, True),
    "aime24": Benchmark(30, 32768, 8, False),
    "aime25": Benchmark(30, 32768, 8, False),
    "gpqa": Benchmark(198, 8192, 8, False),
    "openbookqa": Benchmark(1000, 2048, 1, False),
}
_STAND_IN = BENCHMARKS["hotpotqa"]
"""A data set that the paper lacks takes the settings of this one."""


@dataclass(frozen=True)
class Study:
    name: str
    dataset: str

    @classmethod
    def of(cls, paper: bool | str, dataset: str) -> "Study":
        name = "main" if paper is True else paper
        if not isinstance(name, str) or name not in TEAMS:
            raise InputError(f"The paper has no study {name!r}. Choose one of: {', '.join(TEAMS)}.")
        return cls(name, dataset)

    @property
    def teams(self) -> Mapping[str, str]:
        return TEAMS[self.name]

    @property
    def benchmark(self) -> Benchmark:
        return BENCHMARKS.get(self.dataset, _STAND_IN)

    @property
    def dialogue(self) -> dict[str, Any]:
        """A dialogue's limit and stop rule."""
        return {"turns": 8, "early_stop": True} if self.name == "strategies" else {"turns": 4, "early_stop": False}

    @property
    def sampling(self) -> dict[str, Any]:
        longer = self.name == "strategies" and self.benchmark.split_evidence
        return {"max_tokens": 8192 if longer else self.benchmark.max_tokens, "temperature": 0.6, "top_p": 0.95}

    def tuned(self, model: BaseChatModel) -> BaseChatModel:
        """A copy of the model with the paper's value for each setting that it takes, and that the user left alone."""
        free = {name for name in type(model).model_fields if name not in model.model_fields_set}
        free -= set() if isinstance(model, Engine) else refused_sampling(model)
        update = {name: value for name, value in {**self.sampling, "seed": FIRST_SEED}.items() if name in free}
        if isinstance(model, Engine) and "seed" not in type(model).model_fields:
            update["extra_body"] = {"seed": FIRST_SEED, **model.extra_body}
        return model.model_copy(update=update)

    def as_asked(self, dataset: Dataset) -> Dataset:
        """Without the request for a minimal answer, and with the paper's F1."""
        items = tuple(replace(item, question=_without_request(item.question)) for item in dataset.items)
        has_own_f1 = self.dataset in BENCHMARKS and self.benchmark.split_evidence
        return replace(dataset, items=items, score=_F1 if has_own_f1 else dataset.score)


def _without_request(question: str) -> str:
    for request in (qa.REQUEST, aime.REQUEST, choice.REQUEST):
        question = question.removesuffix(f"\n\n{request}")
    return question
