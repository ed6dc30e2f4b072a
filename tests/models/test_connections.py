"""The HTTP clients under the server models, against servers that misbehave below the level of the API."""

import asyncio
import gzip
import json
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager

import pytest
from stub_server import Raw, StubServer

from pactgraph import InputError, ModelError
from pactgraph.models.server import ServerModel, transport

REPLY = json.dumps({"choices": [{"message": {"content": "ok"}}]}).encode()
WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(REPLY), REPLY)


@pytest.fixture(params=["sync", "async"])
def ask(request):
    def call(url):
        model = ServerModel("stub", url, max_retries=0, timeout=5)
        return (model.invoke("hi") if request.param == "sync" else asyncio.run(model.ainvoke("hi"))).content

    return call


@contextmanager
def answering(data, context=None):
    """A server that sends `data` to each request and hangs up. It gives its port, and an event for each hang-up."""
    listener, hung_up = socket.create_server(("127.0.0.1", 0)), threading.Semaphore(0)

    def serve():
        while listener.fileno() >= 0:
            try:
                client = listener.accept()[0]
                with context.wrap_socket(client, server_side=True) if context else client as line:
                    while (received := line.recv(65536)) and not received.endswith(b"}"):
                        pass
                    line.sendall(data)
            except OSError:
                continue
            hung_up.release()

    threading.Thread(target=serve, daemon=True).start()
    with listener:
        yield listener.getsockname()[1], hung_up


def test_a_connection_that_the_server_closed_is_not_reused(ask):
    with answering(WHOLE) as (port, hung_up):
        for _ in range(3):
            assert ask(f"http://127.0.0.1:{port}/v1") == "ok"
            assert hung_up.acquire(timeout=5)


def test_a_reply_that_ends_with_the_connection_is_read(ask):
    with answering(b"HTTP/1.0 200 OK\r\n\r\n" + REPLY) as (port, _):
        assert ask(f"http://127.0.0.1:{port}/v1") == "ok"


@pytest.mark.parametrize(
    "data", [WHOLE[:-5], b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{", b"SSH-2.0\r\n"]
)
def test_a_broken_reply_is_a_model_error(ask, data):
    with answering(data) as (port, _), pytest.raises(ModelError, match="broke off"):
        ask(f"http://127.0.0.1:{port}/v1")


def test_a_compressed_reply_is_read(ask):
    with StubServer(lambda body: Raw(200, gzip.compress(REPLY), {"Content-Encoding": "gzip"})) as stub:
        assert ask(stub.url) == "ok"


@pytest.mark.skipif(not shutil.which("openssl"), reason="making a certificate needs openssl")
def test_https_checks_the_certificate(ask, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=stub -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with answering(WHOLE, context) as (port, _):
        with pytest.raises(ModelError, match=r"Cannot connect.*It is running, but its certificate is not trusted"):
            ask(f"https://127.0.0.1:{port}/v1")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setattr(transport, "_ssl_context", transport._ssl_context.__wrapped__)
        monkeypatch.setattr(transport, "_pool", transport._pool.__wrapped__)
        assert ask(f"https://127.0.0.1:{port}/v1") == "ok"
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        with pytest.raises(InputError, match="SSL_CERT_FILE cannot be read"):
            ask(f"https://127.0.0.1:{port}/v1")


def test_https_to_a_plain_server_says_so(ask):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as line:
                line.recv(65536)
                line.sendall(WHOLE)

        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(ModelError, match=r"TLS handshake failed.*write http://"):
            ask(f"https://127.0.0.1:{listener.getsockname()[1]}/v1")
