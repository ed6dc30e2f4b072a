"""From edits to bytes on the disk: by the diff and `git apply`, by `Workspace.apply`, and by `pactgraph apply`."""

import json
import re
import shutil
import stat
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from repos import ROOT, contents, create, delete, edit, git, git_apply, make, work

from pactgraph import Edit, InputError, PactMessage, Run, TaskState, TaskUpdate, Workspace, pipeline
from pactgraph.cli import main

GOLD = ROOT.parent / "shared" / "data" / "swe_bench_lite" / "test_sample.json"


def modes(folder):
    return {path: stat.S_IMODE((folder / path).stat().st_mode) for path in contents(folder)}


def every_way(folder, task):
    """The files after the edits. git, `apply` and `copy` must agree on them, and git must be able to undo them."""
    workspace, before, by_git, copied = (
        Workspace(folder),
        contents(folder),
        folder.with_name("git"),
        folder.with_name("c"),
    )
    shutil.copytree(folder, by_git)
    git(by_git, "init", "-q")
    workspace.copy(task, copied)
    assert contents(folder) == before
    assert git_apply(by_git, workspace.diff(task)).stderr == b""
    workspace.apply(task)
    assert contents(folder) == contents(by_git) == contents(copied)
    executable = [{path for path, mode in modes(f).items() if mode & 0o100} for f in (folder, by_git, copied)]
    assert executable[0] == executable[1] == executable[2]
    git(by_git, "apply", "--reverse", "--whitespace=nowarn", given=workspace.diff(task).encode())
    assert contents(by_git) == before
    return contents(folder)


def saved(path, *edits):
    def change(state):
        return PactMessage(result="Changed.", update=TaskUpdate(edits=edits))

    out = pipeline([change]).invoke({"question": "q"})
    Run.of(out).save(path)
    return out["channel"].task


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize(("line_end", "final"), [("\n", True), ("\r\n", True), ("\r\n", False), ("\r", False)])
def test_line_ends_and_encodings_survive(tmp_path, encoding, line_end, final):
    def stored(*lines):
        return ("\ufeff" * encoding.endswith("e") + line_end.join(lines) + line_end * final).encode(encoding)

    old = stored("café", "two €", "three")
    folder = make(tmp_path / "repo", {"edited": old, "deleted": old, "rewritten": old})
    asked = [edit("edited", "café\ntwo", "naïve\nadded\n2"), edit("edited", "three", "3\n4"), delete("deleted")]
    told, task = work(folder, *asked, delete("rewritten"), create("rewritten", "é\nb" + "\n" * final))
    assert not any("Error" in text for text in told), told
    saved(tmp_path / "run.json", *task.changes_since(TaskState()).edits)
    assert Run.load(tmp_path / "run.json").channel.task == task
    assert all("naïve" in Workspace(folder).diff(task, binary=binary) for binary in (True, False))
    assert every_way(folder, task) == {
        "edited": stored("naïve", "added", "2 €", "3", "4"),
        "rewritten": stored("é", "b"),
    }


def test_mixed_line_ends_and_unknown_encodings_keep_their_bytes(tmp_path):
    japanese = "表示。\n".encode("shift_jis")
    files = {"mixed": b"a\r\nb\nc\r\nd\n\x0ce\n", "sjis": japanese + b"x\n", "stray": b"a\rb\na\r\n"}
    folder = make(tmp_path / "repo", files)
    _, task = work(folder, edit("mixed", "a\nb\nc\nd", "a\nb\nc\nD"), edit("sjis", "x", "y"), edit("stray", "a\r", "c"))
    assert every_way(folder, task) == {
        "mixed": b"a\r\nb\nc\r\nD\n\x0ce\n",
        "sjis": japanese + b"y\n",
        "stray": b"cb\na\r\n",
    }


def test_empty_executable_and_oddly_named_files(tmp_path):
    odd = [
        "a b.txt",
        "tab\tbed",
        'quo"te',
        "new\nline",
        "back\\slash",
        "naïve/日本.txt",
        "-dash",
        "end ",
        "b/a b/c",
        "a\u202e",
    ]
    files = {"was empty": "", "gone empty": "", "emptied": "x\n", "run.sh": "x\n", "old/gone.sh": "x\n", "own": "x\n"}
    folder = make(tmp_path / "repo", files | dict.fromkeys(odd, "-- x\n"))
    for name, mode in {"run.sh": 0o750, "old/gone.sh": 0o755, "own": 0o400}.items():
        (folder / name).chmod(mode)
    asked = [create("was empty", "x"), delete("gone empty"), edit("emptied", "x\n", ""), delete("old/gone.sh")]
    asked += [edit(name, "x", "y") for name in (*odd, "run.sh", "own")]
    asked += [*(create(f"new/{name}", "") for name in odd), create("brief", "x"), delete("brief")]
    after = every_way(folder, work(folder, *asked)[1])
    assert after == {"was empty": b"x", "emptied": b"", "run.sh": b"y\n", "own": b"y\n"} | {
        path: data for name in odd for path, data in ((name, b"-- y\n"), (f"new/{name}", b""))
    }
    assert (modes(folder)["run.sh"], modes(folder)["own"], (folder / "old").exists()) == (0o750, 0o400, False)


