import json

import pytest

from pactgraph.base.json_text import MAX_DEPTH, parse_json


def nested(depth, opening="[", closing="]"):
    return opening * depth + "1" + closing * depth


@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 900, 100_000])
@pytest.mark.parametrize("brackets", [("[", "]"), ('{"a":', "}")])
def test_too_deep_a_value_is_a_syntax_error(depth, brackets):
    with pytest.raises(json.JSONDecodeError, match="Nested too deeply"):
        parse_json(nested(depth, *brackets))


@pytest.mark.parametrize("text", [nested(MAX_DEPTH), json.dumps([[]] * 500), json.dumps("[" * 500), b'{"a": 1}'])
def test_many_brackets_alone_are_no_fault(text):
    assert parse_json(text) == json.loads(text)
