"""The released names and arguments. Add to these freely; removing or changing one breaks users' programs."""

import inspect

import pytest

import pactgraph

TEMPLATE = "agents * model protocol history turns budget selector checkpointer name keep_going store context_schema"
TEMPLATE += " max_cost prices"
SIGNATURES = {
    "Agent": "name instructions * model tools documents history result_type middleware description max_tool_rounds "
    "max_tool_result reading_budget retriever reader_model",
    "PactGraph": "state_schema context_schema * model protocol history turns budget selector rules keep_going "
    "max_cost prices",
    "TeamRules": "* may_answer stop_when choose_answer answer_ends_run",
    "Pact": "fields * shortlist cutoff",
    "Summary": "model",
    "Field": "name label choices openings max_chars optional one_sentence",
    "Form": "fields",
    "Reply": "text reasoning cut_off",
    "TurnView": "sender question received documents tool_results has_tools answering",
    "dialogue": f"{TEMPLATE} early_stop lean",
    "pipeline": f"{TEMPLATE} lean check",
    "debate": f"{TEMPLATE} lean",
    "supervisor": TEMPLATE,
    "as_tool": "agent * name description model protocol",
    "Workspace": "folder",
    "plan_tools": "",
    "write_report": "runs path * prices currency",
    "Prices": "* input output cached cache_write",
    "preset": "name * documents model template protocol history turns early_stop budget selector checkpointer "
    "keep_going store context_schema reading_budget reader_model pooled max_cost prices",
    "enable_tracing": "url * format content agent_services ui",
    "evaluate": "dataset teams * data model limit seeds concurrency out progress paper ray "
    "judge rubric scorers rescore prices documents",
    "save_runs": "folder * tags text",
    "Spend": "paths * since until prices currency",
    "rewrite_history": "messages * mode keep keep_tools model cache_price cache_write_price",
    "HistoryMiddleware": "* mode keep keep_tools recall cache_price cache_write_price",
    "diagnose": "dataset * data sender receiver stronger stronger_sender replay recode budgets message_budget "
    "candidates context_chars limit concurrency out progress ray",
    "Selector": "policy * allow_raw stronger kind features",
    "calibrate": "target * data dataset score model sender receiver stronger allow_raw actions thrift min_instances "
    "message_budget candidates context_chars limit concurrency runs progress ray",
    "load_model": "spec * base_url max_tokens temperature top_p extra_body timeout vllm_args",
}
ATTRIBUTES = {
    "PactMessage": "id turn sender to action state result update "
    "answer protocol grounded source citations malformed cut_off text",
    "Citation": "sentence document place label",
    "Channel": "messages task ledger question decisions turns_taken conclusions speakers answers failures "
    "unread skipped",
    "Policy": "rules message_tokens thrift models stronger notes load save",
    "Measure": "ledger run",
    "Ledger": "usage edges agents models split sources cost",
    "TaskState": "plan files conflicts",
    "TaskUpdate": "plan edits settle",
    "Step": "id text status",
    "Edit": "path old new original encoding executable",
    "Workspace": "folder tools files diff apply copy",
    "Document": "title text place first_line continues label from_file from_path",
    "Run": "team answer stop error channel time tags resumed of load save to_json",
    "EdgeProtocol": "name thinking model instructions form rewrite_prompt project forward render",
    "ScriptedModel": "script requests requests_by",
    "Team": "invoke ainvoke stream astream get_state",
}
OTHERS = "InputError ModelError PactError TeamState"


def test_the_exported_names():
    assert set(pactgraph.__all__) == {*SIGNATURES, *ATTRIBUTES, *OTHERS.split()}
    assert all(getattr(pactgraph, name).__name__ == name for name in pactgraph.__all__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_arguments(name):
    positional, _, keywords = (part.split() for part in SIGNATURES[name].partition("*"))
    parameters = list(inspect.signature(getattr(pactgraph, name)).parameters)
    assert parameters[: len(positional)] == positional
    assert set(keywords) <= set(parameters)


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_attributes(name):
    kind = getattr(pactgraph, name)
    assert set(ATTRIBUTES[name].split()) <= {*dir(kind), *getattr(kind, "model_fields", ())}
