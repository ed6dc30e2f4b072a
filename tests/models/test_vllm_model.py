import asyncio
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from stub_server import Raw, StubServer, tokens

from pactgraph import load_model
from pactgraph.errors import ContextError, InputError, ModelError
from pactgraph.models import vllm_launch
from pactgraph.models.vllm import VllmModel
from pactgraph.protocols.form import Field, Form

FORM = Form((Field("result", "Result"),))
REGEX = {"regex": FORM.regex()}


@pytest.fixture(autouse=True)
def clean_settings(monkeypatch):
    for name in ("VLLM_API_KEY", "VLLM_BASE_URL", "OPENAI_API_KEY", "PACTGRAPH_TIMEOUT"):
        monkeypatch.delenv(name, raising=False)


def prompt_size(body):
    return sum(tokens(message["content"]) for message in body["messages"])


def vllm(reply=None, marker=None, names_tokens=True):
    """A stub with a context of 4096, whose tokenizer has one token for `marker`."""

    def tokenize(body):
        if "messages" in body:
            return {"count": prompt_size(body), "max_model_len": 4096}
        pieces = [piece for word in body["prompt"].split() for piece in ([word] if word == marker else word)]
        return {"count": len(pieces), "max_model_len": 4096, "token_strs": pieces if names_tokens else None}

    return StubServer(reply, {"/tokenize": tokenize})


def constraints(stub, name="stub"):
    model = VllmModel(name, stub.url)
    for repair in (False, True, False):
        model.invoke("hi", form=FORM, repair=repair)
    return [body.get("structured_outputs") or body.get("response_format", {}).get("type") for body in stub.requests]


def test_a_model_that_does_not_think_always_gets_the_regex():
    with vllm() as stub:
        assert constraints(stub) == [REGEX] * 3
    assert stub.paths.count("/tokenize") == 1


@pytest.mark.parametrize(
    ("name", "tokenizer"),
    [
        ("stub", {"marker": "<think>"}),
        ("stub", {"marker": "[THINK]"}),
        ("stub", {"marker": "<think>", "names_tokens": False}),
        ("openai/gpt-oss-20b", {}),
    ],
)
def test_a_model_that_thinks_gets_the_regex_only_on_repairs(name, tokenizer):
    with vllm(**tokenizer) as stub:
        assert constraints(stub, name) == [None, REGEX, None]


def test_without_tokenize_it_is_any_server():
    with StubServer() as stub:
        assert constraints(stub) == [None, "json_schema", None]
    assert stub.paths.count("/tokenize") == 1


def test_a_probe_that_meets_a_busy_server_is_repeated():
    answers = [Raw(503), {"count": 30, "token_strs": ["<"]}]
    with StubServer(routes={"/tokenize": lambda body: answers.pop(0)}) as stub:
        assert constraints(stub) == [None, REGEX, REGEX]


def test_calls_that_start_together_share_one_probe():
    async def burst(model):
        await asyncio.gather(*(model.ainvoke("hi", form=FORM) for _ in range(20)))

    with vllm() as stub:
        asyncio.run(burst(VllmModel("stub", stub.url)))
    assert stub.paths.count("/tokenize") == 1
    assert [body["structured_outputs"] for body in stub.requests] == [REGEX] * 20


def test_forcing_a_form_on_a_thinker_warns_if_it_stops_thinking(caplog):
    with vllm(marker="<think>") as stub:
        VllmModel("stub", stub.url, enforce="always").invoke("hi", form=FORM)
    assert "no reasoning" in caplog.text


def test_a_cap_over_the_context_is_lowered_unasked():
    with vllm() as stub:
        VllmModel("stub", stub.url, max_tokens=9000).invoke("hi")
    assert [body["max_tokens"] for body in stub.requests] == [4096]


def strict(body):
    """As the versions of vLLM that refuse a cap with no room, and stop counting once the prompt is over."""
    room = 4096 - body["max_tokens"]
    if prompt_size(body) <= room:
        return "ok"
    message = (
        f"This model's maximum context length is 4096 tokens. However, you requested {body['max_tokens']} output "
        f"tokens and your prompt contains at least {room + 1} input tokens."
    )
    return Raw(400, {"error": {"message": message, "param": "input_tokens"}})


def test_a_strict_server_refuses_the_cap_only_once():
    with vllm(strict) as stub:
        model = VllmModel("stub", stub.url)
        for size in (100, 200, 300):
            model.invoke("four" * size)
        asked = stub.paths.count("/tokenize")
        model.invoke("hi", max_tokens=50)
    assert [body["max_tokens"] for body in stub.requests] == [4096, 3996, 3896, 3796, 50]
    assert stub.paths.count("/tokenize") == asked


def test_a_prompt_over_the_context_is_counted_exactly():
    with vllm(strict) as stub, pytest.raises(ContextError, match=r"prompt of 5000 tokens.*context of 4096"):
        VllmModel("stub", stub.url).invoke("four" * 5000)


def test_the_url_and_key_come_from_the_environment(monkeypatch):
    with vllm() as stub:
        monkeypatch.setenv("VLLM_BASE_URL", stub.url.removesuffix("/v1"))
        monkeypatch.setenv("VLLM_API_KEY", "for-vllm")
        monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
        model = VllmModel("stub")
        model.invoke("hi")
    assert stub.headers[0]["Authorization"] == "Bearer for-vllm"
    assert model._get_ls_params()["ls_provider"] == "vllm"


def test_flags_for_a_running_server_are_refused():
    with pytest.raises(InputError, match="already runs"):
        VllmModel("stub", "http://host", serve_args=["--dtype", "half"])


