"""From a `PactGraph` to the compiled LangGraph graph that runs."""
