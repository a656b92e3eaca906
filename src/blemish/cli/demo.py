"""`blemish demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from blemish.cli.output import print_figures, say


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="By default a new folder, blemish-demo.")] = None,
    minutes: Annotated[float, Option(min=0.01, help="Training time for both models together.")] = 1.8,
) -> None:
    """Generate images, train a classifier and a detector on them, and predict."""
    from blemish.demo import run_demo

    for run in run_demo(out, minutes).values():
        say(f"\n{run.model.task.title.capitalize()}")
        print_figures(run.metrics, by_class=False)
        say(f"Report:      {run.report.resolve()}")
        say(f"Predictions: {(run.folder.parent / 'predictions.csv').resolve()}, with pictures in drawn/ beside it")
