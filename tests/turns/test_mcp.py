"""Tools of a real MCP server, through langchain-mcp-adapters."""

import asyncio
import json
import sys

import mcp_server
import pytest
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools
from members import KINDS, member
from scripts import calls, pact
from stub_server import StubServer

from pactgraph import ScriptedModel, load_model, pipeline

pytestmark = pytest.mark.slow
CLIENT = MultiServerMCPClient(
    {"harbour": {"transport": "stdio", "command": sys.executable, "args": [mcp_server.__file__]}}
)


def test_a_sync_run_calls_them_and_quotes_the_result():
    model = ScriptedModel([calls("depth", berth=4), pact(state="Berth 4 is 12 m deep.")])
    out = pipeline([member("plain", model, asyncio.run(CLIENT.get_tools()))]).invoke({"question": "How deep?"})
    assert out["channel"].messages[0].grounded


def test_text_errors_images_and_links_reach_a_model_server_within_one_session():
    asked = [("depth", '{"berth": 4}'), ("depth", '{"berth": 40}'), ("chart", "{}")]
    wanted = [{"id": f"c{n}", "function": {"name": name, "arguments": args}} for n, (name, args) in enumerate(asked)]

    def reply(body):
        return pact(answer="12 m") if len(body["messages"]) > 2 else {"tool_calls": wanted}

    async def run():
        async with CLIENT.session("harbour") as session:
            tools = await load_mcp_tools(session)
            teams = [pipeline([member(kind, load_model(f"openai:stub@{server.url}"), tools)]) for kind in KINDS]
            return [(await team.ainvoke({"question": "How deep?"}))["answer"] for team in teams]

    with StubServer(reply) as server:
        assert asyncio.run(run()) == ["12 m"] * 3
    for body in server.requests[1::2]:
        depth, error, chart, attached = body["messages"][-4:]
        assert depth["content"] == "Berth 4 is 12 m deep."
        assert "api_key=***" in error["content"]
        assert "The chart of 2024." in chart["content"]
        assert all(link in json.dumps(body) for link in ("file:///tides.pdf", "https://harbour.invalid/rules.pdf"))
        assert {"type": "image_url", "image_url": {"url": "data:image/png;base64,Y2hhcnQ="}} in attached["content"]
