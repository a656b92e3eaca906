"""The operator's page and the labelling page in Chromium."""

import os
import shutil
import signal
import sys
import threading
import zipfile
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn
from conftest import FORMAT_1, put, serving, surface
from playwright.sync_api import expect, sync_playwright
from roads import exact_model, plain, write_video
from serve.parts import MARK, part

from blemish.core.results import Detection, Result
from blemish.data.loading import load_dataset
from blemish.serve import reviews
from blemish.serve.app import make_app
from blemish.serve.inspector import Shot
from blemish.serve.labelling import app as labelling
from blemish.serve.settings import Settings
from blemish.serve.web import listening

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
"""None stands for Playwright's own, which `make browser` installs. Without either, the tests fail."""

pytestmark = pytest.mark.slow

DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        expect.set_options(timeout=20_000)
        with playwright.chromium.launch(executable_path=CHROMIUM, args=quiet) as launched:
            yield launched


@pytest.fixture
def visit(browser):
    """Opens an address as a new client. No page may raise an error, or reach beyond this machine."""
    faults = []
    with ExitStack() as contexts:

        def opened(url, **device):
            context = browser.new_context(**(device or {"viewport": {"width": 900, "height": 620}}))
            page = contexts.enter_context(context).new_page()
            page.on("pageerror", faults.append)
            page.on("request", lambda sent: "http://127.0.0.1:" in sent.url or faults.append(sent.url))
            page.goto(url)
            return page

        yield opened
    assert not faults


@contextmanager
def running(app):
    with listening("127.0.0.1", 0) as (listener, url):
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


class Line:
    """A server with the stand-in detector."""

    def __init__(self, app, url):
        self.inspector, self.url = app.state.inspector, url

    def send(self, name, *marks):
        self.inspector.inspect([(part(*marks, shade=self.inspector.log.count("1")), name)])

    def doubt(self, name, **fields):
        """Logs a picture with a result that the stand-in cannot give."""
        fields = {"verdict": "review", "reason": "possible defect", "width": 128, "height": 128} | fields
        content = part(shade=self.inspector.log.count("1"))
        self.inspector.record([Shot(self.inspector.products.setup(), Result(image=name, **fields), content)])

    def decided(self):
        return {found.result.image: found for found in self.inspector.log.select("decision IS NOT NULL")}


@pytest.fixture
def line(tmp_path):
    with running(app := make_app(exact_model(), Settings(tmp_path / "log"))) as url:
        yield Line(app, url)


def shows(page, text):
    """Waits until the editor has this text in its banner, and takes decisions."""
    expect(page.locator("#review-verdict")).to_contain_text(text)
    expect(page.locator("#editor")).to_have_attribute("aria-busy", "false")


def review(page, text):
    expect(page.locator("#alarm")).to_be_hidden()
    page.click("#to-review")
    shows(page, text)
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def button(page, action):
    return page.locator(f"[data-action={action}]")


def on_screen(page, *points):
    frame = page.locator("#editor img").bounding_box()
    return [(frame["x"] + x * frame["width"] / 128, frame["y"] + y * frame["height"] / 128) for x, y in points]


def drag(page, *points):
    first, *others = on_screen(page, *points)
    page.mouse.move(*first)
    page.mouse.down()
    for point in others:
        page.mouse.move(*point, steps=2)
    page.mouse.up()


def click(page, *points):
    for point in on_screen(page, *points):
        page.mouse.click(*point)


def exported(page, folder):
    with page.expect_download() as download:
        page.click("#export")
    zipfile.ZipFile(download.value.path()).extractall(folder)
    return load_dataset(folder / "corrections").samples


