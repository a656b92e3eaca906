"""The demo: training a classifier and a detector on generated images, and predicting with them."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

from blemish.core.errors import BlemishError
from blemish.core.logs import get_logger
from blemish.data.synthetic import write_class_folders, write_voc
from blemish.inference.batch import predict_files
from blemish.training.config import Config
from blemish.training.pipeline import train
from blemish.training.run import Run

logger = get_logger(__name__)

_FOLDER = "blemish-demo"

# For each task: what makes its images, how many to train on and to predict, and its share of the time.
_DEMOS: dict[str, tuple[Callable[..., None], int, int, float]] = {
    "classify": (write_class_folders, 200, 3, 0.35),
    "detect": (write_voc, 600, 12, 0.65),
}


def run_demo(out: Path | None, minutes: float = 1.8) -> dict[str, Run]:
    """Generate images, train and predict for each task within `minutes` in all, and return the runs by task."""
    if out is None:
        out = next(path for n in count(1) if not (path := Path(_FOLDER if n == 1 else f"{_FOLDER}-{n}")).exists())
    if out.is_file() or any((out / task).exists() for task in _DEMOS):
        raise BlemishError(f"{out} already holds a demo or other files. Choose another --out.")
    runs = {}
    for task, (generate, labelled, fresh, share) in _DEMOS.items():
        folder = out / task
        logger.info(f"\nGenerating images in {folder / 'data'}")
        generate(folder / "data", labelled)
        generate(folder / "new", fresh, seed=1)
        runs[task] = run = train(Config(data=str(folder / "data"), minutes=minutes * share), folder / "run")
        predict_files(
            run.model, [str(folder / "new")], lambda _: None, out=folder / "predictions.csv", draw=folder / "drawn"
        )
    return runs
