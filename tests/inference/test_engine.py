import numpy as np
import pytest
from conftest import surface
from openvino import Model, opset13

import blemish
from blemish.core.threads import usable_cores
from blemish.inference import engine


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of images in each run of a network, with batches allowed from the start."""
    run, sizes = engine._Request.run, []
    monkeypatch.setattr(engine, "_BATCHES_AFTER", 0)
    monkeypatch.setattr(
        engine._Request, "run", lambda request, images: sizes.append(len(images)) or run(request, images)
    )
    return sizes


def test_threads_take_turns_at_their_first_inference(classifier, monkeypatch):
    """Two first uses of OpenVINO's bindings at once can deadlock."""
    run, was_guarded = engine._Request.run, {}

    def watched(request, pixels):
        was_guarded.setdefault(request, engine._first_use.locked())
        return run(request, pixels)

    monkeypatch.setattr(engine._Request, "run", watched)
    model = blemish.load(classifier)
    for _ in range(3):
        list(model.predict_many([surface()] * 50))
    assert 1 <= len(was_guarded) <= usable_cores() and all(was_guarded.values())


def test_a_long_job_gives_exactly_the_results_of_single_images(classifier, batch_sizes):
    model = blemish.load(classifier)
    images = [b"broken", *(surface(seed, model.card.input_size, seed % 2) for seed in range(19))]
    singly = [model.inspect(image, None) for image in images]
    assert model.inspect_run([(None, image) for image in images], None) == singly
    assert engine.BATCH in batch_sizes


@pytest.mark.parametrize(
    ("last_step", "sizes"),
    [
        (lambda peaks: opset13.reshape(peaks, [1, 3, 1], False), [8, 8, 1]),
        (lambda peaks: opset13.subtract(peaks, opset13.reduce_mean(peaks, [0, 1], True)), [1] * 17),
        (lambda peaks: opset13.reduce_max(peaks, [0], True), [1] * 17),
        (lambda peaks: opset13.concat([peaks, opset13.constant(np.ones((1, 1), np.float32))], 1), [1] * 17),
    ],
    ids=["keeps images apart", "mixes images", "gives one answer", "cannot be reshaped"],
)
def test_only_a_graph_that_keeps_images_apart_is_run_in_batches(classifier, batch_sizes, last_step, sizes):
    own, image = blemish.load(classifier).engine, opset13.parameter([1, 16, 16, 3], np.uint8)
    own._graph = Model([last_step(opset13.reduce_max(opset13.convert(image, "f32"), [1, 2]))], [image])
    images = [surface(seed, (16, 16), 0) for seed in range(17)]
    singly = [own.run(pixels, True) for pixels in images]
    own.run_each(images, True)  # tries a batch
    batch_sizes.clear()
    assert np.array_equal(own.run_each(images, True), singly)
    assert batch_sizes == sizes