def test_drop_overrule_discard_search_and_export(visit, line, tmp_path):
    line.send("early.png", MARK)
    for number in range(16):
        line.send(f"{number}.png")
    page = visit(line.url)
    expect(page.locator("#count-pass")).to_have_text("16")
    page.evaluate(DROP, [("notes.txt", [1]), ("<img src=x onerror=fail()>.png", list(part(MARK, shade=40)))])
    expect(page.locator("#latest-verdict")).to_contain_text("<img src=x")
    expect(page.locator("#latest .shape")).to_have_count(1)
    expect(page.locator("#warnings")).to_contain_text("notes.txt: not a JPEG")
    expect(page.locator(".counts b")).to_have_text(["88.9%", "16", "0", "2"])

    page.click("#feed .fail")
    shows(page, "<img src=x")
    press(page, "g")
    expect(page.locator("#feed .tile").first).to_have_text("passwas fail")
    page.click("#feed .unreadable")
    shows(page, "notes.txt")
    press(page, "g", "x")
    expect(page.locator("#apart")).to_have_text("1 overruled · 1 discarded, not in the yield")
    expect(page.locator(".counts b")).to_have_text(["94.4%", "17", "0", "1"])

    page.click("#to-history")
    expect(page.locator("#found .tile")).to_have_count(19)
    for name, text in (("name", "EARLY"), ("label", "transverse"), ("since", "2020-01-01T00:00")):
        page.fill(f"[name={name}]", text)
    page.select_option("[name=outcome]", "fail")
    expect(page.locator("#found .tile")).to_have_count(1)
    page.click("#found .tile")
    shows(page, "early.png")
    press(page, "Enter")
    expect(page.locator("#found .tile")).to_contain_text("confirmed")
    assert {sample.path.name: sample.labels for sample in exported(page, tmp_path)} == {
        "early.png": ["transverse"],
        "_img src=x onerror=fail()_.png": [],
    }


def test_no_slip_of_the_hand_passes_a_part(visit, line):
    line.doubt("black.png", reason="unfamiliar image: blacked out", novelty=3.0)
    for name in ("a.png", "b.png", "c.png"):
        line.doubt(name)
    line.send("failed.png", MARK)
    page = review(visit(line.url), "black.png")
    press(page, "Enter")
    expect(page.locator("#notice")).to_contain_text("No defect is marked")
    shows(page, "black.png")
    press(page, "g")
    expect(page.locator("dialog")).to_contain_text("blacked out")
    press(page, "g", "Enter")
    shows(page, "black.png")
    button(page, "skip").focus()
    press(page, "Enter")
    shows(page, "a.png")
    assert not line.decided()

    button(page, "good").click()
    shows(page, "b.png")
    expect(page.locator("#notice")).to_have_text("Saved as good: a.png")
    page.mouse.down(click_count=2)  # the second half of a slow double click
    page.mouse.up(click_count=2)
    press(page, "Enter")
    expect(page.locator("#notice")).to_contain_text("No defect is marked")
    shows(page, "b.png")
    page.route("**/4/picture*", lambda route: route.abort())
    press(page, "s")
    shows(page, "c.png")
    press(page, "g", "s")
    shows(page, "black.png")
    assert list(line.decided()) == ["a.png"]

    page.click("[data-value=fail]")
    shows(page, "failed.png")
    press(page, "s")
    expect(page.locator("#notice")).to_contain_text("Nothing else waits")
    expect(page.locator("#queues [aria-pressed=true]")).to_have_text("Failed")


def test_boxes_are_drawn_zoomed_undone_and_kept_on_their_image(visit, line):
    line.doubt("a.png")
    line.doubt("b.png")
    page = review(visit(line.url), "a.png")
    drag(page, (60, 50), (20, 10))
    press(page, "3")
    drag(page, (10, 100), (30, 120))
    page.fill("#class-name", "dent")
    whole = page.locator("#editor img").bounding_box()["width"]
    for _ in range(3):
        page.click("#editor .leaflet-control-zoom-in")
    assert page.locator("#editor img").bounding_box()["width"] > 3 * whole
    drag(page, (63, 63), (65, 66))
    button(page, "fit").click()
    click(page, (20, 110))
    button(page, "remove").click()
    expect(page.locator("#shapes button")).to_have_text(["longitudinal", "dent"])
    button(page, "undo").click()
    click(page, (40, 30))
    drag(page, (40, 30), (50, 30))  # moves
    drag(page, (70, 50), (80, 55))  # resizes
    expect(page.locator("#editor .handle")).to_have_count(4)

    line.send("new.png", MARK)
    expect(page.locator("#count-fail")).to_have_text("1")
    press(page, "s")
    shows(page, "b.png")
    expect(page.locator("#editor .shape")).to_have_count(0)
    expect(button(page, "openDraft")).to_contain_text("1")
    page.reload()
    press(review(page, "a.png"), "n", "ArrowDown", "2", "Enter")
    shows(page, "b.png")
    ((name, found),) = line.decided().items()
    assert (name, found.review.labels) == ("a.png", ["transverse", "pothole", "dent"])
    assert found.review.boxes[0].box == pytest.approx((30, 11, 80, 56), abs=0.7)
    assert found.review.boxes[2].box == pytest.approx((63, 63, 65, 66), abs=0.2)


