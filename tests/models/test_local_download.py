"""Fetching a model from a Hugging Face hub on a loopback port."""

import http.server
import json
import os
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from random_model import run_python, save_random_model

COMMIT = "a" * 40


@pytest.fixture
def hub(tmp_path):
    """A loopback Hugging Face that holds one model, and a record of what was asked of it."""
    files = {path.name: path.read_bytes() for path in (tmp_path / save_random_model(tmp_path)).iterdir()} | {
        "onnx/model.onnx": b"big"
    }
    listing = json.dumps(
        {"id": "our/tiny", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    ).encode()
    pages = {f"/our/tiny/resolve/{COMMIT}/{name}": body for name, body in files.items()} | {
        "/api/models/our/tiny": listing
    }
    tree = [{"type": "file", "path": name, "size": len(body), "oid": "0"} for name, body in files.items()]
    pages |= {
        "/api/models/our/tiny/revision/main": listing,
        f"/api/models/our/tiny/tree/{COMMIT}": json.dumps(tree).encode(),
    }
    asked, stalled, flowing = [], threading.Event(), threading.Event()
    flowing.set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            body = pages.get(self.path.partition("?")[0], b"")
            self.send_response(200 if body else 404)
            self.send_header(*(("X-Repo-Commit", COMMIT) if body else ("X-Error-Code", "RepoNotFound")))
            self.send_header("ETag", f'"{abs(hash(body))}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                if self.path.endswith(".safetensors") and not flowing.is_set():
                    stalled.set()
                    flowing.wait(60)
                    return
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
        env |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_TOKEN": ""}
        yield SimpleNamespace(env=env, asked=asked, server=server, stalled=stalled, flowing=flowing)
        flowing.set()
        server.shutdown()


@pytest.mark.slow
def test_a_model_is_downloaded_once_and_hub_failures_are_explained(hub):
    def locate(*names):
        code = f"""
from pactgraph.models.local.files import locate
for name in {names!r}:
    try:
        print((locate(name) / "model.safetensors").is_file())
    except Exception as error:
        print(type(error).__name__, error)
"""
        done = run_python(code, **hub.env)
        return *done.stdout.splitlines(), done.stderr

    found, unknown, progress = locate("our/tiny", "our/typo")
    assert found == "True" and unknown.startswith("InputError 'our/typo' is neither a folder nor a model")
    assert "model.safetensors" in progress and "100%" in progress
    notice = progress.partition("model.safetensors")[0]
    assert "Downloading our/tiny (0.1 MB)" in notice and "--model" in notice
    assert not any("onnx" in path for path in hub.asked)
    hub.server.shutdown()
    hub.server.server_close()
    found, offline, _ = locate("our/tiny", "our/other")
    assert found == "True" and offline.startswith("ModelError The model 'our/other' is not in the cache")


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_the_weights(hub):
    hub.flowing.clear()
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from pactgraph.models.local.files import locate; locate('our/tiny')"
    )
    env = os.environ | hub.env | {"HF_HUB_DOWNLOAD_TIMEOUT": "60"}
    with subprocess.Popen([sys.executable, "-c", code], env=env, stderr=subprocess.DEVNULL) as process:
        try:
            assert hub.stalled.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.wait(15) == -signal.SIGINT
        finally:
            process.kill()
