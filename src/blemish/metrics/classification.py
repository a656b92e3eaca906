"""Accuracy, precision, recall and F1, from a confusion matrix with the true classes in rows."""

import numpy as np

from blemish.core.arrays import Floats, Ints


def confusion_matrix(truth: Ints, predicted: Ints, class_count: int, weights: Floats | None = None) -> Floats:
    """Count (N,) true and predicted class indices into a (classes, classes) matrix, with optional (N,) weights."""
    cells = np.bincount(truth * class_count + predicted, weights, minlength=class_count**2)
    return cells.reshape(class_count, class_count).astype(np.float64)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Divide element by element, giving 0 where the denominator is 0."""
    quotient: Floats = np.divide(
        numerator, denominator, out=np.zeros(np.shape(numerator)), where=np.asarray(denominator) > 0
    )
    return quotient


def precision_recall_f1(hits: Floats, predicted: Floats, actual: Floats) -> tuple[Floats, Floats, Floats]:
    """Return precision, recall and F1 from the counts of true positives, predictions and labels, all of one shape."""
    return ratio(hits, predicted), ratio(hits, actual), ratio(2 * hits, predicted + actual)


def class_figures(confusion: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the precision, recall and F1 of each class, each as (classes,)."""
    return precision_recall_f1(confusion.diagonal(), confusion.sum(0), confusion.sum(1))


def overall_figures(confusion: Floats) -> dict[str, float]:
    """Return accuracy and the macro means. As in scikit-learn, these cover classes that occur or are predicted."""
    seen = confusion.sum(0) + confusion.sum(1) > 0
    precision, recall, f1 = (float(values[seen].mean()) for values in class_figures(confusion))
    accuracy = float(confusion.trace() / confusion.sum())
    return {"accuracy": accuracy, "macro_precision": precision, "macro_recall": recall, "macro_f1": f1}
