"""One comparison from start to end."""

import time
from collections.abc import Sequence
from pathlib import Path

from blemish.comparison.answer import switch_answer
from blemish.comparison.page import check_comparison_folder, write_comparison
from blemish.comparison.rates import differences, outcomes
from blemish.comparison.result import CHANGE_KINDS, Change, Comparison, Contender
from blemish.comparison.seen import in_groups, known_to_either, seen_by_either
from blemish.comparison.sources import is_defective, read_source
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import check_outside
from blemish.core.results import Result
from blemish.data.dataset import UNREADABLE_IMAGE, Sample
from blemish.data.loading import problem_notes
from blemish.inference.model import Model
from blemish.inference.verdicts import judge

_IMAGES_PER_TURN = 64


def run_comparison(
    old: Model, new: Model, data: Path, out: Path | None = None, format: str | None = None
) -> Comparison:
    """Run both models on a data set or a log's pictures, and compare them. With `out`, write the report there."""
    if out is not None:
        check_outside(out, data)
        check_comparison_folder(out)
    cards = [new.card, old.card]
    source = read_source(data, old, new, format)
    models = [model.changed(bit_depth=model.bit_depth or source.dataset.bit_depth) for model in (old, new)]
    dataset = in_groups(source.dataset, source.parts, models)
    if not dataset.samples and not source.without_picture:
        raise BlemishError(f"No image in {data} can be read. The first is {dataset.problems[-1]}")
    seen, notes = seen_by_either(dataset, models)
    everything = (*dataset.samples, *source.without_picture)
    known = known_to_either(models)
    seen |= {sample.group: known[sample.digest] for sample in source.without_picture if sample.digest in known}
    if not (samples := [sample for sample in everything if seen.get(sample.group) != "train"]):
        raise BlemishError(
            f"One model or the other trained on every image in {data}, or on a copy or another shot of it. "
            "Compare them on parts that are new to both."
        )
    truth = {s.name: None if s.name in source.unlabelled else is_defective(s, cards) for s in samples}
    if source.logged:  # the models run only to be timed
        judged = [[source.logged[sample.name][side] for sample in samples] for side in (0, 1)]
        contenders = _run_both(models, dataset.samples[:_IMAGES_PER_TURN])[1]
    else:
        judged, contenders = _run_both(models, samples)
    counted = [[image for image in zip(samples, own, strict=True) if image[0].group not in seen] for own in judged]
    rates = differences(*(outcomes(m, own, truth, dataset.classes) for m, own in zip(models, counted, strict=True)))

    def change(sample: Sample, before: Result, after: Result) -> Change:
        row = source.inspections.get(sample.name)
        image, verdicts = (row and row.result.image) or sample.name, (before.verdict, after.verdict)
        return Change(image, *verdicts, truth[sample.name], sample.group not in seen, row.id if row else None)

    changes = sorted(
        (
            (change(sample, before, after), (sample, before, after))
            for sample, before, after in zip(samples, *judged, strict=True)
            if before.verdict != after.verdict
        ),
        key=lambda pair: CHANGE_KINDS.index(pair[0].kind),
    )
    changed, max_escape = [row for row, _ in changes], min(card.thresholds.max_escape for card in cards)
    trained_on, calibrated_on = len(everything) - len(samples), len(samples) - len(counted[0])
    comparison = Comparison(
        answer=switch_answer(rates, changed, max_escape, (old.task.can_pass, new.task.can_pass)),
        old=contenders[0],
        new=contenders[1],
        images=len(counted[0]),
        groups=len({sample.group for sample, _ in counted[0]}),
        trained_on=trained_on,
        calibrated_on=calibrated_on,
        differences=rates,
        changed=changed,
        unreadable=[problem for problem in dataset.problems if problem.kind == UNREADABLE_IMAGE],
        notes=[*_notes(trained_on, calibrated_on, models), *source.notes, *notes, *problem_notes(dataset)],
        evidence=[shown for _, shown in changes],
    )
    if out is not None:
        write_comparison(out, comparison, dataset.root.resolve().name, models[1].bit_depth)
    return comparison


def _run_both(models: Sequence[Model], samples: Sequence[Sample]) -> tuple[list[list[Result]], list[Contender]]:
    """Judge every image with each model. The models take turns, so that a busy moment slows both alike."""
    judged: list[list[Result]] = [[] for _ in models]
    seconds = [0.0] * len(models)
    for start in range(0, len(samples), _IMAGES_PER_TURN):
        turn = samples[start : start + _IMAGES_PER_TURN]
        for number, model in enumerate(models):
            try:
                model.find_all(turn[: 0 if start else 2])  # the time that compiling the network takes is not its speed
                started = time.perf_counter()
                findings = model.find_all(turn)
            except UnreadableImageError as error:
                raise BlemishError(f"{model.name} cannot inspect one of the images: {error}.") from error
            seconds[number] += time.perf_counter() - started
            judged[number] += (judge(model.task, f, s.name) for s, f in zip(turn, findings, strict=True))
    return judged, [
        Contender(model.name, str(model.path), model.checksum, model.card.task, round(len(samples) / (own or 1), 1))
        for model, own in zip(models, seconds, strict=True)
    ]


def _notes(trained_on: int, calibrated_on: int, models: Sequence[Model]) -> list[str]:
    notes = []
    if trained_on:
        notes.append(
            f"{trained_on} images are left out: a model trained on them, on a copy or on another shot of the same part."
        )
    if calibrated_on:
        notes.append(
            f"{calibrated_on} images set a model's thresholds, so they count in no rate. Their changes are shown."
        )
    if models[0].card.rules != models[1].card.rules:
        notes.append("The models have different rules. A labelled defect counts if it does under either.")
    return notes
