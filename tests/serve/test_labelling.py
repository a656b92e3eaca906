"""`blemish label` over HTTP, and what `train` reads of its folder."""

import pytest
from conftest import put, saved, snapshot, surface
from fastapi.testclient import TestClient
from roads import exact_model
from serve.parts import MARK, part

from blemish import BlemishError
from blemish.data.loading import load_dataset
from blemish.serve.labelling import store
from blemish.serve.labelling.app import make_app

GOOD, RUST, DENT = {"label": "good"}, {"label": "rust"}, {"boxes": [{"label": "dent", "box": MARK}]}


@pytest.fixture
def folder(tmp_path):
    for shade, name in enumerate(("1.png", "1.jpg", "2.png", "day 2/1.png", "never.png")):
        put(tmp_path / "photos" / name, part(*[MARK] * (name == "2.png"), shade=shade))
    return tmp_path / "photos"


def labelling(folder, model=None):
    return TestClient(make_app(folder, folder.with_name("data"), model), "http://127.0.0.1")


def decide(client, name, review, query=""):
    key = next(photo["id"] for photo in client.get("/photos").json() if photo["name"] == name)
    return client.put(f"/photos/{key}/{'review' if review else 'discard'}{query}", json=review).status_code


def read(folder):
    """The task, and the labels of each original by the content of its copy."""
    dataset = load_dataset(folder.with_name("data"))
    names = {path.read_bytes(): path.relative_to(folder).as_posix() for path in folder.rglob("*.*g")}
    return dataset.task, {names[sample.content()]: sample.labels for sample in dataset.samples}


def waiting(client, queue="unlabelled"):
    return [photo["name"] for photo in client.get("/photos", params={"queue": queue}).json()]


def test_classes_become_boxes_and_back_and_no_defect_is_ever_good(folder):
    before = snapshot(folder)
    with labelling(folder) as client:
        decide(client, "1.png", GOOD)
        assert read(folder) == ("classify", {"1.png": ["good"]})
        decide(client, "1.jpg", RUST)
        decide(client, "day 2/1.png", {"boxes": []})
        classes = ("classify", {"1.png": ["good"], "1.jpg": ["rust"], "day 2/1.png": ["good"]})
        assert read(folder) == classes
        decide(client, "2.png", DENT)
        assert read(folder) == ("detect", {"1.png": [], "2.png": ["dent"], "day 2/1.png": []})
    with labelling(folder) as client:
        assert (waiting(client), waiting(client, "unmarked")) == (["never.png"], ["1.jpg"])
        assert decide(client, "2.png", None, "?revision=0") == 409
        assert decide(client, "2.png", None, "?revision=1") == 200
    assert read(folder) == classes and snapshot(folder) == before


@pytest.mark.parametrize("restarts", [False, True])
def test_a_save_that_is_cut_short_is_undone(restarts, folder, monkeypatch):
    def full_disk(self, _record):
        with self._journal.open("ab") as journal:
            journal.write(b'{"name": "2.p')
        raise OSError(28, "No space left on device")

    with labelling(folder) as client:
        decide(client, "1.png", RUST)
        with monkeypatch.context() as patch:
            patch.setattr(store.LabelStore, "_append", full_disk)
            assert decide(client, "2.png", DENT) == 503
        assert read(folder) == ("detect", {"2.png": ["dent"]})
        assert restarts or decide(client, "1.jpg", RUST) == 200
    with labelling(folder) as client:
        assert not restarts or decide(client, "1.jpg", RUST) == 200
        assert "2.png" in waiting(client)
    assert read(folder) == ("classify", {"1.png": ["rust"], "1.jpg": ["rust"]})


def test_a_label_belongs_to_the_picture_that_was_seen(folder):
    put(folder / "cut.png", part()[:999])
    put(folder / "pages.tif", saved([surface(0), surface(1)], "TIFF"))
    with labelling(folder) as client:
        assert [decide(client, name, GOOD) for name in ("cut.png", "pages.tif", "1.png")] == [422, 422, 200]
        assert (decide(client, "cut.png", None), decide(client, "2.png", {"label": "OK"})) == (200, 422)
        put(folder / "1.png", part(MARK, shade=9))
        assert decide(client, "1.png", GOOD) == 422
    with labelling(folder) as client:
        assert "1.png" in waiting(client) and decide(client, "1.png", RUST) == 200
    copies = {sample.content(): sample.label for sample in load_dataset(folder.with_name("data")).samples}
    assert copies == {part(): "good", part(MARK, shade=9): "rust"}


def test_a_model_proposes_and_puts_defects_before_passes_and_junk(folder):
    put(folder / "0.png", b"junk")
    with labelling(folder, exact_model()) as client:
        first, *_, last = client.get("/photos").json()
        proposal = client.get(f"/photos/{first['id']}").json()["result"]["detections"]
    assert (first["name"], last["name"], proposal[0]["box"]) == ("2.png", "0.png", list(MARK))
    assert not list(folder.with_name("data").glob("images/*"))


def test_other_sites_and_unsafe_folders_are_refused(folder, tmp_path):
    put(tmp_path / "other/notes.txt", "mine")
    for out, words in ((folder / "data", "inside"), (tmp_path, "inside"), (tmp_path / "other", "not empty")):
        with pytest.raises(BlemishError, match=words):
            make_app(folder, out)
    with labelling(folder) as client:
        for headers in ({"host": "plant.example"}, {"origin": "http://plant.example"}):
            assert client.get("/photos", headers=headers).status_code == 403
        with pytest.raises(BlemishError, match="Another"):
            labelling(folder)
