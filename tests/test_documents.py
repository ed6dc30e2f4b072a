import codecs
from pathlib import Path

import pytest
from langchain_core.documents import Document as LangChainDocument

from pactgraph import Agent, Document, InputError

WESTERN = "Café “Müller” costs 5 € – naïve, isn’t it?\nSecond line."
SCRIPTS = "Привет, мир.\n東京は首都です。\nمرحبا 😀"
RUSSIAN = "Исследовательское судно вышло из порта в марте.\nПлавание длилось девяносто дней, и команда привезла пробы."
JAPANESE = (
    "調査船は三月に港を出て、南の海の海底を調べました。\n航海は九十日間続き、乗組員は多くの試料を持ち帰りました。"
)
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, encoding) for text in (WESTERN, SCRIPTS, RUSSIAN) for encoding in UNICODE),
        (WESTERN, "cp1252"),
        ("é", "cp1252"),
        ("Größe: 5", "cp1252"),
        ("£5 × 3 = £15 ±1°", "cp1252"),
        ("\x1b[31mFAIL\x1b[0m é", "utf-8"),
        ('<meta charset="windows-1252">é', "utf-8"),
        (RUSSIAN, "cp1251"),
        (JAPANESE, "shift_jis"),
        (JAPANESE, "euc_jp"),
        (RUSSIAN, "koi8_r"),
        ("São João não é ação", "cp1252"),
        ("考察船三月离开港口，调查了南方海域的海底。航行持续了九十天，船员带回了许多样品。" * 3, "gbk"),
        ("考察船三月離開港口，調查了南方海域的海底。航行持續了九十天，船員帶回了許多樣品。" * 3, "big5"),
        ("조사선은 삼월에 항구를 떠나 남쪽 바다의 해저를 조사했습니다." * 3, "euc_kr"),
        ("Το ερευνητικό σκάφος έφυγε από το λιμάνι τον Μάρτιο." * 3, "cp1253"),
        ("غادرت سفينة الأبحاث الميناء في شهر مارس." * 3, "cp1256"),
    ],
)
def test_text_as_people_save_it(tmp_path, text, encoding, newline):
    path = tmp_path / "my notes.txt"
    path.write_bytes((text + "\n").replace("\n", newline).encode(encoding))
    assert Document.from_file(path) == Document(title="my notes", text=text)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "is binary"),
        (bytes(64), "is binary"),
        (b"The shipyard is in Bergen.\0\n", "is binary"),
        (bytes(range(1, 256)) * 4, "is binary"),
        (b"%PDF-1.7\nplain enough", "is a PDF"),
        (b"PK\x03\x04docx", "zip or Office"),
        (codecs.BOM_UTF8 + b" \r\n", "is empty"),
        (b"x" * (10 * 2**20 + 1), "limit of 10 MB"),
    ],
    ids=range(8),
)
def test_what_is_not_text_is_refused(tmp_path, data, cause):
    (tmp_path / "doc").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        Document.from_file(tmp_path / "doc")


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.txt: No such file"):
        Agent("a", documents=[Path("gone.txt")])
    with pytest.raises(InputError, match="is a folder"):
        Document.from_file(tmp_path)


@pytest.mark.parametrize(
    "given",
    [
        [("T", "x")],
        {"T": "x"},
        [{"title": "T", "text": "x"}],
        Document(title="T", text="x"),
        [LangChainDocument("x", metadata={"source": "T"})],
        LangChainDocument("x", metadata={"title": "T"}),
    ],
)
def test_the_ways_to_give_a_document(given):
    assert Agent("a", documents=given).documents == (Document(title="T", text="x"),)


def test_one_text_is_one_document():
    assert Agent("a", documents="some text").documents == (Document(text="some text"),)
