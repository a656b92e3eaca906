import pytest
from conftest import put, road_set, surface
from timm.models import VisionTransformer

import blemish
from blemish.data.dataset import content_digest
from blemish.data.synthetic import write_class_folders
from blemish.pretraining.__main__ import base, road
from blemish.pretraining.teacher import COMPONENTS
from blemish.training.weights import load_weights

ROAD_CLASSES = ("longitudinal", "transverse", "alligator", "repair", "pothole")
SMALL = """
base = { minutes = 0.001, batch = 4, size = [96, 96] }
road = { minutes = 0.001, batch = 2, size = [64, 64], precision = "float" }
teacher = { minutes = 0.001, batch = 2 }
"""


@pytest.mark.slow
def test_two_commands_rebuild_the_weights_from_training_splits_alone(tmp_path, monkeypatch):
    def stand_in(_name, img_size, patch_size=14, **_settings):
        return VisionTransformer(
            patch_size=patch_size, embed_dim=COMPONENTS // 2, depth=12, num_heads=1, mlp_ratio=1, img_size=img_size
        )

    monkeypatch.setattr("timm.create_model", stand_in)
    monkeypatch.setattr("blemish.pretraining.outliers._STEPS", 3)
    monkeypatch.setattr("blemish.pretraining.pool.usable_cores", lambda: 1)
    for split, seed in (("train", 0), ("test", 1)):
        write_class_folders(tmp_path / "steel" / split, 2, (64, 64), seed)
    for name in ("photos/a/1.webp", "photos/textures-b/1.webp", "sound/train/1.jpg", "sound/test/2.jpg"):
        put(tmp_path / name, surface(len(name), (200, 150)))
    config, out = put(tmp_path / "small.toml", SMALL), tmp_path / "out"
    base(tmp_path / "photos", tmp_path / "steel", tmp_path / "work", out, config, pictures=20)
    assert list(load_weights(out / "base.safetensors").metadata.images.values()) == ["train"] * 10
    drone, forward = road_set(tmp_path / "drone", 20), road_set(tmp_path / "forward", 5)
    road(drone, forward, tmp_path / "sound", tmp_path / "steel", tmp_path / "work", out, config)
    assert blemish.load(out / "pavement").card.classes == ROAD_CLASSES
    seen = load_weights(out / "pavement/weights.safetensors").metadata.images
    assert seen[content_digest((tmp_path / "sound/test/2.jpg").read_bytes())] == "test"
