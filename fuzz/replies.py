"""Fuzz the reader of replies: `python fuzz/replies.py -max_total_time=300`.

It must lose nothing, give the same result however a reply is cut into pieces, stream only what proves to be the
answer, and leave no quoted line that reads as a field.
"""

import sys

import atheris

with atheris.instrument_imports(include=["pactgraph.protocols"]):
    from pactgraph.protocols import wrappers
    from pactgraph.protocols.labels import FIELDS, LABELS, defuse, parse_reply
    from pactgraph.protocols.reply import answer_begun, find_answer, stated_answer

TRACER = "ж"
"""In no marker or label, so each one must come out again."""
WORDS = [
    *(marker for wrapper in wrappers.REASONING for marker in wrapper.opens + wrapper.closes + wrapper.ends),
    *(*wrappers.FRAMING, "<response>", "</response>", "final", "<think:a1>", " tag"),
    *(f"\n{label.title()}: " for label in LABELS),
    *("\n**Final Answer:", "\n## Result\n", "\n- State: ", "\n```\n", "\n```json\n", "~~~", "\r\n", "\\boxed{"),
    *('{"result": "', '{"final_answer": ', '", "state": "', '", "other": "', '"}', "unknown", "I cannot answer"),
    *(TRACER, TRACER * 40),
]
ASKED = ((), FIELDS, ("result",), ("summary",))


def check_splitter(content: str, size: int) -> None:
    reasoning, text, _ = wrappers.ReplySplitter().add(content, last=True)
    assert (reasoning + text).count(TRACER) == content.count(TRACER)
    splitter, seen = wrappers.ReplySplitter(), ""
    for at in range(0, len(content) + 1, size):
        piece = splitter.add(content[at : at + size], last=at + size > len(content))
        seen = ("" if piece.restart else seen) + piece.text
    assert seen == text


def check_fields(text: str, asked: tuple[str, ...], cut: int) -> None:
    parsed = parse_reply(text, asked)
    kept = "".join([parsed.before, *parsed.fields.values(), parsed.after])
    assert kept.count(TRACER) >= text.count(TRACER)
    find_answer(text, required=True)
    start = text[:cut].rstrip()
    if begun := answer_begun(parse_reply(start, asked), required=False):
        assert stated_answer(parsed, required=False) == (begun + text[len(start) :].replace("\r\n", "\n")).rstrip()
    assert not any(line.startswith(("Action:", "State:", "Result:")) for line in defuse(text).splitlines())


def test_one_input(data: bytes) -> None:
    if len(data) < 3:
        return
    # A byte is an ASCII character or a whole word, so that a mutation of one byte adds a marker or a label.
    text = "".join(chr(byte) if byte < 128 else WORDS[(byte - 128) % len(WORDS)] for byte in data[3:])
    check_splitter(text, data[0] % 16 + 1)
    check_fields(text, ASKED[data[1] % len(ASKED)], len(text) * data[2] // 255)


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-timeout=5", "-len_control=0", "-max_len=96", *sys.argv[1:]], test_one_input)
    atheris.Fuzz()
