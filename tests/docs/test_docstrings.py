"""The `>>>` examples in the package's docstrings run, in the same scratch folder as the manual's."""

import doctest
from importlib import import_module

import pytest
from folders import ROOT

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("pactgraph/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_examples_run(name, model):
    results = doctest.testmod(import_module(name), optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert results.attempted, "doctest reads no attribute docstring or nested function"
    assert not results.failed
