from blemish.training import budget


def test_a_deadline_leaves_time_for_the_work_after_training(monkeypatch):
    clock = iter([10.0, 30.0, 50.0])
    monkeypatch.setattr(budget.time, "monotonic", lambda: next(clock))
    deadline = budget.Deadline(60.0, lambda pace: 100 * pace)
    assert [deadline.done(step, 0.1) for step in range(3)] == [0, 0.5, 1]
