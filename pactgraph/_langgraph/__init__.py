"""Every use of LangGraph's or LangChain's internals. tests/_langgraph/ fails when a library changes one."""
