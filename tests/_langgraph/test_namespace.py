from langgraph.graph import START, MessagesState, StateGraph

from pactgraph._langgraph.namespace import enclosing_node


def graph_of(name, node):
    return StateGraph(MessagesState).add_node(name, node).add_edge(START, name).compile()


def test_the_namespace_names_the_node_around_a_graph_each_time_it_runs():
    seen = []
    inner = graph_of("inner", lambda state, config: seen.append(enclosing_node(config["metadata"])))
    inner.invoke({"messages": []})
    graph_of("outer", lambda state: inner.invoke(state) and inner.invoke(state)).invoke({"messages": ["hi"]})
    assert seen == [None, "outer", "outer"]
