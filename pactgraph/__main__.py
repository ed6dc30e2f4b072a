from pactgraph.cli import entry

entry()
