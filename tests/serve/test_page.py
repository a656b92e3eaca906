"""The operator's page in Chromium."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import put, serving, surface
from playwright.sync_api import expect, sync_playwright

from blemish.data.loading import load_dataset

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
"""None stands for Playwright's own, which `make browser` installs. Without either, the tests fail."""

pytestmark = pytest.mark.slow

DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        page, faults = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet).new_page(), []
        expect.set_options(timeout=20_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
        assert not faults


def exported(page, folder):
    with page.expect_download() as download:
        page.click("#export")
    zipfile.ZipFile(download.value.path()).extractall(folder)
    return load_dataset(folder / "corrections").samples


def test_drop_review_and_export_boxes(page, detector, tmp_path):
    dark = [put(tmp_path / f"{n}.png", surface(n, (128, 96), 0) // 6).read_bytes() for n in range(2)]
    marked = put(tmp_path / "marked.png", surface(1, (128, 96), 2))
    with serving(detector.folder, "--log", tmp_path / "log") as (url, _):
        page.goto(url)
        files = [
            ("1.png", dark[0]),
            ("2.png", dark[1]),
            ("notes.txt", b"x"),
            ("<img src=x onerror=fail()>.png", marked.read_bytes()),
        ]
        page.evaluate(DROP, [(name, list(content)) for name, content in files])
        expect(page.locator("#latest-verdict")).to_contain_text("<img src=x")
        expect(page.locator("#latest .box")).to_have_count(len(detector.model.predict(marked).detections))
        expect(page.locator("#warnings")).to_contain_text("notes.txt: not a JPEG")
        expect(page.locator(".counts b")).to_have_text(["0.0%", "0", "3", "1"])

        page.click("#to-review")
        expect(page.locator("#review-verdict")).to_contain_text("1.png")
        for _ in range(page.locator("#editor .box").count()):
            page.keyboard.press("n")
            page.keyboard.press("Delete")
        bounds = page.locator("#editor .frame").bounding_box()

        def drag(start, end):
            for (x, y), press in ((start, page.mouse.down), (end, page.mouse.up)):
                page.mouse.move(bounds["x"] + x * bounds["width"] / 128, bounds["y"] + y * bounds["height"] / 96)
                press()

        drag((60, 50), (20, 10))  # draws, from the far corner
        drag((40, 30), (50, 30))  # moves
        drag((70, 50), (80, 70))  # resizes
        for key in ("ArrowDown", "Shift+ArrowRight", "2", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#review-verdict")).to_contain_text("2.png")
        page.wait_for_function("() => document.querySelector('#editor img').complete")
        page.click("#good")
        expect(page.locator("#review-verdict")).to_contain_text("Nothing waits")
        expect(page.locator("#export")).to_have_text("Export 2 reviewed")
        first, second = exported(page, tmp_path)
    assert (first.content(), first.labels, second.labels) == (dark[0], [detector.model.card.classes[1]], [])
    assert first.shapes[0].corners == pytest.approx((30, 11, 81, 71), abs=0.5)


def test_a_token_is_asked_for_and_a_class_is_corrected(page, classifier, tmp_path):
    with serving(classifier.folder, "--log", tmp_path / "log", "--token", "a;token=1") as (url, _):
        page.goto(url)
        page.fill("#token", "a;token=1")
        page.keyboard.press("Enter")
        expect(page.locator("#login")).to_be_hidden()
        page.set_input_files("#files", put(tmp_path / "a.png", surface(1, (64, 64))))
        page.click(".tile")
        page.wait_for_function("() => document.querySelector('#editor img')?.naturalWidth === 64")
        page.fill("#class-name", "dent")
        page.keyboard.press("Enter")
        page.keyboard.press("Enter")
        assert [sample.label for sample in exported(page, tmp_path)] == ["dent"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_backlog_is_not_the_current_verdict_and_a_full_disk_loses_no_review(page, tmp_path):
    import resource

    model, camera = Path(__file__).parents[1] / "format-1" / "run", tmp_path / "camera"
    os.utime(put(camera / "old.png", surface(1) // 9), (5, 5))
    with serving(model, "--log", tmp_path / "log", "--watch", camera) as (url, server):
        page.goto(url)
        expect(page.locator("#count-review")).to_have_text("1")
        for _ in range(2):  # the second request comes after the first one's answer is shown
            with page.expect_response("**/inspections?*"):
                pass
        expect(page.locator("#latest-verdict")).to_have_text("No image yet")

        page.click("#to-review")
        expect(page.locator("#review-verdict")).to_contain_text("judged late")
        page.wait_for_function("() => document.querySelector('#editor img').complete")
        boxes = page.locator("#editor .box").count() + 1
        page.keyboard.press("a")
        limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
        page.click("#confirm")
        expect(page.locator("#warnings")).to_contain_text("Not saved: The inspection log cannot be used")
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
        page.click("#confirm")
        expect(page.locator("#export")).to_have_text("Export 1 reviewed")
        assert [len(sample.shapes) for sample in exported(page, tmp_path)] == [boxes]
