"""A real Postgres on a loopback port, which wants a password."""

import importlib.util
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from services import free_port

PASSWORD = "s3cret-of-the-test"


@contextmanager
def running_postgres():
    """Yields its URL. Without Postgres the test skips, or with PACTGRAPH_TEST_POSTGRES=1, as in CI, fails."""
    initdb = shutil.which("initdb")
    if not (initdb and importlib.util.find_spec("psycopg")):
        give_up = pytest.fail if os.environ.get("PACTGRAPH_TEST_POSTGRES") == "1" else pytest.skip
        give_up("needs the postgres extra, and Postgres's initdb on PATH: .ci/run installs both")
    import psycopg

    # Postgres refuses to run as root, and `nobody` cannot enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as name, Path(name, "log").open("w") as log:
        folder, port = Path(name), free_port()
        (folder / "password").write_text(PASSWORD)
        for path in (folder, folder / "password") if user else ():
            shutil.chown(path, user)
        options = {"user": user, "cwd": folder, "stdout": log, "stderr": log}
        made = subprocess.run(
            [
                initdb,
                "-D",
                "data",
                "-U",
                "ada",
                "-A",
                "password",
                "--pwfile=password",
                "-E",
                "UTF8",
                "--no-locale",
                "-N",
            ],
            **options,
        )
        assert made.returncode == 0, (folder / "log").read_text()
        # Only clients are killed here, so the server need not wait for the disk.
        command = [Path(initdb).with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        url = f"postgresql://ada:{PASSWORD}@127.0.0.1:{port}/postgres"
        with subprocess.Popen(command, **options) as server:
            try:
                for _ in range(600):
                    assert server.poll() is None, (folder / "log").read_text()
                    try:
                        psycopg.connect(url).close()
                        break
                    except psycopg.OperationalError:
                        time.sleep(0.1)
                yield url
            finally:
                server.send_signal(signal.SIGINT)
