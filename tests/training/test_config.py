from conftest import (
    put,
)

from blemish.training.config import AugmentationConfig, Config, make_config, read_settings


def test_a_config_saved_on_windows_and_a_runs_own_config(classifier, tmp_path):
    path = put(tmp_path / "a.toml", 'epochs = 7\r\ngood = "正常"\r\n[augmentation]\r\nzoom = 0\r\n'.encode("utf-16"))
    config = make_config(read_settings(path), {"minutes": 2, "augmentation": {"flip": "none"}})
    assert config == Config(minutes=2, good="正常", augmentation=AugmentationConfig(zoom=0, flip="none"))
    assert make_config(read_settings(classifier.folder / "config.toml")) == classifier.config
