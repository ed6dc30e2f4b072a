"""examples/support_desk as it is deployed: uvicorn, Postgres and a collector. Only the model's server is scripted."""

import json
import os
import re
import runpy
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from collector import Collector
from folders import ROOT
from scripts import pact
from services import free_port, wait_until_up
from stub_server import Raw, StubServer

pytestmark = pytest.mark.slow

SECRET = "the-signing-secret-of-this-test-alone"


class Model:
    """The clerk refunds each order that the last question names, or else lists them. The writer repeats its report."""

    def __init__(self):
        self.before = lambda agent, messages: None

    def __call__(self, body):
        messages, agent = body["messages"], "clerk" if body.get("tools") else "writer"
        if instead := self.before(agent, messages):
            return instead
        text = "\n".join(message["content"] or "" for message in messages if message["role"] == "user")
        if agent == "writer":
            return pact(answer=re.findall(r"Report: .*", text)[-1])
        if results := [message["content"] for message in messages if message["role"] == "tool"]:
            return pact(f"Report: {' '.join(results)}", action="PRIVATE")
        orders = re.findall(r"\w-\d", re.findall(r"Please.*", text)[-1])
        calls = [("refund", {"order_id": order, "reason": "Broken."}) for order in orders] or [("list_orders", {})]
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
        return {"tool_calls": [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]}


class Deployment:
    def __init__(self, stack, database, log):
        import psycopg

        self.stack, self.log, self.model = stack, log, Model()
        self.server, self.collector = stack.enter_context(StubServer(self.model)), stack.enter_context(Collector())
        self.db = stack.enter_context(psycopg.connect(database, autocommit=True))
        self.token = runpy.run_path(str(ROOT / "examples/support_desk/manage.py"))["token"]
        self.env = os.environ | {
            "DATABASE_URL": database,
            "DESK_JWT_SECRET": SECRET,
            "PACTGRAPH_MODEL": f"openai:stub@{self.server.url}",
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.collector.url,
        }
        assert self.python("support_desk.manage", "setup", "--samples").wait() == 0, log.read_text()
        self.start()

    def python(self, *module):
        with self.log.open("a") as log:
            options = {"cwd": ROOT / "examples", "env": self.env, "stdout": log, "stderr": log}
            process = self.stack.enter_context(subprocess.Popen([sys.executable, "-m", *module], **options))
        self.stack.callback(process.kill)
        return process

    def start(self):
        port = free_port()
        self.process = self.python("uvicorn", "support_desk.app:app", "--host", "127.0.0.1", "--port", str(port))
        self.url = f"http://127.0.0.1:{port}"
        wait_until_up(f"{self.url}/openapi.json", self.process, self.log)

    def options(self, user, secret=SECRET):
        token = self.token(secret, user, user.startswith("staff"))
        return {"headers": {"Authorization": f"Bearer {token}"}, "timeout": 60, "trust_env": False}

    def get(self, user, path):
        return httpx.get(self.url + path, **self.options(user))

    def post(self, user, path, **body):
        return httpx.post(self.url + path, json=body, **self.options(user))

    def say(self, user, text):
        return self.post(user, "/messages", text=text)

    def decide(self, approval, approve, user="staff-1", customer="customer-1", **body):
        return self.post(user, f"/threads/{customer}/approvals/{approval}", approve=approve, **body)

    def thread(self, customer="customer-1"):
        return self.get(customer, f"/threads/{customer}").json()

    def refunds(self):
        return self.db.execute("SELECT order_id, cents, approved_by FROM refunds ORDER BY 1").fetchall()


@pytest.fixture(scope="module")
def deployment(postgres, tmp_path_factory):
    import psycopg

    with psycopg.connect(postgres, autocommit=True) as db:
        db.execute("CREATE DATABASE desk")
    with ExitStack() as stack:
        yield Deployment(stack, f"{postgres.rpartition('/')[0]}/desk", tmp_path_factory.mktemp("desk") / "log")


@pytest.fixture
def desk(deployment):
    deployment.db.execute("TRUNCATE refunds, open_threads, checkpoints, checkpoint_blobs, checkpoint_writes")
    deployment.model.before = lambda agent, messages: None
    deployment.server.requests.clear()
    yield deployment
    print(deployment.log.read_text()[-1500:])


def events(response):
    assert (response.status_code, response.headers["content-type"][:17]) == (200, "text/event-stream"), response.text
    return [(name, json.loads(data)) for name, data in re.findall(r"event: (\w+)\ndata: (.*)\n\n", response.text)]


def outcome(response):
    name, thread = events(response)[-1]
    assert name == "done"
    return thread


