"""Every example in the README, docs/ and notebooks/ either runs here or tells its reader what it needs.

A page's blocks run in order, in a scratch folder that holds examples/ and graphs/. A stub server stands in for the
default model and for every model that a command names. The language of a block decides what happens to it:

- `python` runs, in one namespace for the page, and passes strict mypy. If its first line is `# NAME.py`, it is saved
  under that name and runs alone, and a later block can use the file.
- `bash` runs, and must end with status 0. Each line is a `pactgraph` command, which may end in `> FILE`, or an
  `export NAME=VALUE`. A backslash continues a line.
- `sh` does not run. Its first line must be a comment that starts with `# Needs ` and names what a test does not have:
  Docker, a GPU, a key, a download. The options of its `pactgraph` commands are checked against `--help`.
- `text` after a line `<!-- output -->` must equal what the block before it printed. Any run of white space equals any
  other, and `...` stands for anything.
- Any other `text`, and `py` (a fragment), `diff`, `json`, `toml`, `yaml` and `csv`, are only shown. They may hold no
  shell command. No other language is allowed.
"""

import doctest
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from folders import ROOT
from pages import blocks, commands, fenced

from pactgraph.cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHOWN = {"text", "py", "diff", "json", "toml", "yaml", "csv"}
MODEL_OPTIONS = {"--model", "--sender", "--receiver", "--stronger", "--stronger-sender", "--replay"}
FILE = re.compile(r"# (\w+\.py)\n")
COMMAND = re.compile(r"^(\$ \w|(pactgraph [a-z]+|pip install|make [a-z]+|docker|python3? -m)\s)", re.MULTILINE)


def name_of(path):
    return path.name


def run_python(code, page, namespace):
    if saved := FILE.match(code):
        Path(saved[1]).write_text(code, encoding="utf-8")
        runpy.run_path(saved[1], run_name="__main__")
    else:
        exec(compile(code, page.name, "exec"), namespace)


def run_command(words, model, monkeypatch, capsys):
    """Run one line of a `bash` block, and return what it printed."""
    program, *args = words
    if program == "export":
        for setting in args:
            name, _, value = setting.partition("=")
            monkeypatch.setenv(name, model if name == "PACTGRAPH_MODEL" else value)
        return ""
    assert program == "pactgraph", words
    args = [model if before in MODEL_OPTIONS else word for before, word in zip(words, args, strict=False)]
    args, target = (args[:-2], args[-1]) if args[-2:-1] == [">"] else (args, None)
    assert main(args) == 0, words
    printed = capsys.readouterr().out
    if target:
        Path(target).write_text(printed, encoding="utf-8")
    return "" if target else printed


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python|bash")], ids=name_of)
def test_a_pages_examples_run_and_print_what_it_shows(page, model, monkeypatch, capsys):
    module = type(sys)("example")
    monkeypatch.setitem(sys.modules, "example", module)
    printed = ""
    for language, code, is_output in fenced(page):
        if is_output:
            loosely = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(code, printed, loosely), f"{code}\nbut it printed\n\n{printed}"
        elif language == "python":
            run_python(code, page, vars(module))
            printed = capsys.readouterr().out
        elif language == "bash":
            printed = "".join(run_command(words, model, monkeypatch, capsys) for words in commands(code))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_command_runs_or_says_what_it_needs(page):
    for language, code, _ in fenced(page):
        if language == "sh":
            assert re.match(r"# Needs \S", code), code
        elif language not in ("python", "bash"):
            assert language in SHOWN, code
            assert language != "text" or not COMMAND.search(code), code


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=name_of)
def test_a_command_that_does_not_run_uses_real_options(page, capsys):
    for _, code in blocks(page, "sh"):
        for command, rest in re.findall(r"^ *pactgraph (\w+)([^#\n]*)", code.replace("\\\n", " "), re.MULTILINE):
            with pytest.raises(SystemExit, match="0"):
                sys.exit(main([command, "--help"]))
            known = re.findall(r"--[\w-]+", capsys.readouterr().out)
            assert set(re.findall(r"(?<= )--[\w-]+", rest)) <= set(known), rest


@pytest.mark.slow
def test_the_examples_pass_strict_mypy(tmp_path):
    for page in PAGES:
        for _, code in blocks(page, "python"):
            name = saved[1] if (saved := FILE.match(code)) else f"page_{page.stem.replace('-', '_')}.py"
            with (tmp_path / name).open("a", encoding="utf-8") as file:
                file.write(code)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *tmp_path.glob("*.py")]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=name_of)
def test_a_notebook_runs(path, model, tmp_path):
    import nbformat
    from nbclient import NotebookClient

    (tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
