"""The page for a diagnosis."""

import os
from pathlib import Path

from pactgraph.base.files import write_text
from pactgraph.calibration.diagnosis import wording
from pactgraph.calibration.diagnosis.diagnosis import Diagnosis
from pactgraph.calibration.diagnosis.stages import Example
from pactgraph.calibration.nextstep.folder import INDEX
from pactgraph.report.frame import results_cell, results_document
from pactgraph.report.markup import Content, Html, bar, collapsed, fields, html, name, prose, table, tag
from pactgraph.report.sources import check_output


def as_diagnosis(source: object) -> Diagnosis | None:
    if isinstance(source, str | os.PathLike):
        return Diagnosis.load(source) if Path(source, INDEX).is_file() else None
    return source if isinstance(source, Diagnosis) else None


def write_diagnosis(diagnosis: Diagnosis, path: Path) -> None:
    check_output(path, [diagnosis.folder / INDEX])
    title = wording.title(diagnosis.figures)
    write_text(path, results_document("diagnose", title, _cautions(diagnosis), _sections(diagnosis)))


def diagnosis_html(diagnosis: Diagnosis) -> str:
    """For a notebook."""
    sections = ([tag("h4", heading), content] for heading, content in _sections(diagnosis).items())
    return results_cell(wording.title(diagnosis.figures), _cautions(diagnosis), sections)


def _sections(diagnosis: Diagnosis) -> dict[str, Content]:
    return {section.title: _section(section, diagnosis) for section in wording.sections(diagnosis.figures)}


def _cautions(diagnosis: Diagnosis) -> Html:
    return html(tag("p.warning", caution) for caution in wording.cautions(diagnosis.figures))


def _section(section: wording.Section, diagnosis: Diagnosis) -> Html:
    found = diagnosis.figures
    drawn = {
        "Accuracy": [each.accuracy for each in found.conditions.values()],
        "Errors": [each.share for each in found.stages.values()],
        "Budgets": [each.accuracy for each in found.sweep],
    }.get(section.title)
    head: list[Content] = list(section.table[0]) if section.table else []
    rows: list[list[Content]] = [[name(first), *rest] for first, *rest in section.table[1:]]
    if drawn and rows:
        head.insert(1, "")
        for row, share in zip(rows, drawn, strict=True):
            row.insert(1, bar([("share", share), ("rest", 1 - share)], 1))
    return html(
        table("diagnosed", head, rows) if rows else None,
        (tag("p", line) for line in section.lines),
        map(_example, section.examples),
    )


def _example(example: Example) -> Html:
    told = fields(
        ("View", prose(example.view)),
        ("Message", prose(example.message or "(empty)")),
        ("Reply", prose(example.reply or "(empty)")),
        ("Gold", prose(f"{example.action} {example.artifact}")),
    )
    return collapsed(["Example: ", name(example.step)], told)
