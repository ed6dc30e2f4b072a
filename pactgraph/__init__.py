"""Agent teams on LangGraph that hand each other short typed messages, with the tokens on every edge in view."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pactgraph.agent import Agent
    from pactgraph.archive.saving import save_runs
    from pactgraph.calibration.calibrate import calibrate
    from pactgraph.calibration.diagnosis.diagnosis import diagnose
    from pactgraph.channel import Channel
    from pactgraph.compaction.messages import rewrite_history
    from pactgraph.compaction.middleware import HistoryMiddleware
    from pactgraph.document import Document
    from pactgraph.errors import InputError, ModelError, PactError
    from pactgraph.evaluation.evaluate import evaluate
    from pactgraph.graph.as_tool import as_tool
    from pactgraph.graph.builder import PactGraph
    from pactgraph.graph.state import TeamState
    from pactgraph.graph.team import Team
    from pactgraph.ledger import Ledger
    from pactgraph.measure import Measure
    from pactgraph.message import Citation, PactMessage
    from pactgraph.models import load_model
    from pactgraph.models.prices.rates import Prices
    from pactgraph.models.scripted import ScriptedModel
    from pactgraph.presets import preset
    from pactgraph.protocols.base import EdgeProtocol, TurnView
    from pactgraph.protocols.baselines import Summary
    from pactgraph.protocols.form import Field, Form
    from pactgraph.protocols.pact import Pact
    from pactgraph.protocols.reply import Reply
    from pactgraph.protocols.rules import TeamRules
    from pactgraph.report import write_report
    from pactgraph.run import Run
    from pactgraph.selector.policy import Policy
    from pactgraph.selector.selector import Selector
    from pactgraph.spend.spend import Spend
    from pactgraph.task import Edit, Step, TaskState, TaskUpdate
    from pactgraph.templates.debate import debate
    from pactgraph.templates.dialogue import dialogue
    from pactgraph.templates.pipeline import pipeline
    from pactgraph.templates.supervisor import supervisor
    from pactgraph.tracing.setup import enable_tracing
    from pactgraph.workspace.folder import Workspace
    from pactgraph.workspace.plan import plan_tools

# Names load on first use, so that `pactgraph --help` does not wait for LangGraph.
_EXPORTS = {
    "agent": "Agent",
    "archive.saving": "save_runs",
    "channel": "Channel",
    "document": "Document",
    "errors": "InputError ModelError PactError",
    "evaluation.evaluate": "evaluate",
    "protocols.form": "Field Form",
    "graph.builder": "PactGraph",
    "compaction.messages": "rewrite_history",
    "compaction.middleware": "HistoryMiddleware",
    "ledger": "Ledger",
    "measure": "Measure",
    "message": "Citation PactMessage",
    "models": "load_model",
    "models.scripted": "ScriptedModel",
    "presets": "preset",
    "protocols.base": "EdgeProtocol TurnView",
    "protocols.baselines": "Summary",
    "protocols.pact": "Pact",
    "protocols.reply": "Reply",
    "protocols.rules": "TeamRules",
    "models.prices.rates": "Prices",
    "report": "write_report",
    "run": "Run",
    "calibration.diagnosis.diagnosis": "diagnose",
    "calibration.calibrate": "calibrate",
    "selector.policy": "Policy",
    "selector.selector": "Selector",
    "spend.spend": "Spend",
    "graph.state": "TeamState",
    "task": "Edit Step TaskState TaskUpdate",
    "graph.team": "Team",
    "templates": "debate dialogue pipeline supervisor",
    "graph.as_tool": "as_tool",
    "tracing.setup": "enable_tracing",
    "workspace.folder": "Workspace",
    "workspace.plan": "plan_tools",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = [
    "Agent", "Channel", "Citation", "Document", "EdgeProtocol", "Edit", "Field", "Form", "HistoryMiddleware",
    "InputError", "Ledger", "Measure", "ModelError", "Pact", "PactError", "PactGraph", "PactMessage", "Policy",
    "Prices", "Reply", "Run", "ScriptedModel", "Selector", "Spend", "Step", "Summary", "TaskState", "TaskUpdate",
    "Team", "TeamRules", "TeamState", "TurnView", "Workspace", "as_tool", "calibrate", "debate", "diagnose", "dialogue",
    "enable_tracing", "evaluate", "load_model", "pipeline", "plan_tools", "preset", "rewrite_history", "save_runs",
    "supervisor", "write_report",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'pactgraph' has no attribute {name!r}")
        return getattr(import_module(f"pactgraph.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return list(__all__)
