import pytest
from hypothesis import given
from hypothesis import strategies as st

from pactgraph.evaluation.scoring import chosen_letter, same_integer, token_f1, value_f1


@pytest.mark.parametrize(
    ("prediction", "gold", "score"),
    [
        ("The Halcyon Tern.", "halcyon tern", 1),
        ("It was built in Bergen", "Bergen", 1 / 3),
        ("Bergen Bergen", "Bergen", 2 / 3),
        ("theatre", "atre", 0),
        ("Yes.", "yes", 1),
        ("Yes, it was", "yes", 0),
        ("no", "No Doubt", 0),
        ("noanswer", "noanswer given", 0),
        ("well-known", "wellknown", 1),
        ("3.5", "35", 1),
        ("1990–1995", "1990-1995", 0),
        ("The The", "The The", 0),
        ("", "Bergen", 0),
    ],
)
def test_f1_follows_the_official_rule_with_its_quirks(prediction, gold, score):
    assert token_f1(prediction, gold) == pytest.approx(score)


def test_the_papers_f1_has_no_yes_no_rule():
    assert token_f1("Yes, it was", "yes", yes_no_rule=False) == 0.5


@pytest.mark.parametrize(
    ("prediction", "gold", "score"),
    [
        ("90.0", "90", 1),
        ("090", "90", 1),
        ("900", "90", 0),
        ("$1,200.50", "1200.5", 1),
        ("1 200", "1200", 1),
        ("1.200,50", "1200.5", 1),
        ("3,5", "3.50", 1),
        ("0,125", ".125", 1),
        ("3.5", "35", 0),
        ("-5", "5", 0),
        ("−5", "-5", 1),
        ("1990–1995", "1990-1995", 1),
        ("90 days", "90", 2 / 3),
        ("90km", "90 km", 1),
        (r"So it is \boxed{90}", "90", 1),
        ("“The Tern”", "tern", 1),
        ("STRASSE", "Straße", 1),
        ("北京市", "北京", 0.8),
        ("A", "a", 1),
        ("?", "?", 1),
        ("", "?", 0),
        ("no idea", "no", 0),
    ],
)
def test_own_questions_compare_numbers_by_value(prediction, gold, score):
    assert value_f1(prediction, gold) == pytest.approx(score)


@pytest.mark.parametrize(
    "prediction",
    [
        "25",
        "025",
        "25.0",
        "It is 25.",
        "**25**",
        "First 7, then 25",
        "from 10-25",
        r"\boxed{025}",
        r"\boxed{7} is wrong, so $\boxed{25}$ after 3 steps",
        r"\boxed{\textbf{(025) }}",
        r"\boxed{m+n=25}",
        r"\boxed{25^\circ}",
    ],
)
def test_aime_accepts(prediction):
    assert same_integer(prediction, "025") == 1


@pytest.mark.parametrize(
    "prediction",
    [
        "",
        "250",
        "-25",
        "0.25",
        "25.5",
        "1,025",
        "25 or 26",
        r"\boxed{7} and not 25",
        r"\boxed{\frac{1}{25}}",
        r"\boxed{\sqrt{25}}",
        r"\boxed{24, 25}",
        r"25 \boxed{}",
        pytest.param("9" * 5000, id="long"),
    ],
)
def test_aime_refuses(prediction):
    assert same_integer(prediction, "25") == 0


@pytest.mark.parametrize(
    ("prediction", "letter"),
    [
        ("B", "B"),
        ("(b)", "B"),
        ("**Option C**", "C"),
        (r"\boxed{\text{D}}", "D"),
        ("A or C? The answer is B.", "B"),
        ("B, because A is wrong", "B"),
        ("B, not C", "B"),
        ("A. salt", "A"),
        ("A is right", "A"),
        ("Salt water.", "B"),
        ("It must be salt water", "B"),
        ("A ship floats in salt water", "B"),
        ("vitamin A", "C"),
        ("I pick C) vitamin A", "C"),
        ("5 °C", "D"),
        ("about -5 °C", None),
        ("A or B", None),
        ("A, B, C, D", None),
        ("B/C", None),
        (r"\boxed{A} or \boxed{B}", None),
        ("salt or vitamin A", None),
        ("A. salt water", None),
        ("not B", None),
        ("A ship", None),
        ("E", None),
        ("", None),
    ],
)
def test_an_answer_chooses_one_option_or_none(prediction, letter):
    assert chosen_letter(prediction, ["salt", "salt water", "vitamin A", "5 °C"]) == letter


def test_options_that_differ_by_a_sign_or_case_stay_apart():
    options = ["1", "-1", "CO", "Co"]
    assert [chosen_letter(option, options) for option in options] == list("ABCD")


@given(st.lists(st.sampled_from([*"019.,-{}AB ²٣$", "\\boxed{", "answer: "]) | st.characters()).map("".join))
def test_any_reply_gets_a_score(reply):
    assert all(0 <= score(reply, "10") <= 1 for score in (token_f1, value_f1, same_integer))
    assert chosen_letter(reply, ["(", "\\"]) in ("A", "B", None)


@pytest.mark.parametrize("score", [value_f1, token_f1])
@pytest.mark.parametrize(
    ("gold", "same", "longer", "wrong"),
    [
        ("清迈", "「清 迈」。", "答案是清迈府", "曼谷"),
        ("とうきょう", "とうきょう！", "とうきょうです", "なら"),
        ("เชียงใหม่", "เชียง\u200b ใหม่", "จังหวัดเชียงใหม่", "มหาสารคาม"),
        ("ວຽງຈັນ", "ວຽງ ຈັນ", "ນະຄອນຫຼວງວຽງຈັນ", "ປາກເຊ"),
        ("ភ្នំពេញ", "ភ្នំពេញ។", "រាជធានីភ្នំពេញ", "សៀមរាប"),
        ("ရန်ကုန်", "ရန်ကုန်။", "ရန်ကုန်မြို့", "ပုဂံ"),
        ("서울 특별시", "서울특별시.", "서울특별시입니다", "부산"),
        ("ལྷ་ས", "ལྷ་ས།", "ལྷ་ས་གྲོང་ཁྱེར", "བོད"),
        ("नई दिल्ली", "नई दिल्ली।", "नई दिल्ली है", "मुंबई"),
        ("القاهرة", "\u200fالقَاهِـرَة؟", "القاهرة،مصر", "دمشق"),
        ("תל אביב", "תֵּל־אָבִיב", "העיר תל אביב", "חיפה"),
        ("Москва", "«москва»", "город Москва", "Казань"),
    ],
)
def test_f1_in_any_script(score, gold, same, longer, wrong):
    assert (score(same, gold), score(wrong, gold)) == (1, 0)
    assert 0.4 < score(longer, gold) < 1


@pytest.mark.parametrize(
    ("prediction", "gold"),
    [("٣٫٥", "3.5"), ("１，２００", "1200"), ("३५", "35"), ("3，5", "5 3"), ("是-5", "是 -5"), ("İzmir", "izmir")],
)
def test_other_scripts_digits_and_signs(prediction, gold):
    assert value_f1(prediction, gold) == 1


@pytest.mark.parametrize(
    "prediction", ["答案是B。", "（Ｂ）", "上海。", "答案：上海", "我认为是上海市", "정답은 B입니다"]
)
def test_a_choice_without_spaces_around_it(prediction):
    assert chosen_letter(prediction, ["北京", "上海"]) == "B"
