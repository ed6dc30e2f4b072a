"""RepoBench: which snippet of another file the next line of code needs."""

from pathlib import Path

from pactgraph.calibration.nextstep.sources.fields import label, objects, words
from pactgraph.calibration.nextstep.step import FILE_ACTIONS, Draft, drawn
from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow, parsed
from pactgraph.evaluation.fingerprint import digest

_COLUMNS = Columns(required=("repo_name", "file_path", "context", "gold_snippet_index"), optional=("cropped_code",))
_LINES_SEEN = 3
_LINES_KNOWN = 30


def drafts(path: Path) -> list[Draft]:
    """The receiver sees the last lines written. The sender sees more of them, and every snippet."""
    return list({draft.id: draft for draft in parsed(path, _COLUMNS, _draft) if draft}.values())


def _draft(row: DataRow) -> Draft | None:
    repo, file, index = row.text("repo_name"), row.text("file_path"), row.text("gold_snippet_index")
    if index == "-1":  # the `in_file` split, where the next line needs no snippet
        return None
    snippets = objects(row.nested("context"), "context")
    names = [
        f"{label(each.get('path'), 'a path')}:{label(each.get('identifier'), 'an identifier')}" for each in snippets
    ]
    if index not in map(str, range(len(names))):
        raise BadRow(f"the gold_snippet_index is {index:.20}, and the context has {len(names)} snippets")
    lines = [line for line in row.text("cropped_code", optional=True).splitlines() if line.strip()]
    gold = names[int(index)]
    key = f"{repo}/{digest([file, lines, sorted(names)])}"
    return Draft(
        id=key,
        instance=repo,
        view="\n".join([f"We are writing {file} in {repo}. Its last lines:", *lines[-_LINES_SEEN:]]),
        question="Which definition should we read to write the next line?",
        context="\n".join(lines[-_LINES_KNOWN:-_LINES_SEEN]),
        artifact=gold,
        action="read",
        actions=FILE_ACTIONS,
        distractors=drawn(names, key),
        notes={name: words(each.get("snippet")) for name, each in zip(names, snippets, strict=True)},
    )
