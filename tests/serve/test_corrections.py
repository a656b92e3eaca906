import io

import numpy as np
from conftest import saved
from fastapi.testclient import TestClient
from PIL import Image
from roads import exact_model

import blemish
from blemish.data.loading import load_dataset
from blemish.serve.app import make_app
from blemish.serve.settings import Settings


def test_the_reviewer_sees_the_page_that_decided_and_that_page_is_exported(tmp_path):
    sound = np.full((128, 128, 3), 150, np.uint8)
    cracked = sound.copy()
    cracked[60:66, 20:100] = 0
    with TestClient(make_app(exact_model(), Settings(log=tmp_path / "log")), "http://127.0.0.1") as client:
        row = client.post("/predict?name=a.tiff", content=saved([sound, cracked], "TIFF")).json()
        shown = np.asarray(Image.open(io.BytesIO(client.get(f"/inspections/{row['id']}/picture").content)))
        review = {"boxes": [{"label": "transverse", "box": [20, 60, 100, 66]}]}
        assert client.put(f"/inspections/{row['id']}/review", json=review).status_code == 200
    assert (row["verdict"], row["page"]) == ("fail", 2) and shown[63, 60].max() < 30
    blemish.corrections(tmp_path / "log", tmp_path / "data")
    (sample,) = load_dataset(tmp_path / "data").samples
    assert np.array_equal(Image.open(sample.path), cracked) and sample.labels == ["transverse"]
