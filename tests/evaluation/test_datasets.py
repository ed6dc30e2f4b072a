import csv
import hashlib
import json
import os
import pickle
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pyarrow
import pyarrow.parquet
import pytest
from folders import ROOT

from pactgraph import Document, InputError
from pactgraph.evaluation.datasets import DATASETS, load_dataset, rows

SAMPLES = ROOT.parent / "shared" / "data"
CLEAN = 'question,answer,documents\n"Where, then?",Tromsø,"One.\n\nTwo."\nHow long?,90,\n'
OWN = [
    {"question": "Where, then?", "answer": "Tromsø", "documents": ["One.", "Two."]},
    {"question": "How long?", "answer": 90, "documents": None},
]
LINES = "".join(json.dumps(row) + "\n" for row in OWN)
CHOICES = {"text": ["a sail", "an oar", "a keel", "a mast"], "label": list("ABCD")}
OPENBOOK = {"id": "7-1", "question_stem": "A rower pulls", "choices": CHOICES, "answerKey": "B"}
GPQA_OPTIONS = ["Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3", "Correct Answer"]


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, records[0])
            writer.writeheader()
            writer.writerows(records)
    else:
        path.write_text(json.dumps(records, indent=1))
    return path


@pytest.fixture
def load(tmp_path):
    def load(content, name="qa", suffix=".json", **options):
        path = tmp_path / f"data{suffix}"
        if isinstance(content, list):
            write(path, content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(name, path, **options)

    return load


def multihop(id, gold=2, others=8):
    titles = [f"Gold {n}" for n in range(gold)] + [f"Other {n}" for n in range(others)]
    return {
        "_id": id,
        "question": "Where?",
        "answer": "Bergen",
        "context": [[title, [f"{title} is a ship.", f" {title} floats.", "It is red."]] for title in titles],
        "supporting_facts": [[title, 1] for title in titles[:gold]],
    }


def hub_layout(row):
    context, facts = zip(*row["context"], strict=True), zip(*row["supporting_facts"], strict=True)
    return {
        "id": row["_id"],
        "question": row["question"],
        "answer": row["answer"],
        "context": dict(zip(("title", "sentences"), map(list, context), strict=True)),
        "supporting_facts": dict(zip(("title", "sent_id"), map(list, facts), strict=True)),
    }


def gpqa(n):
    return {
        "Pre-Revision Question": "An older wording?",
        "Pre-Revision Correct Answer": "old",
        "Question": f"Which hull is number {n}?\n\nThink.",
        **dict(zip(GPQA_OPTIONS, ["oak", "pine\n\nwood", "iron", "steel\n"], strict=True)),
        "Record ID": f"rec{n}",
    }


def test_own_questions(load):
    data = load(CLEAN)
    first, second = data.items
    assert (data.name, data.metric, first.id, second.id) == ("qa", "F1", "row-1", "row-2")
    assert first.question.startswith("Where, then?\n\nKeep the final answer to as few words")
    assert (first.answer, first.documents) == ("Tromsø", (Document(text="One."), Document(text="Two.")))
    assert (second.documents, data.score("90.0", second), data.score("9", second)) == ((), 1, 0)


SAVED = {
    "semicolons": 'question;answer;documents\nWhere, then?;Tromsø;"One.\n\nTwo."\nHow long?;90;\n',
    "tabs and an index": "\tquestion\tanswer\tdoc 1\tdoc 2\n0\tWhere, then?\tTromsø\tOne.\tTwo.\n1\tHow long?\t90",
    "column order": 'doc 10,answer,doc 9,question\nTwo.,Tromsø,One.,"Where, then?"\n,90,,How long?',
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "fenced lines": f"```jsonl\n{LINES}```\n",
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "header": CLEAN.replace("question,answer,documents", " QUESTION , Answer:,Documents ,,"),
    "padding": CLEAN.replace('"Where, then?",', ' "Where, then?" , '),
    "blank rows": "\n\n" + CLEAN.replace("\nHow", "\n\n,,\n  \nHow") + ",,\n",
    "title": 'Questions, and "answers\n[draft]\n\n' + CLEAN,
    "sep": "sep=,\n" + CLEAN,
    "comment": CLEAN + "# the end\n",
    "repeated header": CLEAN.replace("\nHow", "\nquestion,answer,documents\nHow"),
    "json in a cell": CLEAN.replace("One.\n\nTwo.", '[""One."", ""Two.""]'),
    "pandas list": CLEAN.replace("One.\n\nTwo.", "['One.', 'Two.']"),
    "numpy array": CLEAN.replace("One.\n\nTwo.", "['One.'\n 'Two.']"),
    "json": json.dumps(OWN),
    "json utf-16": json.dumps(OWN).encode("utf-16"),
    "wrapped": json.dumps({"version": 1, "questions": OWN, "note": ""}, indent=2),
    "lines": LINES,
    "untidy lines": "\ufeff\n" + LINES.replace("\n", "\r\n\r\n").replace('"question"', '"Question "'),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(load, way):
    assert load(SAVED[way]).items == load(CLEAN).items


def test_values_keep_their_meaning(load):
    documents = [{"title": "Tern", "text": "A ship."}, ["Yard", "A yard."]]
    records = [
        {"id": 0, "question": "Is it?", "answer": False, "documents": documents},
        {"question": "N?", "answer": 0},
    ]
    first, second = load(records).items
    assert (first.id, first.answer, second.answer) == ("0", "no", "0")
    assert first.documents == (Document(title="Tern", text="A ship."), Document(title="Yard", text="A yard."))
    assert load("question,answer\nQ?,Ale\u0301sund").items[0].answer == "Al\u00e9sund"
    (quoted,) = load('question\tanswer\n"Emma" is by whom?\t"Jane ""J."" Austen" ').items
    assert (quoted.question.split("\n")[0], quoted.answer) == ('"Emma" is by whom?', 'Jane "J." Austen')
    assert len(load("question,answer,documents\nQ?,NA," + "x" * 200_000).items[0].documents[0].text) == 200_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Why?,,\n", "line 6: the answer is missing"),
        (("\n\n" + CLEAN + "Why?,,\n").encode("utf-16"), "line 8: the answer is missing"),
        (CLEAN + "Well, why?,So,Doc\n", "line 6: it has more cells"),
        (CLEAN + '"Why?,So,\nWho?,"Me",\n', "line 6: a quote is not closed"),
        (CLEAN + 'Why?,So,"[""One."",\n', "line 6: a quote is not closed"),
        (CLEAN + 'Why?,So,"[""One."", "\n', "line 6: the documents start like a JSON list"),
        ("id,question,answer\na,Q?,A\na,R?,B", "line 3: the id 'a' is already on line 2"),
        ("question,answer,answer\nQ?,A,B", "line 2: the answer is given twice"),
        (CLEAN + ",A,\nQ?,,\n", "2 bad rows.*\n  line 6: the question is missing\n  line 7: the answer"),
        (CLEAN + "Q?,,\n" * 500, "at least 100 bad rows"),
        (LINES + '{"question": "Q?"\n[]\n{"answer": 1}', "line 3: it is not valid JSON.*\n  line 5: the question"),
        (LINES + '{"question": "Q?", "answer": NaN}', "line 3: the answer is missing"),
        (LINES + '{"question": "Q?", "answer": ["a", "b"]}', "line 3: the answer must be one text"),
        (LINES + '{"question": "Q?", "answer": 1, "documents": [2]}', "line 3: the documents must be"),
        (LINES + "7", "line 3: it must be a JSON object"),
        ([*OWN, {"question": "Q?"}], r"line 15 \(item 3\): the answer is missing"),
        (json.dumps(OWN)[:-1], "cut short"),
        pytest.param("[" * 100_000, "Nested too deeply", id="deep"),
        ("question;reply\nQ?;A", "no column for: answer. It has: 'question', 'reply'"),
        ('{"prompt": "Q?"}', "no column for: question, answer. It has: 'prompt'"),
        ("question,answer\n", "has no questions"),
        ("", "has no questions"),
        ("[]", "has no questions"),
        (b"PK\x03\x04\0\0", "zip or Office file"),
        (b"PAR1 and no more", "damaged parquet"),
    ],
)
def test_bad_input_is_named_even_past_the_limit(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content, limit=1)


