import pickle

import msgspec

from blemish.road.frame import Frame


def test_a_row_is_written_the_same_after_travelling_from_a_worker():
    frame = Frame("7.jpg", (0, 0), error="torn")
    assert msgspec.json.encode(pickle.loads(pickle.dumps(frame))) == msgspec.json.encode(frame)
