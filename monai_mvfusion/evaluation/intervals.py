"""From resampled values to a 95% interval, or to the reason why there is none."""

from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from monai_mvfusion.evaluation.bootstrap import Draws, Scores

MIN_PATIENTS = 5
_TAIL = 0.025

Estimate = dict[str, Any]


def estimate(metric: str, draws: Draws, scores: Scores, *, difference: bool = False) -> Estimate:
    """{"value", "low", "high"} for one metric, with a "note" wherever a reader would otherwise be misled."""
    patients, kind = _limiting_patients(metric, scores)
    if patients < MIN_PATIENTS:
        if not scores.patients:
            note = "no breast has both a label and a score"
        elif not patients:
            note = f"one class only: there is no {kind} breast"
        else:
            note = f"too few cases: needs {MIN_PATIENTS} patients with a {kind} breast, and has {patients}"
        return {"value": None, "low": None, "high": None, "note": note}

    value, resampled = float(draws[metric][0]), draws[metric][1:]
    # Plain percentiles are too narrow on small samples. These are widened as Student's t widens a normal interval.
    tail = ndtr(np.sqrt(patients / (patients - 1)) * stdtrit(patients - 1, _TAIL))
    if metric == "calibration_error":
        low, high = _calibration_error_bounds(draws["calibration_gaps"], tail)
    else:
        low, high = np.nanquantile(resampled, [tail, 1 - tail])
    result: Estimate = {"value": value, "low": float(min(low, value)), "high": float(max(high, value))}

    if result["high"] - result["low"] < 1e-12:
        result["note"] = "the resamples all agree, so this interval understates the uncertainty"
        if not difference and value in (0, 1) and metric not in ("brier", "calibration_error"):
            bound = _TAIL ** (1 / patients)
            result |= {"low": bound} if value else {"high": 1 - bound}
            result["note"] = f"the resamples all agree, so this is the exact binomial interval for {patients} patients"
    return result


def as_text(result: Estimate) -> str:
    if result["value"] is None:
        return result["note"]
    return f"{result['value']:.3f} ({result['low']:.3f} to {result['high']:.3f})"


def _limiting_patients(metric: str, scores: Scores) -> tuple[int, str]:
    suspicious, benign = (scores.suspicious_patients, "suspicious"), (scores.benign_patients, "benign")
    if metric in ("brier", "calibration_error"):
        return scores.patients, "scored"
    return {"sensitivity": suspicious, "specificity": benign}.get(metric, min(suspicious, benign))


def _calibration_error_bounds(gaps: np.ndarray, tail: float) -> tuple[float, float]:
    """Noise only adds to a sum of absolute gaps, so its percentiles would never admit a well calibrated model.

    The lower bound takes away all that noise could have added; the upper adds what it could have hidden.
    """
    value, noise = np.abs(gaps[0]).sum(), gaps[1:] - gaps[0]
    added = np.quantile(np.abs(noise).sum(axis=1), 1 - tail)
    hidden = -np.quantile(noise @ np.sign(gaps[0]), tail)
    return max(value - added, 0.0), min(value + hidden, 1.0)
