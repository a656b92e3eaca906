from conftest import surface

import blemish
from blemish.core.threads import usable_cores
from blemish.inference import engine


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
