"""A run folder: reading and writing the files of one training run."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from blemish.core.errors import BlemishError
from blemish.core.files import remove_partial_files, try_to_remove, write_file
from blemish.core.tables import csv_text
from blemish.data.dataset import Dataset
from blemish.data.documents import read_table, read_toml
from blemish.data.inventory import split_named
from blemish.inference.model import Model
from blemish.inference.model_file import MODEL_FILE, WEIGHTS_FILE
from blemish.report.model_report import METRICS_FILE, REPORT_FILE, History
from blemish.training.config import Config
from blemish.training.plan import Plan

_CONFIG, _SPLIT, _HISTORY, _CHECKPOINT = "config.toml", "split.csv", "history.csv", "checkpoint.safetensors"
_SPLIT_COLUMNS = ("image", "split", "group")


@dataclass
class Run:
    """A training run's folder, as `blemish.train` returns it. It can be passed wherever a path is taken."""

    folder: Path
    """The folder that holds the run's files."""
    unreadable: list[str] = field(default_factory=list)
    """The images that this call of `train` left out because they could not be read."""
    is_secondary: bool = False
    """Under `torchrun`, true in every process but the one that writes the run."""

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def model_file(self) -> Path:
        """The path of `model.onnx`, which is all that prediction needs. It exists once the run is exported."""
        return self.folder / MODEL_FILE

    @property
    def weights_file(self) -> Path:
        """The path of `weights.safetensors`, which fine-tuning, export and Grad-CAM read."""
        return self.folder / WEIGHTS_FILE

    @property
    def checkpoint_file(self) -> Path:
        """The path of the checkpoint that `resume` continues from. It is removed when training ends."""
        return self.folder / _CHECKPOINT

    @property
    def report(self) -> Path:
        """The path of `report.html`. It exists once the run is exported."""
        return self.folder / REPORT_FILE

    @cached_property
    def model(self) -> Model:
        """The run's model, loaded on first use. Raises a `BlemishError` if the run is not exported."""
        return Model.load(self.folder)

    @property
    def metrics(self) -> dict[str, Any]:
        """The exported model's figures on held-out images, with the keys of `Evaluation.to_dict`."""
        metrics: dict[str, Any] = json.loads((self.folder / METRICS_FILE).read_bytes())
        return metrics

    @property
    def history(self) -> History:
        """The rows of `history.csv`: the epoch, loss and validation figure at each validation, by column name."""
        rows = csv.DictReader(io.StringIO((self.folder / _HISTORY).read_text("utf-8")))
        return [{name: float(value) for name, value in row.items()} for row in rows]

    @property
    def config(self) -> Config:
        """The contents of `config.toml`: every setting as it was used."""
        return read_toml(self.folder / _CONFIG, Config)

    @property
    def image_names(self) -> list[str]:
        """The path of each image that the run used, relative to the data folder."""
        return list(self._split_rows())

    def _split_rows(self) -> dict[str, dict[str, str]]:
        table = read_table(self.folder / _SPLIT, {name: (name,) for name in _SPLIT_COLUMNS}, _SPLIT_COLUMNS) or []
        return {row["image"]: row for row in table}

    @property
    def is_started(self) -> bool:
        """Whether the settings and the split are written, so that the run can be resumed."""
        return (self.folder / _CONFIG).is_file() and (self.folder / _SPLIT).is_file()

    @property
    def is_finished(self) -> bool:
        """Whether the model file and its metrics are written."""
        return self.model_file.is_file() and (self.folder / METRICS_FILE).is_file()

    def check_free(self, resuming: bool) -> None:
        """Raise a `BlemishError` if a new run would replace a file in the folder."""
        if self.folder.exists() and not self.folder.is_dir():
            raise BlemishError(f"{self.folder} is a file. Give a new folder for the run.")
        own = (_CONFIG, _SPLIT, _HISTORY, _CHECKPOINT, MODEL_FILE, WEIGHTS_FILE, METRICS_FILE, REPORT_FILE)
        if self.is_started:
            resume = "" if self.is_finished else ", or pass --resume to go on with it"
            raise BlemishError(f"{self.folder} already holds a run. Choose another --out{resume}.")
        taken = [name for name in own if (self.folder / name).exists()]
        if (
            resuming
            and taken == [_SPLIT]
            and (self.folder / _SPLIT).read_bytes().startswith(csv_text([_SPLIT_COLUMNS]).encode())
        ):
            return  # stopped between its first two files
        if taken:
            raise BlemishError(
                f"{self.folder} already holds {taken[0]}, which a run would replace. Choose another --out."
            )

    def begin(self, plan: Plan, dataset: Dataset) -> None:
        """Write the split and the settings, which marks the run as started."""
        write_file(
            self.folder / _SPLIT, csv_text([_SPLIT_COLUMNS, *((s.name, s.split, s.group) for s in dataset.samples)])
        )
        self.write_plan(plan)

    def write_plan(self, plan: Plan) -> None:
        """Write the settings as `config.toml`."""
        write_file(self.folder / _CONFIG, plan.to_toml())

    def tidy(self) -> None:
        """Remove the checkpoint and any half-written files. Call it only once the weights are saved."""
        try_to_remove(self.checkpoint_file)
        remove_partial_files(self.folder)

    def write_history(self, history: Sequence[dict[str, float]]) -> None:
        """Replace `history.csv` with the given rows."""
        write_file(
            self.folder / _HISTORY, csv_text([history[0], *([round(v, 6) for v in row.values()] for row in history)])
        )

    def with_recorded_split(self, dataset: Dataset) -> Dataset:
        """Return the images that the run used, each in its recorded split and group. All must be in `dataset`."""
        rows = self._split_rows()
        found = [(s, row) for s in dataset.samples if (row := rows.get(s.name.strip()))]
        if not rows or len(found) < len(rows):
            raise BlemishError(
                f"{len(rows) - len(found)} of the {len(rows)} images in {self.folder / _SPLIT} are not in "
                f"{dataset.root}. Give the data that the run was trained on."
            )
        return dataset.with_samples(replace(s, split=split_named(row["split"]), group=row["group"]) for s, row in found)
