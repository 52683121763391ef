"""Probabilities for a population other than the one that a model was calibrated on."""

from collections.abc import Callable

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.calibration import restate
from monai_mvfusion.runs.settings import Settings


def restating(settings: Settings, prevalence: float | None) -> Callable[[Item], Item]:
    """Check --prevalence, and return what gives a scored breast its `probability_at_prevalence`."""
    wanted = settings.task.checked_prevalence(prevalence)
    if wanted is None:
        return lambda row: row
    fitted = settings.outcome.prevalence if settings.outcome else None
    if fitted is None:
        raise InputError(
            "--prevalence needs the share of positive breasts that this model was calibrated on, which it does not "
            "record. Make one that does with: mvfusion calibrate MODEL LIST.json --out RUN"
        )

    def restated(row: Item) -> Item:
        if row["probability"] is None:
            return row
        return row | {"probability_at_prevalence": restate(row["probability"], fitted=fitted, wanted=wanted)}

    return restated
