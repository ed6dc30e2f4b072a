"""Shorten a coding agent's chat history: as a function, as middleware, and replayed over recorded runs."""
