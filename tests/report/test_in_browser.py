"""The four pages in Chromium: filtering, enlarging, downloading, printing, and a phone's width."""

import shutil

import pytest
from conftest import csv_rows, put, surface
from dark_spots import plate, write_model
from playwright.sync_api import expect, sync_playwright
from roads import plain, survey, write_frames

import blemish
from blemish.comparison.pipeline import run_comparison
from blemish.core.card import Thresholds

pytestmark = pytest.mark.slow

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
ODD_CLASS = "a_very_long_class_name_with_nowhere_to_break_it'&amp;"
PAGES = ("evaluation/report.html", "audit/audit.html", "survey/report.html", "comparison/compare.html")

# Chromium breaks columns by the rules that it breaks sheets by, and columns can be measured.
STRANDED_HEADINGS = """(height) => {
  const main = document.querySelector("main");
  main.style.cssText = `width: 680px; height: ${height}px; columns: 680px; column-gap: 0; column-fill: auto`;
  const sheet = (node) => Math.floor((node.getClientRects()[0].left - main.getClientRects()[0].left + 1) / 680);
  const nodes = [...main.querySelectorAll("h2, h3, figure, tbody tr, li, .card, img, p:not(.lead)")];
  const isHeading = (node) => node.matches("h2, h3");
  return nodes.filter((node, n) => isHeading(node) && !isHeading(nodes[n + 1]) && sheet(node) !== sheet(nodes[n + 1]))
    .map((node) => node.textContent);
}"""


def write_pages(folder):
    for n in range(15):
        put(
            folder / f"data/{ODD_CLASS if n % 5 else 'haze'}/escape-{n}.png",
            plate(n, spots=[(n, 8, 40, 30)], shade=130),
        )
    for n in range(15, 31):
        spots = [(n, 8, n + 16, 30)] * (n > 20)
        put(folder / f"data/good/false-{n}.png", plate(n, spots=spots, shade=40 if n > 27 else 100))
    old = write_model(folder / "old.onnx", familiar=None)
    blemish.evaluate(old, folder / "data", out=folder / "evaluation")
    new = old.changed(old.card.changed(thresholds=Thresholds(pass_below=0.9, fail_from=0.9)))
    run_comparison(old, new, folder / "data", folder / "comparison")
    for n in range(14):
        for split in ("train", "test"):
            put(folder / f"leaky/{split}/{ODD_CLASS if n % 2 else 'good'}/leak-{n}.png", surface(n))
    blemish.audit(folder / "leaky", out=folder / "audit")
    marks = [(n, 20, 10, 24, 40 + 4 * n) for n in range(18)] + [(3, 60, 60, 110, 110)]
    rows = "".join(f"f{n}.jpg,{10 * n},{50 + n * 9e-5},8\n" for n in range(18))
    positions = put(folder / "positions.csv", "frame,chainage,latitude,longitude\n" + rows)
    survey(write_frames(folder / "frames", plain(18, *marks)), folder / "survey", positions=positions, section=10)


@pytest.fixture(scope="module")
def folder(made_once):
    return made_once("report-pages", write_pages)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        expect.set_options(timeout=20_000)
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture
def opened(browser, folder):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))

    def visit(name):
        page.goto((folder / name).as_uri())
        return page

    yield visit
    page.close()
    assert not faults


def test_every_escape_comes_first_and_all_mistakes_can_be_filtered_and_enlarged(opened):
    page = opened("evaluation/report.html")
    expect(page.locator("h2").first).to_contain_text("Not yet")
    tags = page.locator("#mistakes figure:visible .tag")
    expect(tags).to_have_text(["escape"] * 15)
    page.click("text=Show all 25")
    expect(tags).to_have_text(["escape"] * 15 + ["overkill"] * 3 + ["good part in review"] * 7)
    page.select_option("[name=Class]", ODD_CLASS)
    expect(tags).to_have_count(12)
    page.fill("[type=search]", "ESCAPE-13")
    expect(tags).to_have_count(1)
    page.fill("[type=search]", "")
    page.select_option("[name=Class]", "")
    page.select_option("[name=Mistake]", "overkill")

    small, large = page.locator("#mistakes .frame:visible").first, page.locator("#viewer .frame")
    small.press("Enter")
    assert large.bounding_box()["width"] > 1.5 * small.bounding_box()["width"] and large.inner_text().strip() == ""
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer output")).to_have_text("3 of 3")
    expect(page.locator("#viewer .overlay:visible")).to_have_count(2)
    page.uncheck("[name=marks]")
    expect(page.locator("#viewer .overlay:visible")).to_have_count(0)
    width = large.bounding_box()["width"]
    large.click()
    assert large.bounding_box()["width"] > 2 * width
    page.keyboard.press("Escape")
    expect(large).to_be_hidden()


@pytest.mark.parametrize(
    ("name", "items", "count", "captions"),
    [
        ("audit/audit.html", "#leak .set", 14, ["test/", "train/"]),
        ("comparison/compare.html", "#changed .set", 10, ["Old: ", "New: pass"]),
    ],
)
def test_pairs_stand_side_by_side_and_are_enlarged_together(name, items, count, captions, opened):
    page = opened(name)
    expect(page.locator(items)).to_have_count(count)
    left, right = (frame.bounding_box() for frame in page.locator(items).first.locator(".frame").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    page.locator(f"{items} .frame").first.click()
    expect(page.locator("#viewer figcaption")).to_contain_text(captions)


def test_the_repair_list_has_kinds_and_quantities_and_downloads_whole(opened, folder):
    page = opened("survey/report.html")
    expect(page.locator("h2").first).to_have_text("The worst stretch is K0+030 to K0+040")
    page.select_option("[name=Kind]", "pothole")
    expect(page.locator("#repairs tbody tr:visible")).to_contain_text(["1 × pothole: 0.5 m, 0.25 m²"])
    with page.expect_download() as download:
        page.click("text=Download as CSV")
    rows, found = csv_rows(download.value.path()), csv_rows(folder / "survey/distress.csv")
    assert (
        rows == csv_rows(folder / "survey/repairs.csv") and sum(int(row["count"]) for row in rows) == len(found) == 19
    )
    assert sum(float(row["area_m2"]) for row in rows) == pytest.approx(sum(float(row["area_m2"]) for row in found))


@pytest.mark.parametrize("name", PAGES)
def test_nothing_overflows_a_phone_and_print_keeps_every_item_and_heading(name, opened):
    page = opened(name)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("[...document.querySelectorAll('html, table')].every((e) => e.scrollWidth <= 360)")
    page.set_viewport_size({"width": 680, "height": 1000})
    assert page.locator("[data-facets]:not(:visible)").count() or "comparison" in name
    page.emulate_media(media="print")
    assert not page.locator("[data-facets]:not(:visible), .more:visible, select:visible").count()
    assert page.pdf().count(b"/Type /Page\n") > 1
    assert [page.evaluate(STRANDED_HEADINGS, height) for height in range(600, 1100, 100)] == [[]] * 5