TEXTS = st.none() | st.lists(
    st.sampled_from(["a", "b\n", "\n", "\r\n", "\r", "é", "\x0c", "\u2028", "\\ ", "--- "])
).map("".join)


@settings(max_examples=25)
@given(st.lists(st.tuples(TEXTS, TEXTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16-le"])), min_size=1, max_size=5))
def test_git_accepts_the_diff_of_any_two_texts(tmp_path_factory, files):
    top = tmp_path_factory.mktemp("any")
    before, after = (
        {
            str(n): ("\ufeff" * (f[2] == "utf-16-le") + f[side]).encode(f[2])
            for n, f in enumerate(files)
            if f[side] is not None
        }
        for side in (0, 1)
    )
    edits = [Edit(path=str(n), original=old, new=new, encoding=code) for n, (old, new, code) in enumerate(files)]
    task = saved(top / "run.json", *edits)
    if before == after:
        assert Workspace().diff(task) == ""
    else:
        assert every_way(make(top / "repo", before), task) == after


@pytest.mark.parametrize(("changed", "most"), [((10, 19_990), 30), (range(0, 600, 2), 41_000)], ids=["two", "many"])
def test_the_diff_of_a_file_of_repeated_lines(tmp_path, changed, most):
    old, new = "x\n" * 20_000, "".join("y\n" if n in changed else "x\n" for n in range(20_000))
    task = saved(tmp_path / "run.json", Edit(path="f", original=old, new=new))
    assert every_way(make(tmp_path / "repo", {"f": old}), task) == {"f": new.encode()}
    assert Workspace().diff(task).count("\n") < most


def hunks_of(patch):
    """For each file of a patch, its hunks as (first line's number, text before, text after)."""
    for section in re.split(r"^diff --git ", patch, flags=re.MULTILINE)[1:]:
        head, *parts = re.split(r"^@@ -(\d+)[^\n]*\n", section, flags=re.MULTILINE)
        hunks = []
        for start, body in zip(parts[::2], parts[1::2], strict=True):
            lines = re.findall(r"([ +-])([^\n]*)\n(\\ [^\n]*\n)?", body)
            sides = ("".join(text + "\n" * (not cut) for m, text, cut in lines if m != other) for other in "+-")
            hunks.append((int(start), *sides))
        yield re.match(r"a/(\S+) ", head)[1], "\nnew file" in head, "\ndeleted file" in head, hunks


def as_calls(patch, folder):
    """The text of a patch's own hunks as files in `folder`, and the tool calls that make its changes."""
    files, asked = {}, []
    for name, new, gone, hunks in hunks_of(patch):
        path, text, leads = f"{folder}/{name}", "", []
        if new:
            asked.append(create(path, "".join(after for _, _, after in hunks)))
            continue
        for start, before, _ in hunks:
            # Lines that the patch does not show are numbered fillers, so that each hunk is where it says.
            gap = [f"unseen line {n}\n" for n in range(text.count("\n") + 1, start)]
            text += "".join(gap) + before
            leads.append("".join(gap[-1:]))
        files[path] = text
        for lead, (_, before, after) in zip(leads, hunks, strict=True):
            # A text that occurs twice is refused, so it takes one more line, as an agent is told to.
            old, new = (lead + before, lead + after) if text.count(before) > 1 else (before, after)
            asked.append(delete(path) if gone else edit(path, old, new))
            text = text.replace(old, new)
    return files, asked


@pytest.mark.slow
@pytest.mark.skipif(not GOLD.is_file(), reason="the SWE-bench Lite sample is not in ../shared/data")
@pytest.mark.parametrize("kind", ["patch", "test_patch"])
def test_gold_patches_replayed_as_edits_give_what_git_apply_gives(tmp_path, kind):
    patches = [row[kind] for row in json.loads(GOLD.read_text())]
    assert patches
    for first in range(0, len(patches), 20):
        ours, gold, asked = tmp_path / f"{first}/ours", tmp_path / f"{first}/gold", []
        for n, patch in enumerate(patches[first : first + 20], first):
            files, calls = as_calls(patch, n)
            make(ours, files)
            git(make(gold, files), "apply", f"--directory={n}", given=patch.encode())
            asked += calls
        told, task = work(ours, *asked)
        assert len(told) == len(asked) and not [text for text in told if text.startswith("Error")]
        assert every_way(ours, task) == contents(gold)


@pytest.fixture
def edited(tmp_path):
    folder = make(tmp_path / "repo", {"a": "a\n", "m": "m\n", "z": "z\n"})
    edits = [Edit(path="a", original="a\n", new="A\r\né"), Edit(path="m", original="m\n", new=None)]
    edits += [Edit(path="new/deep/n", new="n\n", executable=True), Edit(path="z", original="z\n", new="Z\n")]
    return folder, saved(tmp_path / "run.json", *edits)


@pytest.mark.parametrize("meanwhile", [{"z": "mine\n"}, {"z": "z\r\n"}, {"m": "mine\n"}, {"new/deep/n": "mine\n"}, {}])
def test_nothing_is_applied_if_a_file_has_changed(edited, meanwhile):
    folder, task = edited
    make(folder, meanwhile) if meanwhile else (folder / "z").unlink()
    before = contents(folder)
    with pytest.raises(InputError, match=f"Nothing was applied.*found them: '{next(iter(meanwhile), 'z')}'"):
        Workspace(folder).apply(task)
    assert contents(folder) == before


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_part_way_puts_everything_back(edited, monkeypatch, failure):
    folder, task = edited
    before, replace = (contents(folder), modes(folder)), Path.replace

    def failing(self, target):
        if target.name == "z":
            assert (folder / "new/deep/n").exists()
            raise failure
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(InputError if isinstance(failure, OSError) else KeyboardInterrupt):
        Workspace(folder).apply(task)
    assert (contents(folder), modes(folder), (folder / "new").exists()) == (*before, False)


@pytest.mark.parametrize(
    "path",
    ["../x", "a/../../x", "{top}/x", ".git/hooks/pre-commit", ".GIT/x", "door/x", "link", "./first", "first/x", "."],
)
def test_paths_in_a_saved_run_are_checked_when_it_is_applied(tmp_path, capsys, path):
    folder, outside = make(tmp_path / "repo", {}), make(tmp_path / "outside", {})
    (folder / "door").symlink_to(outside)
    (folder / "link").symlink_to(outside / "x")
    saved(tmp_path / "run.json", Edit(path="first", new="1"), Edit(path=path.format(top=tmp_path), new="2"))
    assert main(["apply", str(tmp_path / "run.json"), "--to", str(folder)]) == 2
    assert capsys.readouterr().err.startswith("pactgraph: ")
    assert list(contents(tmp_path)) == ["run.json"]


def test_the_command_prints_and_applies(edited, capsysbinary, monkeypatch):
    folder, task = edited
    run, before = str(folder.parent / "run.json"), contents(folder)
    monkeypatch.setenv("PACTGRAPH_WORKSPACE", str(folder))
    assert main(["apply", run, "--diff"]) == 0
    assert (capsysbinary.readouterr().out, contents(folder)) == (Workspace().diff(task).encode(), before)
    assert main(["apply", run]) == 0
    assert capsysbinary.readouterr().out == b"a\nm\nnew/deep/n\nz\n"
    assert contents(folder) == {"a": "A\r\né".encode(), "new/deep/n": b"n\n", "z": b"Z\n"}
    assert modes(folder)["new/deep/n"] & 0o100
    assert main(["apply", run, "--json"]) == 0
    out, err = capsysbinary.readouterr()
    assert (json.loads(out)["written"], b"already has these changes" in err) == ([], True)


def test_the_command_warns_of_an_unfinished_run_and_an_open_conflict(tmp_path, capsys):
    path = tmp_path / "run.json"
    saved(path, Edit(path="a", new="1"), Edit(path="b", old="x", new="y"))
    Run.load(path).model_copy(update={"stop": "turn_limit"}).save(path)
    assert main(["apply", str(path), "--diff"]) == 0
    notes = capsys.readouterr().err
    assert "did not finish (turn limit)" in notes and "Conflict 1:change:b is open" in notes


def test_a_saved_run_with_version_1_edits_in_other_encodings_applies(tmp_path):
    folder = make(tmp_path / "repo", {"western.txt": b"caf\xe9\r\n", "wide.txt": "\ufeffa\n".encode("utf-16-be")})
    task = Run.load(ROOT / "tests" / "fixtures" / "run-v1-edits.json").channel.task
    after = {"western.txt": b"th\xe9\r\n", "wide.txt": "\ufeffb\n".encode("utf-16-be"), "run.sh": b"true\n"}
    assert (every_way(folder, task), modes(folder)["run.sh"] & 0o100) == (after, 0o100)


def test_a_copys_links_lead_into_the_copy(edited):
    folder, task = edited
    (folder / "absolute").symlink_to(folder / "z")
    (folder / "outward").symlink_to("../run.json")
    copy = folder.parent / "elsewhere" / "copy"
    Workspace(folder).copy(task, copy)
    assert ((copy / "absolute").read_text(), (copy / "outward").resolve()) == ("Z\n", folder.parent / "run.json")
    for taken in (copy, folder / "inside"):
        with pytest.raises(InputError, match="new or empty folder outside"):
            Workspace(folder).copy(task, taken)
