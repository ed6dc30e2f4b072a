"""Jobs of any kind, several servers, and what lets a folder outlive an upgrade."""

import inspect
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from stub_server import Raw, StubServer
from test_eval import asked, dataset, folder, knowing  # noqa: F401

from pactgraph import InputError, PactError, evaluate, presets
from pactgraph.cli import main
from pactgraph.evaluation.probe import prompts_version
from pactgraph.evaluation.runner import Attempt, Runner
from pactgraph.protocols import pact, reply_format
from pactgraph.templates import supervisor
from pactgraph.tracing import setup


def test_jobs_of_another_kind_skip_what_is_finished_and_retry_last():
    async def job(model):
        return Attempt(SimpleNamespace(error="", stored=lambda error: {"done": True}))

    saved, files = [], {name: Path(name) for name in "abcd"}
    Runner(concurrency=1, progress=False).run(
        Path("out"),
        dict.fromkeys(files.values(), job),
        finished=[files["b"]],
        failed=[files["a"]],
        ended=lambda file, made: saved.append(file.name),
    )
    assert saved == ["c", "d", "a"]
    assert {path.name: json.loads(path.read_text()) for path in Path("out").iterdir()} == {
        name: {"done": True} for name in "acd"
    }


def bergen(body):
    return "Final Answer: Bergen"


def on(*servers):
    urls = [part for server in servers for part in ("--base-url", server.url)]
    return ["eval", "qa", "--data", "q.csv", "--team", "coa", "--model", "openai:stub", "--json", *urls]


def test_servers_share_the_runs_and_give_the_figures_of_one(capsys):
    with StubServer(bergen) as first, StubServer(bergen) as second:
        assert main([*on(first, second), "--out", "two"]) == 0
        shared, items = json.loads(capsys.readouterr().out), [set(map(asked, s.requests)) for s in (first, second)]
        assert main([*on(first), "--out", "one"]) == 0
    assert {**shared, "folder": "one"} == json.loads(capsys.readouterr().out)
    assert min(map(len, items)) >= 4 and not items[0] & items[1]


def test_a_server_that_is_down_is_dropped_and_the_last_stops_the_eval(capsys):
    with StubServer(bergen) as good:
        with StubServer() as gone:
            pass
        assert main(on(gone, good)) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out)["teams"][0]["n"], err.count("Going on without that server")) == (12, 1)
    with pytest.raises(PactError, match=r"Cannot connect.*The eval stopped"):
        evaluate(dataset(), "solo", model=[f"openai:stub@{server.url}" for server in (gone, good)])


def test_a_server_that_fails_every_run_is_dropped():
    with StubServer(bergen) as good, StubServer(lambda body: Raw(400, {"error": "No."})) as bad:
        models = [f"openai:stub@{server.url}" for server in (bad, good)]
        (team,) = evaluate(dataset(30), "solo", model=models, concurrency=1).teams
    assert (team.n, team.errors) == (22, 8)


def test_servers_must_hold_the_same_model(capsys):
    with StubServer() as first, StubServer() as second:
        with pytest.raises(InputError, match="only the URLs may differ"):
            evaluate(dataset(), "solo", model=[f"openai:one@{first.url}", f"openai:two@{second.url}"])
        assert main([*on(first, second), "--model", f"openai:stub@{first.url}"]) == 2
    assert "no @URL" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setitem(presets.ROLES["pipeline"], "critic", "Be kind."),
        lambda patch: patch.setitem(reply_format.ASKS, "may", "Go on."),
        lambda patch: patch.setattr(reply_format, "REPAIR", "Again."),
        lambda patch: patch.setattr(pact, "_QUOTE", "quotes your {sources}"),
    ],
)
def test_the_prompts_version_follows_the_prompts(change, monkeypatch):
    before = prompts_version()
    change(monkeypatch)
    assert prompts_version.__wrapped__() != before


def test_a_change_to_the_supervisors_prompts_restarts_only_its_teams(monkeypatch):
    model, teams = knowing(), ["solo", "pact,template=supervisor"]
    evaluate(dataset(1), teams, model=model, out="out")
    monkeypatch.setitem(sys.modules[supervisor.__module__]._ASKS, "may", "Go on.")
    prompts_version.cache_clear()
    evaluate(dataset(1), teams, model=model, out="out")
    assert {name: len(made) for name, made in model.requests_by.items()} == {"solo": 1, "lead": 2}


@pytest.mark.slow
def test_the_prompts_version_is_the_same_in_another_process():
    code = "from pactgraph.evaluation.probe import prompts_version as v; print(v())"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert printed.stdout.strip() == prompts_version()


def test_a_folder_outlives_a_change_to_pactgraphs_source(monkeypatch):
    model, teams = knowing(), ["pact", "debate,turns=1", "solo"]
    evaluate(dataset(1), teams, model=model, out="out")
    made, source, text = len(model.requests), inspect.getsource, Path.read_text
    monkeypatch.setattr(inspect, "getsource", lambda value: f"# new\n{source(value)}")
    monkeypatch.setattr(Path, "read_text", lambda path, **more: text(path, **more) + "#" * (path.suffix == ".py"))
    prompts_version.cache_clear()
    evaluate(dataset(1), teams, model=model, out="out")
    assert len(model.requests) == made


def test_the_probe_reaches_no_trace_metric_or_callback(monkeypatch):
    spans, metrics, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    meters = MeterProvider(metric_readers=[metrics])
    monkeypatch.setattr(setup, "providers", lambda: (tracers, meters))
    with get_usage_metadata_callback() as callback:
        callback.on_llm_end = lambda *args, **kwargs: callback.usage_metadata.update(heard=1)
        prompts_version.__wrapped__()
    assert (spans.get_finished_spans(), metrics.get_metrics_data(), callback.usage_metadata) == ((), None, {})
