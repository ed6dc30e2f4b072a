"""The ledger, the run and the spans of an app that was written without pactgraph.

`callback` takes LangChain's events, `watch` follows one run, and `names` says whose each step is. `parts` finds the
text in states and prompts, `provenance` who wrote it (with `index`), and `calls` what a call cost.
"""

from pactgraph.measure.callback import Measure

__all__ = ["Measure"]
