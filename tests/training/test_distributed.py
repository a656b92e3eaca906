import os
import subprocess
import sys

import pytest
import torch
from conftest import (
    put,
    small_plan,
)
from safetensors.torch import load_file

import blemish
from blemish.training.dataloader import AugmentedBatches
from blemish.training.dataset import ImageDataset
from blemish.training.distributed import ProcessGroup
from blemish.training.initialisation import BASE_FILE


def test_two_processes_share_out_the_batch_of_one(small):
    plan, data = small_plan(small["detect"], batch=6)
    images = ImageDataset(data.dataset, (64, 64))
    whole = AugmentedBatches(images, data.task, plan).batch(3).pixels
    assert all(
        torch.equal(AugmentedBatches(images, data.task, plan, ProcessGroup(rank, 2)).batch(3).pixels, whole[rank::2])
        for rank in (0, 1)
    )


@pytest.mark.slow
def test_two_processes_under_torchrun_train_what_one_does(box_data, tmp_path):
    # With every stage but the heads held still and a large batch, batch norms of half the batch matter little.
    config = put(tmp_path / "c.toml", 'batch = 24\nepochs = 3\nfrozen_stages = 5\nprecision = "float"')
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [*launch, "-m", "blemish", "train", box_data, "--out", tmp_path / "two", "--config", config]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=300
    )
    assert (done.returncode, done.stdout.count("Report:")) == (0, 1), done.stderr
    one, two = blemish.train(box_data, tmp_path / "one", config=config, export=False), blemish.Run(tmp_path / "two")
    name, start = "heads.16.body.1.conv_kxk.conv.weight", load_file(BASE_FILE)
    steps = [(load_file(run.weights_file)[name] - start[name]).flatten() for run in (one, two)]
    assert torch.cosine_similarity(*steps, 0) > 0.78
    assert two.model.card.validation["map50"] == pytest.approx(one.history[-1]["val_map50"], abs=0.08)
