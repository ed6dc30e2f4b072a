"""SWE-bench Lite and ContextBench: which file an issue's fix edits."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from random import Random

from pactgraph.base.json_text import parse_json
from pactgraph.calibration.nextstep.sources.fields import label, objects, words
from pactgraph.calibration.nextstep.step import FILE_ACTIONS, Draft, cut, drawn, one_line
from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow, parsed

_QUESTION = "Which file should we edit next?"
_REQUIRED = ("instance_id", "repo", "patch", "problem_statement")
_SWE_BENCH = Columns(required=(*_REQUIRED, "FAIL_TO_PASS"))
_CONTEXTBENCH = Columns(required=(*_REQUIRED, "gold_context"))
_EDITED = re.compile(r"^--- a/(.+?)\t?\n\+\+\+ b/\1\t?$", re.MULTILINE)
_CHECKOUT = re.compile(r"^/(?:workspace/[^/]+|testbed|app)/")
_TEST = re.compile(r"(?:^|[/_.])(?:tests?|spec)[/_.]")
_DEFINITION = re.compile(r"\b(?:def|class|func|fn|function|struct|interface|impl|enum)\s+(?:\([^)]*\)\s*)?(\w+)")
_TESTS_SHOWN = 2
_LINE_CHARS = 160
_NAMES_BORROWED = 32


@dataclass(frozen=True)
class _Issue:
    id: str
    repo: str
    text: str
    edited: tuple[str, ...]
    tests: tuple[str, ...] = ()
    outlines: tuple[tuple[str, str], ...] = ()
    """Each file of the gold context, with what it defines there."""


def swe_bench(path: Path) -> Iterator[Draft]:
    """The receiver sees the failing tests, and the sender the issue."""
    issues = parsed(path, _SWE_BENCH, lambda row: _issue(row, tests=_tests(row)))
    files = _Files([(issue.repo, file, "") for issue in issues for file in issue.edited])
    for issue in issues:
        tests = "; ".join(cut(test, _LINE_CHARS) for test in issue.tests[:_TESTS_SHOWN])
        yield from _drafts(issue, issue.edited, f"Failing tests: {tests}", issue.text, files)


def contextbench(path: Path) -> Iterator[Draft]:
    """The receiver sees the issue's title. The sender sees the rest, and what each candidate defines."""
    issues = parsed(path, _CONTEXTBENCH, lambda row: _issue(row, outlines=_outlines(row)))
    files = _Files([(issue.repo, *file) for issue in issues for file in issue.outlines if not _TEST.search(file[0])])
    for issue in issues:
        title, _, rest = issue.text.partition("\n")
        gold = [file for file in issue.edited if file in files.outlines[issue.repo] and file in dict(issue.outlines)]
        text = issue.text if len(title) > _LINE_CHARS else rest.strip()
        yield from _drafts(issue, gold, f"Issue: {cut(title, _LINE_CHARS)}", text, files)


class _Files:
    """The real files that the rows name. A made-up one would stand out beside them."""

    def __init__(self, files: Sequence[tuple[str, str, str]]) -> None:
        self.outlines: dict[str, dict[str, str]] = defaultdict(dict)
        self._in_repo: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._names: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[str, str] = {}
        for repo, file, outline in files:
            path = PurePosixPath(file)
            # The first, for gold as for the rest: an outline of this issue's own would be the more telling.
            self.outlines[repo].setdefault(file, outline)
            self._by_name.setdefault(path.name, outline)
            self._in_repo[repo, path.suffix].append(file)
            self._names[path.suffix].append(path.name)

    def like(self, gold: str, issue: _Issue, key: str) -> dict[str, str]:
        """Files of the gold's type, with their outlines: the repository's own, then other projects' names."""
        suffix = PurePosixPath(gold).suffix
        own = drawn(self._in_repo[issue.repo, suffix], key, lambda file: file not in issue.edited)
        found = {file: self.outlines[issue.repo][file] for file in own}
        # In the folder of any real candidate alike, or the commonest folder would be the gold's.
        folders, chooser = [PurePosixPath(file).parent for file in (gold, *own)], Random(f"folder {key}")
        taken = {PurePosixPath(file).name for file in (*issue.edited, *own)}
        for name in drawn(self._names[suffix], key, lambda name: name not in taken)[:_NAMES_BORROWED]:
            found[str(chooser.choice(folders) / name)] = self._by_name[name]
        return found


def _drafts(issue: _Issue, gold: Sequence[str], seen: str, context: str, files: _Files) -> Iterator[Draft]:
    for n, file in enumerate(gold):
        key = f"{issue.id}/{n + 1}"
        others = files.like(file, issue, key)
        outline = files.outlines[issue.repo][file]
        # An issue's title may name its file outright.
        hidden = re.sub(rf"(?<![\w.-])(?:[\w.-]+/)*{re.escape(PurePosixPath(file).name)}(?!\w)", "…", seen)
        yield Draft(
            id=key,
            instance=issue.id,
            position=n,
            view=f"We are fixing an issue in {issue.repo}.\n{hidden}",
            question=_QUESTION,
            context=context,
            state="\n".join(f"Done: edit {done}" for done in gold[:n]),
            artifact=file,
            action="edit",
            actions=FILE_ACTIONS,
            distractors=list(others),
            notes={**others, file: outline} if outline else {},
        )


def _issue(row: DataRow, tests: tuple[str, ...] = (), outlines: tuple[tuple[str, str], ...] = ()) -> _Issue:
    patch = row.text("patch")
    if not re.search(r"^(?:diff |--- )", patch, re.MULTILINE):
        raise BadRow(f"the patch must be a unified diff, not {patch!r:.60}")
    edited = tuple(dict.fromkeys(label(file, "a file's path") for file in _EDITED.findall(patch)))
    text = re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", _unquoted(row.text("problem_statement")))
    text = "\n".join(filter(None, map(one_line, text.splitlines())))
    # ContextBench gives a repository with its owner in some rows, and without in others.
    return _Issue(row.text("instance_id"), row.text("repo").rpartition("/")[2], text, edited, tests, outlines)


def _unquoted(text: str) -> str:
    """ContextBench holds some issues as JSON strings."""
    with suppress(ValueError):
        return words(parse_json(text)) if text[0] == '"' else text
    return text


def _tests(row: DataRow) -> tuple[str, ...]:
    tests = row.nested("FAIL_TO_PASS")
    if not isinstance(tests, list):
        raise BadRow(f"the FAIL_TO_PASS must be a list of tests, not {tests!r:.60}")
    return tuple(one_line(words(test)) for test in tests)


def _outlines(row: DataRow) -> tuple[tuple[str, str], ...]:
    code: dict[str, str] = defaultdict(str)
    for span in objects(row.nested("gold_context"), "gold_context"):
        code[_CHECKOUT.sub("", label(span.get("file"), "a gold_context file"))] += words(span.get("content")) + "\n"
    return tuple((file, _outline(text)) for file, text in code.items() if text.strip())


def _outline(code: str) -> str:
    names = ", ".join(dict.fromkeys(_DEFINITION.findall(code)))
    return cut(f"defines {names}" if names else one_line(code), 4 * _LINE_CHARS)
