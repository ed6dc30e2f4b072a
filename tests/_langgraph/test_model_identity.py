"""LangChain still describes a chat model through the private names that resume keys are made from."""

from langchain_core.language_models import FakeListChatModel, GenericFakeChatModel

from pactgraph._langgraph.models import identifying_params, provider


def test_they_are_what_langchain_publishes_about_its_own_model():
    model = FakeListChatModel(responses=["Hello."])
    assert (identifying_params(model), provider(model)) == ({"responses": ["Hello."]}, "fake-list-chat-model")
    assert model.asdict() == {**identifying_params(model), "_type": provider(model)}


def test_a_model_that_names_no_settings_has_none():
    assert identifying_params(GenericFakeChatModel(messages=iter([]))) == {}