def test_the_later_of_two_reviewers_is_told(visit, line):
    line.doubt("a.png")
    line.doubt("b.png")
    first, second = (review(visit(line.url), "a.png") for _ in range(2))
    for name, following, answer, decision in (("a.png", "b.png", "Escape", "fail"), ("b.png", "Done", "y", "pass")):
        press(first, "a", "Enter")
        shows(first, following)
        press(second, "g")
        expect(second.locator("dialog")).to_contain_text("defective (longitudinal)")
        press(second, answer)
        shows(second, following)
        assert line.decided()[name].decision == decision


def test_outlines_show_their_measurements_and_are_edited(visit, line, monkeypatch):
    monkeypatch.setitem(reviews._TASK_TOOLS, "detect", ("outline",))
    outline = ((20, 60), (100, 60), (100, 80), (20, 80))
    sizes = {"length_px": 80, "width_px": 20, "length_mm": 8, "width_mm": 2, "allowance": "near"}
    for name in ("a.png", "b.png"):
        line.doubt(name, detections=[Detection("transverse", 0.9, (20, 60, 100, 80), outline, **sizes)])
    page = visit(line.url)
    expect(page.locator("#measured")).to_have_text("transverse · 8 × 2 mm · near the limit")
    expect(page.locator("#latest .shape.near")).to_have_count(1)
    press(review(page, "a.png"), "w")
    shows(page, "b.png")
    click(page, (50, 70))
    drag(page, (100, 80), (110, 100))
    expect(page.locator("#shapes button")).to_have_text(["transverse"])
    press(page, "Escape")
    click(page, (30, 10), (60, 10), (45, 40), (30, 10))
    drag(page, (80, 10), (110, 10), (110, 40))
    press(page, "Enter")
    shows(page, "Done")
    accepted, edited = line.decided().values()
    assert (accepted.decision, accepted.review.boxes[0].outline, accepted.corrected) == ("pass", outline, False)
    pulled, clicked, stroke = edited.review.boxes
    assert pulled.outline[:2] == outline[:2] and pulled.outline[2] == pytest.approx((110, 100), abs=0.7)
    assert len(clicked.outline) == 3 and stroke.box == pytest.approx((80, 10, 110, 40), abs=0.7)


