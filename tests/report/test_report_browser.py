"""The report in real Chromium. Any request beyond the page's own file, and any console error, fails a test."""

import runpy
import shutil
from itertools import combinations

import planted_steps
import pytest
from folders import ROOT
from sample_runs import SPELLED, crowd, edited, hostile, question, run_of, talk

from pactgraph import Agent, PactMessage, Run, ScriptedModel, Spend, diagnose, pipeline
from pactgraph.channel import Turn
from pactgraph.report import Prices, write_report

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright: pip install playwright")
pytestmark = pytest.mark.slow

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
PRICES = Prices(input=3, output=15, cached=0.3)
NAMES = {
    "short": lambda n: f"agent{n}",
    "long": lambda n: f"squad/{'W' * 300}{n}",
    "wide": lambda n: f"{'研究' * 20}{n}",
}
BOXES = "all => all.map(each => each.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        pytest.skip("needs Chromium or Chrome on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    faults, contexts = [], []

    def visit(path, width=1280, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, offline=True, **options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def show(visit, tmp_path):
    return lambda runs, **options: visit(write_report(runs, tmp_path / "report.html", prices=PRICES), **options)


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def overlap(a, b):
    return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]


def test_the_answers_are_on_the_first_screen_without_javascript(show):
    page = show(talk(), java_script_enabled=False)
    cards = page.locator(".answers .card").all()
    assert [card.bounding_box()["y"] + card.bounding_box()["height"] < 800 for card in cards] == [True] * 3
    assert len({card.bounding_box()["y"] for card in cards}) == 1, "the policy must let the stylesheet apply"
    assert cards[0].locator(".headline").inner_text() == "a → b"
    cards[1].get_by_role("link", name="turn 4").click()
    assert page.locator(":target > header b").inner_text() == "4.\xa0b"
    page.locator(":target .received a").last.click()
    assert page.locator(":target > header b").inner_text() == "3.\xa0a"


@pytest.mark.parametrize(
    ("size", "names"),
    [(1, "short"), (3, "short"), (4, "short"), (7, "long"), *((n, k) for n in (2, 16) for k in NAMES)],
)
def test_the_graph_is_readable(show, size, names):
    page = show(crowd([NAMES[names](n) for n in range(size)], 2 * size))
    assert page.locator(".graph .edge").count() == page.locator(".heat td[title]").count() == size * size
    assert page.locator(".edges tbody tr").count() == size * size
    (frame,) = page.eval_on_selector_all(".graph", BOXES)
    boxes = page.eval_on_selector_all(".graph :is(.name, .note, .weight, circle)", BOXES)
    assert [(a, b) for a, b in combinations(boxes, 2) if overlap(a, b)] == []
    for box in boxes:
        assert frame["left"] <= box["left"] < box["right"] <= frame["right"]
        assert frame["top"] <= box["top"] < box["top"] + 12 <= box["bottom"] <= frame["bottom"]
    assert page.eval_on_selector_all(".scroll", "all => all.filter(e => e.scrollWidth > e.clientWidth).length") == 0
    assert overflow(page) == 0
    page.set_viewport_size({"width": 375, "height": 700})
    assert overflow(page) == 0


def test_a_costlier_edge_is_wider(show):
    page = show(crowd(["a", "b", "c"], 6))
    script = "all => all.map(e => [e.textContent, +e.querySelector('path').getAttribute('stroke-width')])"
    drawn = [(hint.replace(",", "").split(), width) for hint, width in page.eval_on_selector_all(".edge", script)]
    widths = [width for _, width in sorted((int(words[3]), w) for words, w in drawn if words[0] != words[2][:-1])]
    assert widths == sorted(widths)
    assert widths[0] < widths[-1]


@pytest.mark.parametrize("width", [375, 1280])
def test_hostile_and_long_text_stays_text_and_in_its_place(show, width):
    message = PactMessage(action="x" * 5000, state="line\n" * 5000, result="y" * 1000)
    long = run_of([question("z" * 5000), Turn(number=1, sender="a", messages=(message,))], answer="w" * 5000)
    page = show([hostile(), long, edited()], width=width, color_scheme="dark")
    assert page.locator("script, img").count() == 0
    assert page.locator("#r1 .error").inner_text() == SPELLED
    assert page.locator("#r1 .node title").first.text_content() == SPELLED
    page.locator("#r2-t1 .message").scroll_into_view_if_needed()
    assert 500 < page.locator("#r2-t1 .message").bounding_box()["height"] < 2000
    assert overflow(page) == 0


