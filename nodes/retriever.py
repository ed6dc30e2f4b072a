"""A node that finds the passages of a folder that bear on the question."""

from pactgraph.teams.retriever import MAX_CHARS, PASSAGE_CHARS, deal, retriever

__all__ = ["MAX_CHARS", "PASSAGE_CHARS", "deal", "retriever"]
