"""From resampled values to a 95% interval, or to the reason why there is none."""

from typing import Any

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from monai_mvfusion.evaluation.bootstrap import Draws, Sample

MIN_PATIENTS = 5
_TAIL = 0.025
_ALL_AGREE = "the resamples all agree, so this interval understates the uncertainty"
_SHARES = ("auc", "macro_f1", "pr_auc", "sensitivity", "specificity", "accuracy")

Estimate = dict[str, Any]


def estimate(metric: str, draws: Draws, scores: Sample, *, difference: bool = False) -> Estimate:
    """{"value", "low", "high"} for one metric, with a "note" wherever a reader would otherwise be misled."""
    if note := _why_no_estimate(metric, draws, scores):
        return {"value": None, "low": None, "high": None, "note": note}

    patients = scores.limiting_patients(metric)[0]
    value, resampled = float(draws[metric][0]), draws[metric][1:]
    # Plain percentiles are too narrow on small samples. These are widened as Student's t widens a normal interval.
    tail = ndtr(np.sqrt(patients / (patients - 1)) * stdtrit(patients - 1, _TAIL))
    if metric == "calibration_error":
        low, high = _calibration_error_bounds(draws["calibration_gaps"], tail)
    else:
        low, high = np.nanquantile(resampled, [tail, 1 - tail])
    result: Estimate = {"value": value, "low": float(min(low, value)), "high": float(max(high, value))}

    if result["high"] - result["low"] < 1e-12:
        result["note"] = _ALL_AGREE
        if not difference and value in (0, 1) and metric in _SHARES:
            bound = _TAIL ** (1 / patients)
            result |= {"low": bound} if value else {"high": 1 - bound}
            result["note"] = f"the resamples all agree, so this is the exact binomial interval for {patients} patients"
    return result


def tested(metric: str, differences: Draws, sample: Sample) -> Estimate:
    """{"value", "low", "high", "p"} for a difference: a two-sided t test against zero, on the bootstrap's spread.

    The interval comes from the same spread, so it leaves out zero exactly when p is below 0.05.
    """
    if note := _why_no_estimate(metric, differences, sample):
        return {"value": None, "low": None, "high": None, "p": None, "note": note}
    patients, value = sample.limiting_patients(metric)[0], float(differences[metric][0])
    error = float(np.nanstd(differences[metric][1:]))
    if error < 1e-12:
        # At most a sign test: every patient points the same way.
        p = 1.0 if abs(value) < 1e-12 else 2 * 0.5**patients
        return {"value": value, "low": value, "high": value, "p": p, "note": _ALL_AGREE}
    freedom, others = patients - 1.0, sample.patients - patients
    if others > 1 and metric not in ("sensitivity", "specificity"):  # Welch's, as both classes add to the spread
        freedom = (1 / patients + 1 / others) ** 2 / sum(1 / (size**2 * (size - 1)) for size in (patients, others))
    reach, p = -error * stdtrit(freedom, _TAIL), 2 * stdtr(freedom, -abs(value) / error)
    return {"value": value, "low": float(value - reach), "high": float(value + reach), "p": float(p)}


def as_text(result: Estimate) -> str:
    if result["value"] is None:
        return result["note"]
    return f"{result['value']:.3f} ({result['low']:.3f} to {result['high']:.3f})"


def _why_no_estimate(metric: str, draws: Draws, sample: Sample) -> str | None:
    patients, kind = sample.limiting_patients(metric)
    if not sample.patients:
        return "no breast has both a label and a score"
    if not patients:
        return f"one class only: there is no {kind} breast"
    if patients < MIN_PATIENTS:
        return f"too few cases: needs {MIN_PATIENTS} patients with a {kind} breast, and has {patients}"
    return "not defined: no case counts towards it" if np.isnan(draws[metric][0]) else None


def _calibration_error_bounds(gaps: np.ndarray, tail: float) -> tuple[float, float]:
    """Noise only adds to a sum of absolute gaps, so its percentiles would never admit a well calibrated model.

    The lower bound takes away all that noise could have added; the upper adds what it could have hidden.
    """
    value, noise = np.abs(gaps[0]).sum(), gaps[1:] - gaps[0]
    added = np.quantile(np.abs(noise).sum(axis=1), 1 - tail)
    hidden = -np.quantile(noise @ np.sign(gaps[0]), tail)
    return max(value - added, 0.0), min(value + hidden, 1.0)