def test_a_thousand_turns_open(show):
    page = show(crowd([f"agent{n}" for n in range(16)], 1000))
    assert page.locator(".turn").count() == 1001
    page.locator("#r1-t1000 .received").get_by_role("link", name="turn 984").click()
    assert "Clue 983 holds." in page.locator(":target").inner_text()
    assert abs(page.locator(":target").bounding_box()["y"]) < 100


@pytest.mark.parametrize(("ink", "paper"), [("rgb(0, 0, 0)", "white"), ("rgb(240, 240, 240)", "#111")])
def test_a_notebook_keeps_its_styles_and_lends_its_colours(visit, tmp_path, ink, paper):
    own = '<div id="own"><p class="note">a</p><dl><dt>b</dt></dl><table><tr><td class="mark">c</td></tr></table></div>'
    script = "all => all.map(e => { const s = getComputedStyle(e); return [...s].map(k => s.getPropertyValue(k)) })"
    styles = []
    for output in ("", Run.of(talk())._repr_html_()):
        path = tmp_path / "notebook.html"
        path.write_text(f'<meta charset="utf-8"><body style="color: {ink}; background: {paper}">{own}{output}', "utf-8")
        page = visit(path)
        styles.append(page.eval_on_selector_all("#own *", script))
    assert styles[0] == styles[1]
    selectors = page.evaluate("[...document.styleSheets[0].cssRules].map(rule => rule.selectorText)")
    assert all(
        part.startswith(".pactgraph") for each in selectors for part in each.replace(", .agents", "").split(", ")
    )
    assert page.eval_on_selector(".edges td", "e => getComputedStyle(e).color") == ink
    assert page.eval_on_selector(".graph .name", "e => getComputedStyle(e).fill") == ink


def test_a_diagnosis_shows_every_column_on_a_small_laptop(visit, tmp_path):
    data = planted_steps.write_steps(tmp_path / "steps.jsonl", instances=4)
    models = {"sender": planted_steps.sender(), "receiver": planted_steps.receiver()}
    probes = {"replay": [planted_steps.receiver("Qwen/Qwen3-32B")], "budgets": [8]}
    found = diagnose("steps", data=data, out=tmp_path / "steps", progress=False, **models, **probes)
    page = visit(write_report(found, tmp_path / "diagnosis.html"), width=1024)
    hidden = page.eval_on_selector_all(".scroll", "all => all.map(each => each.scrollWidth - each.clientWidth)")
    assert hidden == [0, 0, 0]


@pytest.mark.parametrize("width", [1280, 390])
def test_the_spend_page_leads_from_a_source_to_its_runs(visit, tmp_path, width):
    runpy.run_path(str(ROOT / "examples/week.py"))["play"](tmp_path / "runs")
    attack = "<img src=x onerror=alert(1)></svg><script>alert(2)</script>"
    agent = Agent("a", documents={attack: "A ship sailed. " * 300})
    out = pipeline([agent], model=ScriptedModel("Hi", model_name="gpt-6-sol"), protocol="full").invoke(
        {"question": attack}
    )
    Run.of(out, team=attack).model_copy(update={"tags": (attack,)}).save(tmp_path / "runs" / "<b>.json")
    page = visit(write_report(Spend(tmp_path / "runs"), tmp_path / "spend.html"), width)
    assert (page.locator("svg.days .column").count(), page.locator("img, script").count(), overflow(page)) == (8, 0, 0)
    assert attack in page.locator("#by-tag").inner_text()
    page.locator("#by-source tbody a").first.click()
    behind = page.locator("#source-0")
    assert behind.is_visible()
    question = behind.locator("tbody td").nth(1).inner_text()
    behind.locator("tbody a").first.click()
    run = page.locator(":target").inner_text()
    assert all(words in run for words in (question, "documents: handbook", "pactgraph report "))
    last = page.locator("section.card").last.inner_text()
    assert all(words in last for words in ("What would save most", 'reading_budget="auto"', "Remove refund"))
