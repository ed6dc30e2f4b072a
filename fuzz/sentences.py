"""Fuzz the sentence splitter and grounding: python fuzz/sentences.py -max_total_time=300"""

import json
import re
import sys

import atheris

with atheris.instrument_imports(include=["pactgraph.protocols"]):
    from pactgraph.document import Document
    from pactgraph.message import PactMessage
    from pactgraph.protocols import evidence
    from pactgraph.protocols.sentences import is_json, split

PIECES = (
    *"  \n\t\f\xa0\u2028\xad.…。।",
    *("\n\n", "\r\n", ". ", "! ", "? ", "...", ":\n- ", "\n  - ", "\n4.2 ", "-\n"),
    *"\"'“”‘’«»「」()[]{},:;|-−*`\\",
    *("\n- ", "\n1. ", "\n# ", "\n> ", "\n```\n", "**", "[1]", "(p. 7)", "Source: ", "lease.pdf", "Key: ", "x = 1"),
    *("The ", "He ", "Berg", "not ", "that", "left", "Dr. ", "U.S. ", "e.g. ", "J. ", "1,500", "2.5", "10⁶", "mg"),
    *("没有", "安全", "と", "Невиновен", "г. ", "ไม่", "e\u0301", "İ", "ß", "ﬁ"),
)


def text_of(data: bytes) -> str:
    """Half of the byte values stand for pieces of prose and markup, so that mutations reach the rules."""
    return "".join(chr(byte) if byte < 128 else PIECES[byte % len(PIECES)] for byte in data)


def letters(text: str) -> str:
    return "".join(re.findall(r"[^\W_]", text))


def check(data: bytes) -> None:
    written, _, claim = data[1:].partition(b"\0")
    text = text_of(written)
    if data[:1] == b"j":
        text = json.dumps({"id": 7, text[:8]: [text[8:], {"tags": [1, text[:3]]}]})
    elif data[:1] == b"u":
        text = written.decode(errors="replace")
    found, documents = split(text), [Document(title="lease", text=text)]
    if not is_json(text):
        assert letters("".join(each.before + each.text for each in found)) == letters(text), "text was lost"
    assert all(each.text.strip() and each.line <= each.last_line <= text.count("\n") for each in found)
    evidence.rank(documents, text_of(claim), "")
    for n, each in enumerate(found[:8]):
        if each.quotable:
            named = evidence.quote(documents, [(0, n)])
            assert named and each.text in [c.sentence for c in named.citations], f"not quoted by number: {each.text!r}"
    for state in (text_of(claim), text[len(claim) :], text[: len(claim)]):
        if quoted := evidence.find(state, documents):
            assert quoted.citations and {each.sentence for each in quoted.citations} <= {each.text for each in found}
            assert all(each.sentence in quoted.state for each in quoted.citations)
            heard = PactMessage(grounded=True, **quoted._asdict())
            for passed_on in (evidence.find(state, (), [heard]), evidence.shortened(heard, len(state) // 2)):
                assert not passed_on or set(passed_on.citations) <= set(quoted.citations)


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-timeout=10", "-max_len=600", "-len_control=20", *sys.argv[1:]], check)
    atheris.Fuzz()
