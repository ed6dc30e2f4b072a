"""A diagnosis as tables and sentences. The terminal and the page both show these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pactgraph.base.text import counted
from pactgraph.calibration.diagnosis.estimates import Rates, at_chance
from pactgraph.calibration.diagnosis.figures import DiagnosisFigures, Effect
from pactgraph.calibration.diagnosis.probes import Upgrade
from pactgraph.calibration.diagnosis.stages import Example, StageName
from pactgraph.calibration.nextstep.results import empty_warning, unreadable_warning
from pactgraph.evaluation.comparison import Difference
from pactgraph.evaluation.wording import figure, interval

_GIVEN = {"none": "No message", "full": "Full context", "message": "Message"}
_STAGES: dict[StageName, str] = {
    "externalization": "Not written (externalization)",
    "absorption": "Not read (absorption)",
    "closure": "Wrong action (closure)",
}
_ACCURACY, _CHANGE = "Joint accuracy (95%)", "Change (95%)"


@dataclass(frozen=True)
class Section:
    title: str
    lines: Sequence[str] = ()
    table: Sequence[list[str]] = ()
    """The heading, then the rows."""
    examples: Sequence[Example] = ()


def title(found: DiagnosisFigures) -> str:
    size = f"{counted(found.n, 'step')} of {counted(found.instances, 'instance')}"
    return f"{found.settings.get('dataset')}: {size}, {found.models['sender']} → {found.models['receiver']}"


def cautions(found: DiagnosisFigures) -> Iterator[str]:
    if found.messages and found.messages.empty:
        yield empty_warning(found.messages.empty)
    if found.upgrade and found.upgrade.empty:
        yield f"The stronger sender wrote nothing on {counted(found.upgrade.empty, 'step')}."
    if unreadable := sum(each.unreadable for each in found.conditions.values()):
        yield unreadable_warning(unreadable, found.n * len(found.conditions))
    if found.chance and at_chance(found.conditions.values(), found.chance):
        yield "In no condition does the receiver find the artifact clearly more often than by chance."
    if found.errors:
        yield f"{counted(found.errors, 'step')} failed. Running it again retries. The first: {found.first_error}"
    if found.pending:
        yield f"{counted(found.pending, 'step')} not yet run."
    if found.usage.estimated_calls:
        yield f"Tokens are estimates for {counted(found.usage.estimated_calls, 'call')} that had no usage."


def sections(found: DiagnosisFigures) -> Iterator[Section]:
    if not (found.effect and found.messages and found.against_full):
        return
    rows = [
        [_GIVEN[name], _accuracy(each), f"{each.artifact:.3f}", figure(each.action, ".3f"), f"{each.tokens:,.0f}"]
        for name, each in found.conditions.items()
    ]
    messages = found.messages
    lines = [
        f"Guessing finds the artifact in {found.chance:.3f} of steps. Action is the accuracy given the right artifact. "
        "Tokens are per step, and include the sender's.",
        f"The sender's own choice was right in {messages.accuracy:.3f}. Its messages averaged {messages.tokens:.0f} of "
        f"{found.message_budget:,} tokens: {messages.cut:,} cut, {messages.empty:,} empty.",
    ]
    yield Section("Accuracy", lines, [["Receiver gets", _ACCURACY, "Artifact", "Action", "Tokens"], *rows])
    lines = [f"Against no message: {_effect(found.effect)}"]
    if spoken := messages.when_not_empty:
        lines.append(f"On the {counted(spoken.n, 'step')} whose message was not empty: {_effect(spoken)}")
    lines += [f"Against the full context: {_change(found.against_full)}.", found.method]
    kinds = [
        [each.kind, f"{each.n:,}", *(f"{each.accuracy[name]:.3f}" for name in _GIVEN), _change(each.net)]
        for each in found.kinds
    ]
    yield Section("Net effect", lines, [["Kind", "n", *_GIVEN.values(), "Net effect (95%)"], *kinds] if kinds else ())
    yield from _stages(found)
    yield from _probes(found)


def _stages(found: DiagnosisFigures) -> Iterator[Section]:
    if not any(stage.errors for stage in found.stages.values()):
        yield Section("Errors", ["The receiver made no error with the message."])
        return
    rows = [[_STAGES[name], f"{stage.errors:,}", f"{stage.share:.0%}"] for name, stage in found.stages.items()]
    main = f"Fix {found.main_stage} first." if found.main_stage else "No stage leads the others by more than noise."
    yield Section("Errors", [main], [["Stage", "Errors", "Share"], *rows])
    for name, stage in sorted(found.stages.items(), key=lambda pair: -pair[1].errors):
        if stage.errors:
            causes = "; ".join(f"in {counted(count, 'step')} {cause}" for cause, count in stage.causes.items())
            yield Section(_STAGES[name], [stage.advice, f"{causes.capitalize()}."], examples=stage.examples)


def _probes(found: DiagnosisFigures) -> Iterator[Section]:
    if each := found.recoding:
        said = f"With fields and actions renamed: {_accuracy(each)} on {counted(each.n, 'step')}"
        advice = ["The receiver depends on the message's form."] * (each.change.verdict in ("lower", "higher"))
        yield Section("Recoding", [f"{said}, a change of {_change(each.change)}.", *advice])
    if found.replay:
        head = ["Receiver", "n", "No message", _ACCURACY, "Artifact", "Action", "Not read", "Closure share", _CHANGE]
        rows = [
            [
                *(row.receiver, f"{row.n:,}", figure(row.none, ".3f"), _accuracy(row), f"{row.artifact:.3f}"),
                *(figure(row.action, ".3f"), f"{row.errors['absorption']:,}", figure(row.closure_share, ".0%")),
                _change(row.change) if n else "",
            ]
            for n, row in enumerate(found.replay)
        ]
        yield Section("Replay", ["All read the same messages, so what differs is the receiver's doing."], [head, *rows])
    if found.upgrade:
        yield _upgrade(found.upgrade)
    if found.sweep:
        head = ["Budget", "n", _ACCURACY, "Message tokens", "Cut", "Empty", "Tokens", _CHANGE]
        rows = [
            [
                *(f"{row.budget:,}", f"{row.n:,}", _accuracy(row), f"{row.message_tokens:.0f}"),
                *(f"{row.cut:,}", f"{row.empty:,}", f"{row.tokens:,.0f}"),
                _change(row.change) if row.budget != found.message_budget else "",
            ]
            for row in found.sweep
        ]
        yield Section("Budgets", [f"Changes are from the budget of {found.message_budget:,}."], [head, *rows])


def _upgrade(found: Upgrade) -> Section:
    side = {True: "below", False: "above", None: "too near to tell from"}[found.expected_to_help]
    lines = [
        f"With {found.sender} as the sender: {_accuracy(found)} on {counted(found.n, 'step')}, "
        f"a change of {_change(found.change)}.",
        f"The receiver scores {found.none:.3f} with no message. That is {side} the {found.paper_threshold:.3f} "
        "under which Xie et al. found that a stronger sender helps.",
        "These receivers and kinds of task show no threshold of their own."
        if found.threshold is None
        else f"On these receivers and kinds of task, upgrading gains below {found.threshold:.3f} and loses above it.",
    ]
    rows = [
        [each.receiver, each.kind, f"{each.n:,}", f"{each.none:.3f}", _change(each.change)] for each in found.anchors
    ]
    head = ["Receiver", "Kind", "n", "No message", _CHANGE]
    return Section("Stronger sender", lines, [head, *rows] if len(rows) > 1 else ())


def _accuracy(found: Rates) -> str:
    return f"{found.accuracy:.3f}{interval(found.ci, '.3f')}"


def _change(found: Difference) -> str:
    return f"{found.mean:+.3f}{interval(found.ci, '+.3f')}, {found.verdict.replace('items', 'instances')}"


def _effect(found: Effect) -> str:
    return f"{_change(found.net)}. That is a gain of {found.gain:.3f} less a tax of {found.tax:.3f}."