def test_bad_arguments(tmp_path):
    for arguments, limit, message in [
        (["squad"], None, "Choose from: hotpotqa, 2wiki"),
        (["qa"], None, "--data FILE"),
        (["qa", tmp_path], None, "it is a folder"),
        (["qa", tmp_path / "none.csv"], None, "Check the path"),
        (["qa", ROOT / "examples/questions.csv"], 0, "at least 1"),
    ]:
        with pytest.raises(InputError, match=message):
            load_dataset(*arguments, limit=limit)


def test_size_limits(tmp_path, load, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(rows.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 128 MB or 200,000 rows"):
        load_dataset("qa", tmp_path / "huge.csv")
    monkeypatch.setattr(rows, "MAX_ROWS", 1)
    for content in (CLEAN, LINES):
        with pytest.raises(InputError, match="over the limit"):
            load(content)


@pytest.mark.parametrize(("gold", "others"), [(2, 8), (4, 6), (2, 3), (2, 0)])
def test_each_half_has_half_of_the_gold(load, gold, others):
    for item in load([multihop(str(n), gold, others) for n in range(20)], "2wiki").items:
        assert len({document.title for document in item.documents}) == gold + others
        assert [sum("Gold" in each.title for each in item.documents[n::2]) for n in (0, 1)] == [gold // 2] * 2
        assert item.support == tuple(f"Gold {n} floats." for n in range(gold))


def test_the_split_is_shuffled_and_does_not_depend_on_the_limit(load):
    records = [multihop(str(n)) for n in range(40)]
    items = load(records, "hotpotqa").items
    assert load(records, "hotpotqa", limit=3).items == items[:3]
    assert {n for item in items for n, each in enumerate(item.documents) if each.title == "Gold 0"} == set(range(10))


def test_oddities_of_the_published_rows(load):
    row = multihop("odd", others=2)
    row["context"] += [row["context"][0], row["context"][3]]
    row["supporting_facts"] += [["Gold 0", 9], ["Absent", 0]]
    (item,) = load([row], "2wiki").items
    assert sorted(each.title for each in item.documents) == ["Gold 0", "Gold 1", "Other 0", "Other 1", "Other 1"]
    assert Document(title="Gold 0", text="Gold 0 is a ship. Gold 0 floats. It is red.") in item.documents
    assert item.support == ("Gold 0 floats.", "Gold 1 floats.")


@pytest.mark.parametrize("suffix", [".json", ".parquet", ".csv"])
def test_the_hub_layout_gives_the_same_items(load, suffix):
    records = [multihop("a"), multihop("b", 4, 6)]
    assert load([hub_layout(row) for row in records], "hotpotqa", suffix).items == load(records, "hotpotqa").items
    choices = [{"text": text, "label": label} for text, label in zip(*CHOICES.values(), strict=True)]
    original = {"id": "7-1", "question": {"stem": "A rower pulls", "choices": choices}, "answerKey": "B"}
    assert load([OPENBOOK], "openbookqa", suffix).items == load([original], "openbookqa").items


def test_multiple_choice(load):
    data = pickle.loads(pickle.dumps(load([OPENBOOK], "openbookqa")))
    (item,) = data.items
    assert item.question.startswith("A rower pulls\n\nA. a sail\nB. an oar\nC. a keel\nD. a mast\n\nGive the final")
    assert [data.score(answer, item) for answer in ("B", "An oar.", "C", "B or C")] == [1, 1, 0, 0]


def test_gpqa_is_shuffled_as_its_authors_do(load):
    data = load([gpqa(n) for n in range(12)], "gpqa", ".csv")
    shuffler = random.Random(0)
    for n, item in enumerate(data.items):
        options = ["oak", "pine wood", "iron", "steel"]
        shuffler.shuffle(options)
        assert (item.id, item.answer) == (f"rec{n}", "ABCD"[options.index("steel")])
        assert "Think.\n\nA. {}\nB. {}\nC. {}\nD. {}\n\n".format(*options) in item.question
        assert (data.score("steel", item), data.score("iron", item)) == (1, 0)


def test_aime(load):
    data = load(
        [{"problem": "Add.", "question": "Other.", "answer": "025"}, {"Problem": "Take.", "Answer": 0}], "aime24"
    )
    assert [(item.question.split("\n")[0], item.answer) for item in data.items] == [("Add.", "25"), ("Take.", "0")]
    assert data.score(r"\boxed{025}", data.items[0]) == 1


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("aime25", {"problem": "Add.", "answer": "1/2"}, "an integer from 0 to 999"),
        ("hotpotqa", multihop("a") | {"context": "Text."}, r"context must be one or more \[title, sentences\]"),
        ("hotpotqa", multihop("a") | {"context": [["Title", [1]]]}, "must be texts"),
        ("openbookqa", OPENBOOK | {"answerKey": "E"}, "none of the labels A, B, C, D"),
        ("openbookqa", OPENBOOK | {"choices": ["a sail"]}, "2 to 26 choices"),
        ("gpqa", gpqa(0) | {"Incorrect Answer 2": ""}, "Incorrect Answer 2 is missing"),
    ],
)
def test_a_bad_row_of_a_benchmark(load, name, row, message):
    with pytest.raises(InputError, match=f"line 2 .*{message}"):
        load([row], name)


@pytest.mark.parametrize(
    ("name", "file", "row"),
    [
        ("hotpotqa", "distractor/validation-00000-of-00001.parquet", hub_layout(multihop("a"))),
        ("2wiki", "data/validation-00000-of-00001.parquet", hub_layout(multihop("a"))),
        ("aime24", "data/train-00000-of-00001.parquet", {"problem": "Add.", "answer": "025"}),
        ("aime25", "data/train-00000-of-00001-24320.parquet", {"problem": "Add.", "answer": "25"}),
        ("gpqa", "gpqa_diamond.csv", gpqa(0)),
        ("openbookqa", "main/test-00000-of-00001.parquet", OPENBOOK),
    ],
)
def test_without_a_file_the_hubs_copy_is_read(tmp_path, monkeypatch, name, file, row):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda repo, **_: tmp_path / repo)
    with pytest.raises(InputError, match="Found no"):
        load_dataset(name)
    path = write(tmp_path / DATASETS[name].hub.repo / file, [row])
    assert load_dataset(name) == load_dataset(name, path)


