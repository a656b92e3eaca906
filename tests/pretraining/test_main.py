import pytest
from conftest import road_set
from timm.models import VisionTransformer

import blemish
from blemish.data.synthetic import write_class_folders
from blemish.pretraining.__main__ import rebuild
from blemish.pretraining.teacher import COMPONENTS
from blemish.training.weights import load_weights

ROAD_CLASSES = ("longitudinal", "transverse", "alligator", "repair", "pothole")


@pytest.mark.slow
def test_one_command_rebuilds_the_weights_from_training_splits_alone(tmp_path, monkeypatch):
    def stand_in(_name, pretrained, **settings):
        # Wider than the components, since its last layer norm takes one dimension away.
        return VisionTransformer(patch_size=14, embed_dim=2 * COMPONENTS, depth=1, num_heads=1, **settings)

    monkeypatch.setattr("timm.create_model", stand_in)
    write_class_folders(tmp_path / "steel", 4, (64, 64))
    rebuild(road_set(tmp_path / "roads", 20), tmp_path / "steel", tmp_path / "work", tmp_path / "out", 1e-4, 8)
    base, model = load_weights(tmp_path / "out/base.safetensors"), blemish.load(tmp_path / "out/pavement")
    held_out = {digest for digest, split in model.known_images.items() if split != "train"}
    assert model.card.classes == ROAD_CLASSES and held_out and held_out.isdisjoint(base.metadata.images)
