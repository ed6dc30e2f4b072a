"""The server that compacts a coding agent's history on its way to the provider."""
