"""A small data set for evals."""

from pactgraph.evaluation.item import Dataset, Item


def exact(answer, item):
    return float(answer == item.answer)


def dataset(size=3, **fields):
    return Dataset("own", "accuracy", tuple(Item(f"i{n}", f"Q{n}?", "Bergen", **fields) for n in range(size)), exact)
