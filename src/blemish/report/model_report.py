"""`report.html` and `metrics.json`, for a training run or an evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from blemish.calibration.thresholds import ceilings_in_words
from blemish.core.errors import BlemishError
from blemish.core.files import check_json_replaceable, write_file
from blemish.data.dataset import FEW_EXAMPLES
from blemish.evaluation.answer import trade_off
from blemish.evaluation.result import Evaluation
from blemish.inference.model import Model
from blemish.inference.model_file import WEIGHTS_FILE
from blemish.metrics.detection import RECALL_STEPS
from blemish.report.charts import Curves, chart_uri, line_chart, trade_off_chart
from blemish.report.mistakes import shown_mistakes, weakest_class
from blemish.report.names import BOUNDED_RATES, FIGURE_MEANINGS, FIGURE_NAMES
from blemish.report.pages import Thumbnail, check_page, write_page

REPORT_FILE = "report.html"
METRICS_FILE = "metrics.json"

_TEMPLATE = "report.html"

History = Sequence[Mapping[str, float]]


@dataclass(frozen=True)
class TrainingSummary:
    """What a run's report shows about its training: curves, facts, class counts and augmented samples."""

    history: History
    facts: Mapping[str, str]
    counts: Mapping[str, Mapping[str, int]]
    """The number of examples, by column heading and then by class."""
    preview: Sequence[Thumbnail]


def check_report_folder(folder: Path) -> None:
    """Refuse a folder in which a report would replace anything but an earlier evaluation's."""
    if (folder / WEIGHTS_FILE).exists():
        raise BlemishError(f"{folder} holds a run, whose own report would be replaced. Choose another --out.")
    check_page(folder / REPORT_FILE, _TEMPLATE)
    keys = ("task", "split", "per_class", "intervals", "trained_on")
    check_json_replaceable(folder / METRICS_FILE, "an earlier evaluation", keys)


def write_report(
    folder: Path, evaluation: Evaluation, model: Model, data: Path, training: TrainingSummary | None = None
) -> None:
    """Write `report.html` and `metrics.json`. Give `training` for a run's own report, and None for an evaluation."""
    charts = []
    if evaluation.curves:
        curves = {name: (RECALL_STEPS, precision) for name, precision in evaluation.curves.items()}
        charts.append(chart_uri(line_chart(curves, "recall", "precision at IoU 0.5", fractions=True)))
    training_charts = []
    if training:
        for name in ("loss", model.task.metric):
            if by_epoch := _curves(training.history, name):
                chart = line_chart(by_epoch, "epoch", FIGURE_NAMES.get(name, name), name != "loss")
                training_charts.append(chart_uri(chart))
    write_page(
        folder / REPORT_FILE,
        _TEMPLATE,
        evaluation=evaluation,
        card=model.card,
        task=model.task,
        checksum=model.checksum,
        trade_off=_trade_off(evaluation),
        data=data.resolve().name,
        training=training,
        charts=charts,
        training_charts=training_charts,
        counts=training and _counts(training, model),
        mistakes=shown_mistakes(evaluation, model),
        weakest=weakest_class(evaluation, model),
        names=FIGURE_NAMES,
        class_columns={name: FIGURE_NAMES[name] for name in model.task.class_figures},
        meanings=FIGURE_MEANINGS,
        bounded=BOUNDED_RATES,
        ceilings=ceilings_in_words(model.card),
        few=FEW_EXAMPLES,
    )
    write_file(folder / METRICS_FILE, msgspec.json.format(msgspec.json.encode(evaluation.to_dict())) + b"\n")


def _trade_off(evaluation: Evaluation) -> str | None:
    """Chart escapes against good parts that pass, in independent parts. The point is the report's own two figures."""
    bound = evaluation.promise
    if bound is None or bound.good_pass_rate is None or bound.escape_bound is None:
        return None
    own = evaluation.figures["escape_rate"], bound.good_pass_rate
    return chart_uri(trade_off_chart(*trade_off(evaluation), own, bound.escape_bound, bound.max_escape))


def _counts(training: TrainingSummary, model: Model) -> Mapping[str, Mapping[str, int]]:
    """Return the class counts. A model of good parts draws only those in an epoch, so it has nothing to balance."""
    is_balanced = not model.task.is_good_only
    return {heading: column for heading, column in training.counts.items() if is_balanced or "balanced" not in heading}


def _curves(history: History, name: str) -> Curves:
    columns = {"training (augmented)": f"train_{name}", "validation": f"val_{name}"}
    epochs = [row["epoch"] for row in history]
    return {
        title: (epochs, [row[key] for row in history])
        for title, key in columns.items()
        if history and key in history[0]
    }
