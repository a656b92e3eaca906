"""Anomaly detection: a model that has seen only good parts, and defects that were painted on them."""

from blemish.data.classes import ANOMALY
from blemish.tasks.classify import ClassifyTask


class AnomalyTask(ClassifyTask):
    """A model of good parts. It has seen no real defect, so it asks for review and never fails a part."""

    can_fail = False
    catch_all_class = ANOMALY