def test_a_finger_scrolls_zooms_and_draws_only_when_asked(visit, line):
    line.doubt("a-long-name" * 9)
    page = visit(line.url, **PHONE)
    touch = page.context.new_cdp_session(page)

    def swipe(*fingers):
        paths = [on_screen(page, *finger) for finger in fingers]
        for step in range(5):
            places = [{"x": x + (u - x) * step / 4, "y": y + (v - y) * step / 4} for (x, y), (u, v) in paths]
            touch.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": places}
            )
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    expect(page.locator("#count-review")).to_have_text("1")
    for view in ("history", "live", "review"):
        page.tap(f"#to-{view}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    shows(page, "a-long-name")
    button(page, "box").tap()
    swipe([(30, 30), (90, 60)])
    expect(page.locator("#editor .shape")).to_have_count(1)
    whole = page.locator("#editor img").bounding_box()["width"]
    swipe([(60, 100), (30, 100)], [(70, 100), (100, 100)])
    page.wait_for_function(f"() => document.querySelector('#editor img').width > {1.5 * whole}")
    button(page, "fit").dispatch_event("click")
    swipe([(100, 120), (105, 70)])
    page.wait_for_function("() => scrollY > 0")
    button(page, "defective").dispatch_event("click")
    shows(page, "Done")
    ((drawn,),) = (found.review.boxes for found in line.decided().values())
    assert drawn.box == pytest.approx((30, 30, 90, 60), abs=1)


def test_a_token_is_asked_for_and_a_class_is_corrected(visit, tmp_path):
    from dark_spots import plate, write_model

    app = make_app(write_model(tmp_path / "model.onnx"), Settings(tmp_path / "log", token="a;token=1"))
    with running(app) as url:
        page = visit(url)
        page.fill("#token", "a;token=1")
        press(page, "Enter")
        expect(page.locator("#login")).to_be_hidden()
        page.set_input_files("#files", put(tmp_path / "a.png", plate(1, spots=[(8, 8, 24, 24)])))
        page.click(".tile")
        shows(page, "a.png")
        expect(page.locator("#editor .shape.hint")).to_have_count(1)
        page.fill("#class-name", "dent")
        button(page, "defective").click()
        assert [sample.label for sample in exported(page, tmp_path)] == ["dent"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and SIGSTOP")
def test_a_backlog_a_frozen_server_a_full_disk_and_a_dead_server(visit, tmp_path):
    import resource

    os.utime(put(tmp_path / "camera/old.png", surface(1) // 9), (5, 5))
    with serving(FORMAT_1 / "run", "--log", tmp_path / "log", "--watch", tmp_path / "camera") as (url, server):
        page = visit(url)
        expect(page.locator("#count-review")).to_have_text("1")
        for _ in range(2):  # the second request comes after the first one's answer is shown
            with page.expect_response("**/inspections?*"):
                pass
        expect(page.locator("#latest-verdict")).to_have_text("No image yet")
        httpx.post(f"{url}predict?name=new.png", content=(FORMAT_1 / "part.png").read_bytes(), trust_env=False)
        expect(page.locator("#latest-verdict")).to_contain_text("new.png")
        server.send_signal(signal.SIGSTOP)
        expect(page.locator(".verdict:visible b")).to_have_text("No signal")
        server.send_signal(signal.SIGCONT)
        expect(page.locator("#latest-verdict")).to_be_visible()

        review(page, "judged late")
        boxes = page.locator("#editor .shape").count() + 1
        limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
        press(page, "a", "Enter")
        expect(page.locator("#notice")).to_contain_text("Not saved: The inspection log cannot be used")
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
        press(page, "Enter")
        assert [len(sample.shapes) for sample in exported(page, tmp_path)] == [boxes]
        shows(page, "")
        press(page, "b")
        shows(page, "by a person")
    expect(page.locator("#signal")).to_contain_text("No signal")
    press(page, "a", "Enter")
    expect(page.locator("#notice")).to_have_text("Not saved: The server does not answer.")
    expect(page.locator("#editor .shape")).to_have_count(boxes + 1)


def test_photos_are_labelled_by_key_and_by_drawing_over_two_sittings(visit, tmp_path):
    for number in range(1, 5):
        put(tmp_path / f"photos/{number}.png", part(*[MARK] * (number == 4), shade=number))
    with running(labelling.make_app(tmp_path / "photos", tmp_path / "data")) as url:
        page = visit(url)
        for name, key in (("1.png", "g"), ("2.png", "d"), ("3.png", "s")):
            shows(page, name)
            press(page, key)
        expect(page.locator("#progress")).to_contain_text("1 good · 1 defective · 2 to go")
    assert [sample.label for sample in load_dataset(tmp_path / "data").samples] == ["good", "defect"]
    with running(labelling.make_app(tmp_path / "photos", tmp_path / "data", exact_model())) as url:
        page = visit(url)
        shows(page, "4.png")
        press(page, "Enter")
        expect(page.locator("#warnings")).to_contain_text("nothing drawn on them: 1")
        page.click("#to-photos")
        page.click(".tile.review")
        shows(page, "2.png")
        press(page, "o")
        drag(page, (20, 20), (60, 20), (40, 50))
        press(page, "Enter")
        expect(page.locator(".tile span")).to_have_text(["good", "defective", "defective", "unlabelled"])
        expect(page.locator("#progress")).to_contain_text("--task segment")
    assert [sample.labels for sample in load_dataset(tmp_path / "data").samples] == [[], ["defect"], ["transverse"]]


def test_the_page_changes_over_and_shows_a_failed_camera(visit, tmp_path):
    write_video(tmp_path / "v.avi", plain(2), "MJPG")
    line = b'cameras.top.source = "v.avi"\nproducts.plate.number = 1\nproducts.rim.number = 2'
    app = make_app(exact_model(), Settings(tmp_path / "log", config=put(tmp_path / "line.toml", line)))
    with running(app) as url:
        page = visit(url)
        expect(page.locator("#cameras")).to_contain_text("top fault")
        expect(page.locator("#alarm")).to_contain_text("Fault")
        page.select_option("#products", "rim")
        page.click("text=Change over")
        expect(page.locator("#product")).to_have_text("rim")
        assert app.state.inspector.products.current.number == 2
