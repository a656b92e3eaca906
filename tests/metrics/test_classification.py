import numpy as np
import pytest
from sklearn import metrics as sk

from blemish.metrics import classification


@pytest.mark.parametrize("seed", range(10))
def test_classification_equals_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 5, 30)  # class 5 is only ever predicted, and class 6 never appears
    predicted = np.where(rng.random(30) < 0.6, truth, rng.integers(1, 6, 30))
    confusion = classification.confusion_matrix(truth, predicted, 7)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(truth, predicted, average="macro", zero_division=0)
    assert confusion.tolist() == sk.confusion_matrix(truth, predicted, labels=range(7)).tolist()
    assert list(classification.overall_figures(confusion).values()) == pytest.approx(
        [sk.accuracy_score(truth, predicted), precision, recall, f1]
    )


def test_the_first_papers_confusion_matrix():
    names = ["cl", "ds", "eb", "ecb", "gra", "mc", "nc", "op", "pb", "spf"]
    confusion = np.diag([81.0, 78, 107, 103, 76, 73, 78, 103, 73, 77])
    for truth, predicted, count in (("pb", "spf", 3), ("ds", "gra", 2)):
        confusion[names.index(truth), [names.index(truth), names.index(predicted)]] += (-count, count)
    figures = classification.overall_figures(confusion)
    assert [round(100 * value, 2) for value in figures.values()] == [99.41, 99.37, 99.33, 99.34]
