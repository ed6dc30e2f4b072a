import json

import pytest

from pactgraph.models.prices.table import HostedModel
from pactgraph.proxy.exchange import Exchange

USAGE = {"input_tokens": 10, "output_tokens": 1}


@pytest.mark.parametrize(
    ("reply", "tier"),
    [
        ({"instructions": "x" * 20_000, "service_tier": "flex", "tools": "x" * 20_000, "usage": USAGE}, "flex"),
        ({"content": [{"input": {"speed": "fast"}}], "usage": USAGE}, ""),
        ({"content": [{"input": {"service_tier": "flex"}}], "usage": {**USAGE, "service_tier": "standard"}}, ""),
        ({"usage": {**USAGE, "speed": "fast", "service_tier": "standard"}}, "fast"),
    ],
)
def test_the_tier_is_the_providers_own_word_wherever_it_stands(reply, tier):
    exchange, data = Exchange("POST", "/", model=HostedModel("m")), json.dumps(reply).encode()
    for start in range(0, len(data), 17):
        exchange.saw(data[start : start + 17])
    assert exchange.reported().response_metadata["service_tier"] == tier