FETCH = """
import sys
from pactgraph import InputError
from pactgraph.evaluation.datasets import load_dataset
for name in sys.argv[1:]:
    try:
        print(load_dataset(name).items[0].answer)
    except InputError as error:
        print(error)
assert "langgraph" not in sys.modules
"""


@pytest.mark.slow
def test_the_hubs_own_client_fetches_caches_and_fails_in_a_sentence(tmp_path):
    content = write(tmp_path / "aime.parquet", [{"problem": "Add.", "answer": "025"}]).read_bytes()
    commit, etag = "1" * 40, hashlib.sha1(content).hexdigest()

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            gated = "gpqa" in self.path
            file = "gpqa_diamond.csv" if gated else "data/train-00000-of-00001.parquet"
            status, body = (401, b"") if gated else (200, content)
            if self.path.startswith("/api/"):
                tree = [{"type": "file", "path": file, "size": len(content), "oid": etag}]
                info = {"id": "stub/stub", "sha": commit, "siblings": [{"rfilename": file}]}
                status, body = 200, json.dumps(tree if "/tree/" in self.path else info).encode()
            self.send_response(status)
            headers = {"Content-Length": len(body), "ETag": etag, "X-Repo-Commit": commit}
            for name, value in (headers | ({"X-Error-Code": "GatedRepo"} if status == 401 else {})).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    def fetch(*names):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hub")}
        environment |= {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-c", FETCH, *names]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            answer, gated = fetch("aime24", "gpqa")
        finally:
            server.shutdown()
    cached, unreachable = fetch("aime24", "aime25")
    assert answer == cached == "25"
    assert "Idavidrein/gpqa is gated" in gated and "HF_TOKEN" in gated
    assert unreachable.startswith("Cannot fetch the data set yentinglin/aime_2025") and "--data FILE" in unreachable


@pytest.mark.parametrize(("module", "content"), [("pyarrow", b"PAR1"), ("huggingface_hub", None)])
def test_a_missing_extra_is_named(load, monkeypatch, module, content):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match="needs the 'eval' extra"):
        load(content) if content else load_dataset("aime24")


@pytest.mark.slow
@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the benchmarks' samples are not in ../shared/data")
@pytest.mark.parametrize(
    ("name", "file", "count"),
    [
        ("hotpotqa", "hotpotqa/hotpot_dev_distractor_sample.json", 350),
        ("hotpotqa", "hotpotqa/hotpot_train_hub_layout.json", 20),
        ("2wiki", "2wikimultihopqa/dev_sample.json", 350),
        ("aime24", "aime/aime2024.jsonl", 30),
        ("aime25", "aime/aime2025.jsonl", 30),
        ("openbookqa", "openbookqa/test.jsonl", 350),
    ],
)
def test_published_rows(name, file, count):
    data = load_dataset(name, SAMPLES / file)
    assert len(data.items) == count
    for item in data.items:
        assert (data.score(item.answer, item), data.score("", item)) == (1, 0)
        text = " ".join(document.text for document in item.documents)
        assert all(sentence in text for sentence in item.support)
        assert bool(item.support) == bool(item.documents)
