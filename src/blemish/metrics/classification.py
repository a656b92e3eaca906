"""Figures from a confusion matrix with the truth in rows."""

import numpy as np

from blemish.core.arrays import Floats, Ints


def confusion_matrix(truth: Ints, predicted: Ints, class_count: int, weights: Floats | None = None) -> Floats:
    cells = np.bincount(truth * class_count + predicted, weights, minlength=class_count**2)
    return cells.reshape(class_count, class_count).astype(np.float64)


def ratio(part: Floats, whole: Floats) -> Floats:
    """0 where there is nothing to divide by."""
    quotient: Floats = np.divide(part, whole, out=np.zeros(np.shape(part)), where=np.asarray(whole) > 0)
    return quotient


def precision_recall_f1(hits: Floats, predicted: Floats, actual: Floats) -> tuple[Floats, Floats, Floats]:
    return ratio(hits, predicted), ratio(hits, actual), ratio(2 * hits, predicted + actual)


def class_figures(confusion: Floats) -> tuple[Floats, Floats, Floats]:
    return precision_recall_f1(confusion.diagonal(), confusion.sum(0), confusion.sum(1))


def overall_figures(confusion: Floats) -> dict[str, float]:
    """Macro means run over the classes that occur or are predicted, as in scikit-learn."""
    seen = confusion.sum(0) + confusion.sum(1) > 0
    precision, recall, f1 = (float(values[seen].mean()) for values in class_figures(confusion))
    accuracy = float(confusion.trace() / confusion.sum())
    return {"accuracy": accuracy, "macro_precision": precision, "macro_recall": recall, "macro_f1": f1}
