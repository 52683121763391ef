"""Made-up scored breasts whose true metrics are known."""

import numpy as np
from scipy.special import expit, softmax

from monai_mvfusion.task import Task

DENSITY = Task.parse("A,B,C,D")


def as_logits(margins):
    return np.stack([np.zeros_like(margins), margins], axis=-1)


def scored(labels, probabilities, *, patients=None, threshold=0.5, **extra):
    return [
        {
            "patient": f"P{index if patients is None else patients[index]:05}",
            "study": f"S{index}",
            "laterality": "LR"[index % 2],
            "CC": None,
            "MLO": None,
            "label": int(label),
            "probability": float(probability),
            "prediction": int(probability >= threshold),
            "status": "ok",
            "extra": {column: str(values[index]) for column, values in extra.items()},
        }
        for index, (label, probability) in enumerate(zip(labels, probabilities, strict=True))
    ]


def simulate(patients, seed, *, overconfidence=1.0):
    """Two breasts a patient, alike in label and score, so that resampling breasts would be too sure."""
    random = np.random.default_rng(seed)
    labels = np.repeat(random.random(patients) < 0.3, 2)
    noise = 0.9 * np.repeat(random.normal(size=patients), 2) + np.sqrt(0.19) * random.normal(size=2 * patients)
    true_logits = 1.2 * (1.2 * labels + noise - 0.6) + np.log(0.3 / 0.7)
    return labels, expit(overconfidence * true_logits), np.repeat(np.arange(patients), 2)


def cohort(patients, seed=0, *, overconfidence=1.0, **extra):
    labels, probabilities, owners = simulate(patients, seed, overconfidence=overconfidence)
    return scored(labels, probabilities, patients=owners, threshold=0.35, **extra)


def graded(breasts, seed, separation=2.0):
    """Labels of four ordered classes, and each breast's true probabilities."""
    random, shares = np.random.default_rng(seed), [0.1, 0.4, 0.4, 0.1]
    labels = random.choice(4, size=breasts, p=shares)
    looks = separation * labels + random.normal(size=breasts)
    return labels, softmax(np.log(shares) - (looks[:, None] - separation * np.arange(4)) ** 2 / 2, axis=1)


def graded_cohort(breasts, seed=0, separation=2.0):
    """Scored breasts of four classes, two a patient."""
    labels, probabilities = graded(breasts, seed, separation)
    return [
        {"patient": f"P{index // 2:05}", "study": "S", "laterality": "LR"[index % 2], "CC": None, "MLO": None}
        | {"label": int(label), "status": "ok"}
        | DENSITY.score(each.tolist(), (0.7, 1.5, 2.3))
        for index, (label, each) in enumerate(zip(labels, probabilities, strict=True))
    ]
