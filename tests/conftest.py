import os
import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in ("PACTGRAPH_MODEL", "PACTGRAPH_TIMEOUT", "PACTGRAPH_DEBUG", "OPENAI_BASE_URL", "VLLM_BASE_URL"):
    os.environ.pop(name, None)
for name in [name for name in os.environ if name.startswith(("OTEL_", "PACTGRAPH_SAVE_", "PACTGRAPH_TAGS"))]:
    del os.environ[name]
os.environ["LANGSMITH_TRACING"] = "false"


def pytest_sessionstart():
    # A shell's background job ignores SIGINT, and the commands that the tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    if os.environ.get("PACTGRAPH_TEST_MODELS") != "1":
        for item in items:
            if item.get_closest_marker("model"):
                item.add_marker(pytest.mark.skip(reason="runs a real model: use `make test-models`"))


@pytest.fixture(params=["sync", "async"])
def ask(request):
    """Run a graph, once through invoke and once through ainvoke."""
    import asyncio

    def run(graph, given="What is it?", config=None, **options):
        given = {"question": given} if isinstance(given, str) else given
        if request.param == "sync":
            return graph.invoke(given, config, **options)
        return asyncio.run(graph.ainvoke(given, config, **options))

    return run


@pytest.fixture
def saved_runs(tmp_path, monkeypatch):
    """The folder in which every run of the test is saved."""
    monkeypatch.setattr("pactgraph.archive.saving._chosen", [])
    monkeypatch.setenv("PACTGRAPH_SAVE_RUNS", str(tmp_path / "runs"))
    return tmp_path / "runs"


@pytest.fixture(scope="session")
def postgres():
    from postgres import running_postgres

    with running_postgres() as url:
        yield url