def answer(response):
    thread = outcome(response)
    assert (thread["status"], thread["messages"][-1]["role"]) == ("ready", "assistant")
    return thread["messages"][-1]["text"]


def waiting(thread):
    """From each order whose refund is pending to its approval's id."""
    return {asked["order"]: approval for approval, asked in thread["approvals"].items()}


def eventually(holds):
    for _ in range(600):
        if holds():
            return
        time.sleep(0.05)
    raise AssertionError("it never came true")


def test_the_answer_streams_and_the_thread_remembers(desk):
    response = desk.say("customer-1", "Please list my orders 清迈.")
    tokens = [data["text"] for name, data in events(response) if name == "token"]
    assert events(response)[0] == ("tool", {"name": "list_orders"})
    assert len(tokens) > 5
    assert "".join(tokens) == answer(response)
    assert ("Kettle" in response.text, "PRIVATE" in response.text) == (True, False)
    assert len(outcome(desk.say("customer-1", "Please, again."))["messages"]) == 4
    assert "list my orders" in str(desk.server.requests[-1])
    assert desk.get("staff-1", "/threads").json() == []


def test_a_bad_message_is_refused_before_any_run(desk):
    assert [desk.say("customer-1", text).status_code for text in ("", " \n", "a\0b", "a" * 8001)] == [422] * 4
    assert (desk.thread()["status"], desk.server.requests) == ("ready", [])


def test_two_customers_are_served_at_once_and_kept_apart(desk):
    both = threading.Barrier(2, timeout=30)
    desk.model.before = lambda agent, messages: both.wait() and None
    with ThreadPoolExecutor() as pool:
        first, second = map(answer, pool.map(desk.say, ["customer-1", "customer-2"], ["Please list."] * 2))
    assert ("Kettle" in first, "Lamp" in first, "Kettle" in second, "Lamp" in second) == (True, False, False, True)
    assert not any("Kettle" in str(request) and "Lamp" in str(request) for request in desk.server.requests)


def test_a_pending_refund_outlives_a_killed_server(desk):
    thread = outcome(desk.say("customer-1", "Please refund A-1."))
    assert (thread["status"], desk.refunds()) == ("needs_approval", [])
    desk.process.kill()
    desk.process.wait()
    desk.start()
    assert desk.get("staff-1", "/threads").json() == [thread]
    assert desk.say("customer-1", "Please hurry.").status_code == 409
    assert "A-1 has been refunded" in answer(desk.decide(waiting(thread)["A-1"], True))
    assert desk.decide(waiting(thread)["A-1"], True).status_code == 409
    # The clerk's call before the pause was not made again.
    assert (desk.refunds(), len(desk.server.requests)) == ([("A-1", 3900, "staff-1")], 3)
    assert "A-1 has been refunded" in answer(desk.say("customer-1", "Please refund A-1 once more."))
    assert (len(desk.refunds()), desk.get("staff-1", "/threads").json()) == (1, [])


def test_a_refusal(desk):
    approval = waiting(outcome(desk.say("customer-1", "Please refund A-1.")))["A-1"]
    assert desk.decide(approval, "yes").status_code == 422
    assert "refused to refund order A-1. Too late." in answer(desk.decide(approval, False, note="Too late."))
    assert (desk.decide(approval, True).status_code, desk.refunds()) == (409, [])


@pytest.mark.parametrize("order", [("A-1", "A-2"), ("A-2", "A-1")])
@pytest.mark.parametrize("approved", ["A-1", "A-2"])
def test_two_pending_refunds_each_get_their_own_decision(desk, order, approved):
    pending = waiting(outcome(desk.say("customer-1", "Please refund A-1 and A-2.")))
    first, second = order
    assert waiting(outcome(desk.decide(pending[first], first == approved))) == {second: pending[second]}
    assert desk.decide(pending[first], first != approved).status_code == 409
    said = answer(desk.decide(pending[second], second == approved))
    assert (said.count("has been refunded"), said.count("refused"), f"{approved} has been" in said) == (1, 1, True)
    assert ([refund[0] for refund in desk.refunds()], len(desk.server.requests)) == ([approved], 3)


def test_a_customer_can_reach_nothing_of_anothers(desk):
    approval = waiting(outcome(desk.say("customer-1", "Please refund A-1.")))["A-1"]
    refused = [
        desk.get("customer-2", "/threads/customer-1"),
        desk.get("customer-2", "/threads"),
        desk.post("customer-2", "/threads/customer-1/retry"),
        desk.decide(approval, True, user="customer-2"),
        desk.decide(approval, True, user="customer-1"),
        desk.decide(approval, True, customer="staff-1"),
    ]
    assert [response.status_code for response in refused] == [403] * 6
    unsigned = [{"trust_env": False}, desk.options("staff-1", secret=SECRET[::-1])]
    assert [httpx.get(f"{desk.url}/threads", **options).status_code for options in unsigned] == [401, 401]
    assert desk.decide(approval, True, customer="customer-2").status_code == 409
    assert "has no order A-2" in answer(desk.say("customer-2", "Please refund A-2."))
    assert (desk.refunds(), waiting(desk.thread())) == ([], {"A-1": approval})


