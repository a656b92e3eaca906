"""One comparison from start to end."""

import time
from collections.abc import Sequence
from pathlib import Path

from blemish.comparison.answer import switch_answer
from blemish.comparison.page import check_comparison_folder, write_comparison
from blemish.comparison.rates import Judged, differences, outcomes
from blemish.comparison.result import CHANGE_KINDS, Change, Comparison, Contender
from blemish.comparison.seen import in_groups, seen_by_either
from blemish.comparison.sources import is_defective, read_source
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import check_outside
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
    source = read_source(data, cards, new.bit_depth or old.bit_depth, format)
    models = [model.changed(bit_depth=model.bit_depth or source.dataset.bit_depth) for model in (old, new)]
    dataset = in_groups(source.dataset, source.parts, models)
    if not dataset.samples:
        raise BlemishError(f"No image in {data} can be read. The first is {dataset.problems[-1]}")
    seen, notes = seen_by_either(dataset, models)
    if not (samples := [sample for sample in dataset.samples if seen.get(sample.group) != "train"]):
        raise BlemishError(
            f"One model or the other trained on every image in {data}, or on a copy or another shot of it. "
            "Compare them on parts that are new to both."
        )
    truth = {s.name: None if s.name in source.unlabelled else is_defective(s, cards) for s in samples}
    judged, contenders = _run_both(models, samples)
    counted = [[image for image in zip(samples, own, strict=True) if image[0].group not in seen] for own in judged]
    rates = differences(*(outcomes(m, own, truth, dataset.classes) for m, own in zip(models, counted, strict=True)))

    def change(sample: Sample, before: Judged, after: Judged) -> Change:
        row = source.inspections.get(sample.name)
        image, verdicts = (row and row.result.image) or sample.name, (before.result.verdict, after.result.verdict)
        return Change(image, *verdicts, truth[sample.name], sample.group not in seen, row.id if row else None)

    changes = sorted(
        (
            (change(sample, before, after), (sample, before.result, after.result))
            for sample, before, after in zip(samples, *judged, strict=True)
            if before.result.verdict != after.result.verdict
        ),
        key=lambda pair: CHANGE_KINDS.index(pair[0].kind),
    )
    changed, max_escape = [row for row, _ in changes], min(card.thresholds.max_escape for card in cards)
    trained_on, calibrated_on = len(dataset.samples) - len(samples), len(samples) - len(counted[0])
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


def _run_both(models: Sequence[Model], samples: Sequence[Sample]) -> tuple[list[list[Judged]], list[Contender]]:
    """Judge every image with each model. The models take turns, so that a busy moment slows both alike."""
    judged: list[list[Judged]] = [[] for _ in models]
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
            judged[number] += (Judged(f, judge(model.task, f, s.name)) for s, f in zip(turn, findings, strict=True))
    return judged, [
        Contender(model.name, str(model.path), model.checksum, model.card.task, round(len(samples) / own, 1))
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
