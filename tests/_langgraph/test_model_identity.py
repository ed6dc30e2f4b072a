"""LangChain still describes a chat model through the private names that resume keys are made from."""

import asyncio

from langchain_core.language_models import FakeListChatModel, GenericFakeChatModel
from langchain_core.messages import HumanMessage
from langchain_core.tracers.context import collect_runs

from pactgraph._langgraph.models import generate, identifying_params, provider
from pactgraph.base.effects import arun, run


def test_they_are_what_langchain_publishes_about_its_own_model():
    model = FakeListChatModel(responses=["Hello."])
    assert (identifying_params(model), provider(model)) == ({"responses": ["Hello."]}, "fake-list-chat-model")
    assert model.asdict() == {**identifying_params(model), "_type": provider(model)}


def test_a_model_that_names_no_settings_has_none():
    assert identifying_params(GenericFakeChatModel(messages=iter([]))) == {}


def test_generate_calls_a_model_unseen_by_callbacks():
    model, asked = FakeListChatModel(responses=["Hello."]), [HumanMessage("Hi.")]
    with collect_runs() as seen:
        replies = [run(generate(model, asked)), asyncio.run(arun(generate(model, asked))), model.invoke(asked)]
    assert ([reply.text for reply in replies], len(seen.traced_runs)) == (["Hello."] * 3, 1)
