"""What training on boxes and training on outlines have in common."""

from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.data.dataset import Dataset
from blemish.training.config import Config
from blemish.training.plan import Framing, Plan
from blemish.training.tasks.base import TrainingTask
from blemish.training.views import tiled, with_tiling


class ShapeTraining(TrainingTask):
    """Training on a shape around each defect. An image without shapes is a good part, and large images are tiled."""

    paper_split = (5, 10)

    def prepare(self, dataset: Dataset, good: str | None) -> Dataset:
        if not dataset.classes:
            shapes = "outlines" if dataset.has_outlines else "boxes"
            raise BlemishError(f"The label files in {dataset.root} hold no {shapes}. Label at least one defect.")
        return dataset

    def good_class(self, dataset: Dataset, wanted: str | None) -> str | None:
        if wanted is not None:
            raise BlemishError("--good is for classifiers. Here, an image without boxes or outlines is a good part.")
        return None

    def views(self, dataset: Dataset, framing: Framing) -> Dataset:
        return tiled(dataset, framing.tile) if framing.tile else dataset

    def check_config(self, config: Config, dataset: Dataset) -> None:
        if config.copies:
            raise BlemishError("The setting `copies` is for classifiers. Remove it.")

    def complete_card(self, card: Card, training: Dataset, framing: Framing) -> Card:
        return with_tiling(card, training, framing.tile)

    def summary(self, plan: Plan) -> list[str]:
        if not plan.tile:
            return []
        return [f"Images are cut into tiles of {plan.tile} pixels, so that small defects stay in sight."]
