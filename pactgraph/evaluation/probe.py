"""The version of the prompts: a digest of what the built-in teams send, and conclude, on one fixed question.

A number would be left unraised some day, and a digest of the source would change with every comment.
"""

from collections.abc import Iterable
from contextvars import Context
from functools import cache
from itertools import product
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatResult
from langgraph.graph.state import CompiledStateGraph
from langsmith import tracing_context
from opentelemetry.trace import INVALID_SPAN
from pydantic import Field

from pactgraph.document import Document
from pactgraph.evaluation.fingerprint import digest
from pactgraph.evaluation.paper.study import Study
from pactgraph.evaluation.team_spec import TeamSpec
from pactgraph.graph.team import Team
from pactgraph.models.scripted import ScriptedModel
from pactgraph.models.small import SMALL, UNANNOUNCED
from pactgraph.turns.context import RUN

# Listed here, so that a release that adds a preset or a protocol leaves the version as it is.
_TEAMS = (
    *("pact", "textmas", "coa", "debate,turns=2", "solo"),
    *(f"pact,protocol={name},turns=2" for name in ("concise", "summary", "artifact", "pact:result")),
)
_QUESTION = "In which city was the Tern built?"
_DOCUMENTS = (
    Document(title="Tern", text="The Tern is a ship. It was built at Greywater. The Gull was built elsewhere."),
    Document(title="Yards", text="Redcliff is in the city of Lisbon. Greywater is in the city of Bergen."),
)
_FIELDS = "Action: I need to know a city.\nState: It was built at Greywater.\nResult: Greywater built it."
_REPLIES = (
    "To a: Find the yard.",
    f"<think>Greywater.</think>{_FIELDS}",
    f"{_FIELDS}\nSummary: It is Greywater.\nFinal Answer: unknown",
    f"{_FIELDS}\nFinal Answer: **Bergen**",
)


class _Recorder(ScriptedModel):
    asked: list[Any] = Field(default_factory=list)

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        form = kwargs.get("form")
        shape = form and [form.regex(), form.json_schema()]
        self.asked.append([[(message.type, message.text) for message in messages], shape, kwargs.get("thinking")])
        result = super()._generate(messages, *args, **kwargs)
        if kwargs.get("thinking") is False:
            # Or the user would be warned of a model that thinks when it is asked not to.
            message = result.generations[0].message
            message.content = message.text.rpartition("</think>")[2]
        return result


@cache
def prompts_version(study: Study | None = None) -> str:
    return _probe(TeamSpec.of(spec, spec, study) for spec in _TEAMS)


def template_version(team: Team) -> str:
    """For the parts with prompts of their own, so that a change to one concerns only the teams that use it."""
    graph = team.source
    specs = (
        ["pact,template=supervisor,turns=3"]
        if graph._arrangement and graph._arrangement.template == "supervisor"
        else []
    )
    reads = any(getattr(member, "reading_budget", None) for member in graph._members.values())
    if reads or graph._lean or graph.protocol.name == "numbered":
        specs += ["lean", "lean,pooled=true,reading_budget=10", "lean,template=debate,turns=2"]
    return _probe(TeamSpec.of(spec, spec) for spec in specs) if specs else ""


def _probe(entrants: Iterable[TeamSpec]) -> str:
    """A digest of these teams' requests and answers, with and without documents and aids. No real model is called."""
    # In an empty context, so that the caller's callbacks hear nothing of it.
    cases = product(entrants, (_DOCUMENTS, ()), (False, True))
    return digest([Context().run(_exchange, *case) for case in cases])


def _exchange(entrant: TeamSpec, documents: tuple[Document, ...], small: bool) -> list[Any]:
    # Agents that speak in parallel may call in any order, so each has a script of its own, and requests are sorted.
    model = _Recorder(script={}, cache=False, metadata={SMALL: small, UNANNOUNCED: True})
    team, _ = entrant.build(documents, model)
    model.script |= {name: (_REPLIES * 4)[n:] for n, name in enumerate(team.source.nodes)}
    with tracing_context(enabled=False), team._scoped(None, []) as config:
        # These runs are not the user's, and must not reach their traces or token metrics.
        trace = config["configurable"][RUN].trace
        trace._tracer, trace._instruments, trace.span = None, None, INVALID_SPAN
        *_, last = CompiledStateGraph.stream(team, {"question": _QUESTION}, config, stream_mode="values")
    return [sorted(map(digest, model.asked)), last["answer"]]
