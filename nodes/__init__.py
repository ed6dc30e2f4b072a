"""The nodes of `pactgraph.teams`, for the graphs in this checkout."""
