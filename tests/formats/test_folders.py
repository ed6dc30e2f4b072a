"""Folders as documents: what is read, who holds it, and how a run tells of what was skipped."""

import json
import os
from pathlib import Path

import pytest
from repos import make
from sample_files import SCAN, pdf
from scripts import pact, seen_by

from pactgraph import Agent, Document, InputError, Run, ScriptedModel, dialogue, formats, pipeline, preset
from pactgraph.channel import how_much_was_read
from pactgraph.cli import main
from pactgraph.document import as_documents, deal

NOTICE = "Notice must be in writing."


@pytest.fixture
def folder(tmp_path):
    files = {
        "leases/flat.pdf": pdf("The rent is 900.", NOTICE),
        "notes.txt": "\nCall Ada.",
        "scan <b>.pdf": pdf(SCAN),
        ".env": "KEY=1",
        ".cache/old.txt": "Old.",
        "~$open.docx": "lock",
    }
    return make(tmp_path / "papers", files)


def test_a_folder_is_read_in_order_without_hidden_files(folder):
    read = Document.from_path(folder)
    assert [each.label for each in read] == ["leases/flat.pdf, p. 1", "leases/flat.pdf, p. 2", "notes.txt"]
    assert (read[2].first_line, [each.file for each in read.skipped]) == (2, ["scan <b>.pdf"])
    assert Document.from_path(folder / "notes.txt") == (Document.from_file(folder / "notes.txt"),)


def test_links_and_pipes_neither_loop_nor_lead_out(folder):
    (folder.parent / "secret.txt").write_text("Secret.")
    links = {"leases/loop": folder, "self": "self", "out.txt": "../secret.txt", "up": "..", "key.txt": ".env"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    read = Document.from_path(folder)
    assert len(read) == 3
    assert [each.file for each in read.skipped] == ["key.txt", "out.txt", "pipe", "scan <b>.pdf", "self", "up"]


def test_a_folder_with_nothing_to_read_gives_the_causes(tmp_path):
    with pytest.raises(InputError, match=r"no text files.*\n  scan\.pdf: It is scanned"):
        Agent("a", documents=make(tmp_path, {"scan.pdf": pdf(SCAN)}))


def test_files_of_one_name_in_two_folders_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path, {"2023/report.txt": "Loss.", "2024/report.txt": "Profit."}))
    assert [each.title for each in as_documents([Path("2023"), Path("2024")])] == ["report.txt", "2024/report.txt"]


@pytest.mark.parametrize("bare", [False, True])
def test_a_path_that_is_given_as_text_is_pointed_out(folder, caplog, monkeypatch, bare):
    monkeypatch.chdir(folder.parent)
    text = folder.name if bare else str(folder)
    assert Agent("a", documents=text).documents == (Document(text=text),)
    assert "To read the file, give Path(" in caplog.text


def test_a_file_is_dealt_whole_and_other_documents_in_turn(folder):
    for documents in (read := Document.from_path(folder), as_documents(read.as_input())):
        assert deal(documents, "ab") == {"a": read[:2], "b": read[2:]}
    pages = [Document(title="T", text="x", place=f"p. {n}") for n in (1, 2)]
    assert deal(pages, "ab") == {"a": (pages[0],), "b": (pages[1],)}


@pytest.mark.parametrize("how", ["preset", "agent", "input", "nested"])
def test_a_run_cites_the_page_and_tells_what_was_skipped(folder, how, tmp_path, monkeypatch):
    opened, read = [], formats.read
    monkeypatch.setattr(formats, "read", lambda path, **options: opened.append(path) or read(path, **options))
    model = ScriptedModel(pact(state=NOTICE, answer="In writing"))
    if how == "preset":
        team = preset("pact", documents=folder, model=model)
    else:
        team = dialogue([Agent("a", documents=() if how == "input" else folder), Agent("b")], model=model)
    team = pipeline([team]) if how == "nested" else team
    out = team.invoke({"question": "How is notice given?", **({"documents": [folder]} if how == "input" else {})})
    assert [each.label for each in out["channel"].messages[0].citations] == ["leases/flat.pdf, p. 2"]
    assert len(opened) == 3 and "scan <b>" not in seen_by(model, "a")
    Run.of(out).save(tmp_path / "run.json")
    for channel in (out["channel"], Run.load(tmp_path / "run.json").channel):
        assert [(each.file, each.cause[:13]) for each in channel.skipped] == [("scan <b>.pdf", "It is scanned")]


@pytest.fixture
def command(folder, tmp_path):
    code = "from pactgraph import *\nteam = pipeline([Agent('a')], model=ScriptedModel('Final Answer: 900'))"
    (tmp_path / "mine.py").write_text(code)
    return ["run", f"{tmp_path}/mine.py:team", "What is the rent?", "--doc", str(folder)]


def test_the_command_and_the_report_tell_what_was_skipped(command, folder, tmp_path, capsys):
    run, page = folder / "run.json", tmp_path / "run.html"
    assert main([*command, "--out", str(run)]) == 0
    assert "Skipped scan <b>.pdf: It is scanned" in capsys.readouterr().out
    assert main([*command, "--out", str(run), "--json"]) == 0
    skipped = json.loads(capsys.readouterr().out)["skipped"]
    assert skipped[0] == {"file": "run.json", "cause": "It is a saved run."} and len(skipped) == 2
    assert main(["report", str(run), "-o", str(page)]) == 0
    assert "scan &lt;b&gt;.pdf" in page.read_text()


@pytest.mark.parametrize("name", ["notes.txt", "leases/../scan <b>.pdf"])
def test_out_does_not_overwrite_a_file_of_the_folder(command, folder, name, capsys):
    before = (folder / name).read_bytes()
    assert main([*command, "--out", str(folder / name)]) == 2
    assert "would overwrite the document" in capsys.readouterr().err and (folder / name).read_bytes() == before


def test_a_run_that_skipped_a_file_does_not_claim_to_have_read_everything(folder):
    team = preset("lean", documents=folder, model=ScriptedModel("State: 1\nFinal Answer: 900"))
    channel = team.invoke({"question": "What is the rent?"})["channel"]
    assert how_much_was_read(channel) == "All of the documents were read, apart from what was skipped."
