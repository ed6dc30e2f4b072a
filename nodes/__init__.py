"""Reusable nodes, written on pactgraph's public API. They are not installed: copy the ones you need."""
