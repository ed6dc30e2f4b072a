"""The American Invitational Mathematics Examination, whose answers are integers from 0 to 999."""

import re
from dataclasses import replace
from random import Random

from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow
from pactgraph.evaluation.datasets.source import DatasetSpec, HubFiles
from pactgraph.evaluation.item import AnswerScorer, Item
from pactgraph.evaluation.scoring import same_integer

REQUEST = "Give the final answer as one integer from 0 to 999, and nothing else."


def _item(row: DataRow, _: Random) -> Item:
    problem, answer = row.text("problem"), row.text("answer")
    integer = re.fullmatch(r"0*([0-9]{1,3})(?:\.0+|\^\{?\\circ\}?)?", answer)
    if not integer:
        raise BadRow(f"the answer must be an integer from 0 to 999, not {answer!r:.60}")
    return Item(row.text("id", optional=True), f"{problem}\n\n{REQUEST}", integer[1])


AIME_2024 = DatasetSpec(
    metric="accuracy",
    score=AnswerScorer(same_integer),
    columns=Columns(required=("problem", "answer"), optional=("id",), spellings={"problem": "problem|question"}),
    item=_item,
    hub=HubFiles("HuggingFaceH4/aime_2024", "data/train-*.parquet"),
)
AIME_2025 = replace(AIME_2024, hub=HubFiles("yentinglin/aime_2025", "data/train-*.parquet"))
