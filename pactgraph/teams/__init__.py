"""The teams that `pactgraph run` knows as `code` and `research`, and the nodes that they are built from."""