@pytest.mark.parametrize("failing", ["clerk", "writer"])
def test_a_model_that_fails_after_the_approval_is_retried_without_a_second_refund(desk, failing):
    approval = waiting(outcome(desk.say("customer-1", "Please refund A-1.")))["A-1"]
    desk.model.before = lambda agent, messages: agent == failing and Raw(400, {"error": {"message": "PRIVATE"}})
    response = desk.decide(approval, True)
    assert (events(response)[-1][0], "PRIVATE" in response.text) == ("error", False)
    assert [(each["status"], each["approvals"]) for each in desk.get("staff-1", "/threads").json()] == [
        ("unfinished", {})
    ]
    desk.model.before = lambda agent, messages: None
    assert "A-1 has been refunded" in answer(desk.post("customer-1", "/threads/customer-1/retry"))
    assert (len(desk.refunds()), len(desk.server.requests)) == (1, 4)


def test_a_server_that_is_killed_just_after_a_refund(desk):
    approval = waiting(outcome(desk.say("customer-1", "Please refund A-1.")))["A-1"]
    desk.model.before = lambda agent, messages: desk.process.kill()
    with pytest.raises(httpx.TransportError):
        desk.decide(approval, True)
    desk.model.before = lambda agent, messages: None
    desk.start()
    assert (desk.thread()["status"], desk.decide(approval, False).status_code) == ("unfinished", 409)
    assert "A-1 has been refunded" in answer(desk.post("staff-1", "/threads/customer-1/retry"))
    assert desk.refunds() == [("A-1", 3900, "staff-1")]


def test_a_second_process_takes_the_same_lock_and_pays_once(desk):
    approval = waiting(outcome(desk.say("customer-1", "Please refund A-1.")))["A-1"]
    first, urls = desk.process, [desk.url]
    desk.start()
    urls = [f"{url}/threads/customer-1/approvals/{approval}" for url in [*urls, desk.url] * 3]
    with ThreadPoolExecutor(6) as pool:
        sent = list(pool.map(lambda url: httpx.post(url, json={"approve": True}, **desk.options("staff-1")), urls))
    first.kill()
    assert sorted(response.status_code for response in sent) == [200, *[409] * 5]
    assert (len(desk.refunds()), len(desk.server.requests)) == (1, 3)


def test_a_question_that_always_fails_does_not_block_the_thread(desk):
    desk.model.before = lambda agent, messages: Raw(400, {"error": {"message": "No."}})
    assert events(desk.say("customer-1", "Please refund A-1."))[-1][0] == "error"
    desk.model.before = lambda agent, messages: None
    assert "Kettle" in answer(desk.say("customer-1", "Please list my orders."))
    assert desk.post("customer-1", "/threads/customer-1/retry").status_code == 409


def test_a_run_holds_its_thread_and_outlives_its_client(desk):
    go_on = threading.Event()
    desk.model.before = lambda agent, messages: agent == "writer" and not go_on.wait(30)
    with httpx.stream("POST", f"{desk.url}/messages", json={"text": "Please."}, **desk.options("customer-1")) as reply:
        assert next(reply.iter_lines()) == "event: tool"
    assert desk.say("customer-1", "Please, again.").status_code == 409
    go_on.set()
    eventually(lambda: not desk.get("staff-1", "/threads").json())
    assert "Kettle" in desk.thread()["messages"][1]["text"]


def test_a_stopped_server_has_sent_every_span(desk):
    answer(desk.say("customer-3", "Please list my orders."))
    desk.process.terminate()
    desk.process.wait()
    spans = list(desk.collector.spans)
    desk.start()
    (root,) = (span for span in spans if span.tags.get("gen_ai.conversation.id") == "customer-3")
    own = [span for span in spans if span.trace == root.trace]
    assert root.name == "invoke_workflow support"
    assert {span.name for span in own} >= {"invoke_agent clerk", "execute_tool list_orders", "clerk → writer"}
    chats = [span.tags["gen_ai.usage.input_tokens"] for span in own if span.name == "chat stub"]
    assert len(chats) == len(desk.server.requests) == 3
    assert all(chats)
    assert not any(text in desk.collector.raw for text in (b"Please", b"Kettle", SECRET.encode()))
