"""Grad-CAM (Selvaraju et al., 2017): where in an image a network found the grounds for its answer."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import torch
from torch import Tensor

from blemish.core.arrays import Floats, Size
from blemish.core.errors import UnreadableImageError
from blemish.core.images import ImageSource, fit_within, read_image
from blemish.core.results import Result
from blemish.report.batch import require_images
from blemish.report.drawing import PictureFolder, draw_result, save_picture, with_heat
from blemish.runtime.suppression import suppress
from blemish.runtime.verdicts import Finding, judge, unreadable
from blemish.training.weights import load_weights

_LONGEST_PICTURE = 1600


@dataclass(frozen=True)
class Explanation:
    result: Result
    maps: dict[str, Floats]
    """By scale: (height, width) at the input size, in 0..1."""
    fused: Floats
    """The scales added with equal weights, in 0..1."""


class Explainer:
    def __init__(self, run: str | os.PathLike[str]) -> None:
        weights = load_weights(run)
        self.card, self._network = weights.origin.card, weights.network().requires_grad_(False)
        self._features: dict[str, Tensor] = {}
        for name, layer in self._network.explained_layers().items():
            layer.register_forward_hook(
                lambda _layer, _inputs, output, name=name: self._features.__setitem__(name, output)
            )

    def explain(self, image: ImageSource) -> Explanation:
        """Explains a classifier's top class, or the summed scores of a detector's boxes."""
        size = self.card.input_size
        picture = read_image(image, size, self.card.bit_depth)
        with torch.enable_grad():
            raw = self._network(torch.tensor(picture.pixels).permute(2, 0, 1)[None].float().requires_grad_())
            target, finding = self._target(raw, picture.size)
            gradients = torch.autograd.grad(target, list(self._features.values()))
        maps: dict[str, Floats] = {}
        for (name, features), gradient in zip(self._features.items(), gradients, strict=True):
            # Ahead of a classifier's last map, one weight per channel no longer points at the defect, so each
            # position keeps its own positive gradient (LayerCAM, Jiang et al., 2021).
            is_inner = self.card.task == "classify" and len(maps) < len(gradients) - 1
            weights = gradient.relu() if is_inner else gradient.mean((2, 3), keepdim=True)
            heat = (weights * features.detach()).sum(1)[0].relu().numpy()
            maps[name] = _unit_peak(_enlarged(heat, size, self._network.cells_start_at_corner))
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else ""
        result = judge(self.card, finding, name or None, picture.size, self.card.score_threshold)
        return Explanation(result, maps, _unit_peak(np.sum(list(maps.values()), 0)))

    def _target(self, raw: Tensor, original: Size) -> tuple[Tensor, Finding]:
        outputs = [output[0] for output in self._network.decode(raw, self.card.input_size)]
        if self.card.task == "classify":
            return raw.max(), outputs[0].detach().numpy()
        corners, scores = (output.detach().numpy() for output in outputs)
        boxes = suppress(corners, scores, original, self.card.score_threshold, self.card.nms_iou)
        # With nothing found, the nearest miss is explained.
        kept = np.isin(scores, boxes.scores.astype(scores.dtype) if len(boxes) else scores.max())
        return outputs[1][torch.from_numpy(kept)].sum(), boxes


def _enlarged(heat: Floats, size: Size, starts_at_corner: bool) -> Floats:
    strides = np.array(size) / heat.shape[::-1]
    matrix = np.column_stack((np.diag(strides), np.zeros(2) if starts_at_corner else (strides - 1) / 2))
    return cast(
        Floats, cv2.warpAffine(heat, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    ).clip(0)


def _unit_peak(heat: Floats) -> Floats:
    return heat / max(float(heat.max()), 1e-30)


def explain_files(run: str | os.PathLike[str], paths: Sequence[str], out: Path) -> Iterator[tuple[Result, list[Path]]]:
    """Saves `NAME.jpg` with the fused map and, where the network has several scales, `NAME.stride-N.jpg` for each."""
    explainer, images, folder = Explainer(run), require_images(paths), PictureFolder(out, paths)
    for image in images:
        place = folder.place(image)
        try:
            explanation = explainer.explain(image)
        except UnreadableImageError as error:
            yield unreadable(image, error), []
            continue
        result = explanation.result
        size = fit_within((result.width or 1, result.height or 1), _LONGEST_PICTURE)
        pixels = read_image(image, size, explainer.card.bit_depth).pixels
        scales = explanation.maps if len(explanation.maps) > 1 else {}
        pictures = {place: explanation.fused} | {
            place.with_suffix(f".{n.replace(' ', '-')}.jpg"): heat for n, heat in scales.items()
        }
        for path, heat in pictures.items():
            save_picture(draw_result(with_heat(pixels, heat), result), path)
        yield result, list(pictures)