def test_the_users_flags_win():
    theirs = ["--no-enable-prefix-caching", "--tool_call_parser=xlam", "--reasoning-parser", "mine", "--port", "9"]
    ours = ["--host", "127.0.0.1", "--enable-prompt-tokens-details", "--enable-auto-tool-choice"]
    assert vllm_launch.serve_flags("Qwen/Qwen3-8B", theirs, 9) == ours + theirs


FAKE_VLLM = """
import json, os, pathlib, subprocess, sys, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

here, args = pathlib.Path(__file__).parent, sys.argv[1:]
worker = subprocess.Popen(["/bin/sleep", "120"])
with (here / "starts").open("a") as starts:
    print(json.dumps({"args": args, "pids": [os.getpid(), worker.pid]}), file=starts)
if args[1] == "too-big":
    print("(EngineCore pid=7) ERROR [core.py:1] ValueError: No room for the KV cache with", args[-1])
    print("noise\\n" * 50 + "RuntimeError: Engine core initialization failed. See root cause above.")
    sys.exit(3)
while (here / "hold").exists():
    time.sleep(0.01)

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        content = f"{body.get('model')} {self.headers['Authorization']}"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())
    do_GET = do_POST

ThreadingHTTPServer(("127.0.0.1", int(args[args.index("--port") + 1])), Handler).serve_forever()
"""


@pytest.fixture
def bin_(tmp_path, monkeypatch):
    """A folder with an interpreter and a fake `vllm` beside it, so that a real one is never found."""
    (tmp_path / "vllm").write_text(f"#!{sys.executable}\n{FAKE_VLLM}")
    (tmp_path / "vllm").chmod(0o755)
    (tmp_path / "python").symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setattr(vllm_launch, "_servers", {})
    yield tmp_path
    for server in vllm_launch._servers.values():
        server.stop()


def starts(folder):
    return [json.loads(line) for line in (folder / "starts").read_text().splitlines()]


def alive(pid):
    try:
        os.kill(pid, 0)
        stat = Path(f"/proc/{pid}/stat")  # an orphan stays a zombie where nothing reaps it, as in a container
        return not stat.exists() or stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_models_share_one_started_server(bin_, caplog):
    caplog.set_level(logging.INFO, "pactgraph")
    args = ["--served-model-name", "alias", "--api-key=hush-hush"]
    model = VllmModel("org/name", serve_args=args)
    assert not (bin_ / "starts").exists()
    model.prepare()
    assert VllmModel("org/name", serve_args=args).invoke("hi").content == "alias Bearer hush-hush"
    [start] = starts(bin_)
    assert start["args"][:4] == ["serve", "org/name", "--host", "127.0.0.1"]
    assert {"--enable-prefix-caching", "--enable-prompt-tokens-details", *args} < set(start["args"])
    assert "Starting vLLM for org/name" in caplog.text
    assert "hush" not in repr([model, model.model_dump(), model._identifying_params, caplog.text])


def test_the_event_loop_runs_while_the_server_starts(bin_):
    async def main():
        model = VllmModel("name")
        calls = asyncio.gather(*(model.ainvoke("hi") for _ in range(3)))
        while not (bin_ / "starts").exists():
            await asyncio.sleep(0.01)
        (bin_ / "hold").unlink()
        return await calls

    (bin_ / "hold").touch()
    assert [reply.content for reply in asyncio.run(main())] == ["name None"] * 3
    assert len(starts(bin_)) == 1


def test_a_failed_start_gives_the_cause_and_is_not_repeated(bin_):
    model = VllmModel("too-big", serve_args=["--hf-token", "hf_0123456789"])
    for _ in range(2):
        with pytest.raises(ModelError, match=r"status 3\): ValueError: No room for the KV cache with \*\*\*\. See"):
            model.invoke("hi")
    [start] = starts(bin_)
    eventually(lambda: not any(map(alive, start["pids"])))


def test_a_server_that_dies_later_is_reported(bin_):
    model = VllmModel("name")
    model.prepare()
    os.kill(starts(bin_)[0]["pids"][0], signal.SIGKILL)
    eventually(lambda: not model._server.running())
    with pytest.raises(ModelError, match=r"vLLM stopped for name \(exit status 137\)"):
        model.invoke("hi")


def test_a_start_that_hangs_is_given_up(bin_, monkeypatch):
    monkeypatch.setattr(vllm_launch, "LONGEST_SILENCE", 0.3)
    (bin_ / "hold").touch()
    with pytest.raises(ModelError, match="was silent"):
        VllmModel("name").prepare()


def test_a_port_in_use_is_refused(bin_):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="cannot listen"):
        VllmModel("name", serve_args=["--port", str(taken.getsockname()[1])]).prepare()


def test_without_vllm_the_error_names_the_extra(bin_):
    (bin_ / "vllm").unlink()
    with pytest.raises(InputError, match="'vllm' extra"):
        VllmModel("name").invoke("hi")


OWNER = """
import signal, sys
from pactgraph.models.vllm import VllmModel
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.executable = sys.argv[1]
VllmModel("name").prepare()
print("ready", flush=True)
sys.stdin.read()
"""
PYTHON = sys.executable


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_the_server_stops_however_its_owner_ends(bin_, ending):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [PYTHON, "-c", OWNER, str(bin_ / "python")]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(bin_)}, **pipes) as owner:
        assert owner.stdout.readline() == b"ready\n"
        pids = starts(bin_)[0]["pids"]
        assert all(map(alive, pids))
        if ending:
            owner.send_signal(ending)
        owner.communicate()
    eventually(lambda: not any(map(alive, pids)))
    assert not list(bin_.glob("*.log"))


def test_flags_may_be_one_string():
    assert load_model("vllm:m", vllm_args="--x 'a b'").serve_args == ("--x", "a b")
    with pytest.raises(InputError, match="vllm_args cannot be split"):
        load_model("vllm:m", vllm_args="--x 'a")
