from pathlib import Path

from test_threads import DB, broken_off, run, server  # noqa: F401

from pactgraph.document import Document, as_documents


def test_a_thread_that_read_a_csv_file_as_plain_text_resumes(run, server, monkeypatch):  # noqa: F811
    Path("ships.csv").write_text("ship,yard\nTern,Greywater\n")
    command = ["pact", "Where?", "--doc", "ships.csv", "--no-early-stop", *DB]
    with monkeypatch.context() as released:
        released.setattr("pactgraph.document._from_path", lambda path: as_documents([Document.from_file(path)]))
        broken_off(run, server, *command)
    assert "ship,yard" in str(server.requests[0])
    assert run(*command)[0] == 0
