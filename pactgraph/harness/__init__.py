"""PACT for coding agents: one rewrite of a chat history, as a function, as middleware and as a proxy."""
