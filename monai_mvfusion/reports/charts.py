"""The report's charts. Of users' text they hold only class names, which have no `$` to be read as mathematics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import precision_recall_curve, roc_curve

from monai_mvfusion.evaluation.bootstrap import calibration_bins
from monai_mvfusion.task import Task

BLUE, ORANGE, GREY, INK = "#1f5fa8", "#d9730d", "#8d98a5", "#1c2733"

History = Sequence[Mapping[str, Any]]


def style_axes(axes: Axes, xlabel: str, ylabel: str = "") -> None:
    axes.set_xlabel(xlabel, color=INK, fontsize=10)
    axes.set_ylabel(ylabel, color=INK, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=9)
    axes.grid(color="#e8ecf0", linewidth=0.7)
    axes.set_axisbelow(True)


def roc_chart(labels: np.ndarray, probabilities: np.ndarray, predictions: np.ndarray) -> Figure:
    figure, axes = _roc_square()
    axes.plot(*roc_curve(labels, probabilities)[:2], color=BLUE, linewidth=2)
    _operating_point(axes, predictions[labels == 0].mean(), predictions[labels == 1].mean())
    _legend(axes, "lower right")
    return figure


def paired_roc_chart(labels: np.ndarray, sides: Mapping[str, tuple[np.ndarray | None, np.ndarray | None]]) -> Figure:
    """For each side, the curve of its scores and a dot for its decisions, where it has them."""
    figure, axes = _roc_square()
    for (name, (scores, predictions)), colour in zip(sides.items(), (BLUE, ORANGE), strict=True):
        if scores is not None:
            axes.plot(*roc_curve(labels, scores)[:2], color=colour, linewidth=2, label=name)
        if predictions is not None:
            point = predictions[labels == 0].mean(), predictions[labels == 1].mean()
            _operating_point(axes, *point, colour=colour, name=name if scores is None else None)
    _legend(axes, "lower right")
    return figure


def class_roc_chart(labels: np.ndarray, probabilities: np.ndarray, task: Task) -> Figure:
    figure, axes = _roc_square()
    for label in np.unique(labels):
        curve = roc_curve(labels == label, probabilities[:, label])[:2]
        axes.plot(*curve, color=_class_colour(label, task), linewidth=2, label=task.classes[label])
    _legend(axes, "lower right")
    return figure


def grades_chart(labels: np.ndarray, probabilities: np.ndarray, task: Task) -> Figure:
    figure, axes = _class_square(task, "Label", "Grade (expected class)")
    grades = probabilities @ np.array(task.labels)
    for label in np.unique(labels):
        lines = {"color": _class_colour(label, task), "linewidth": 1.5}
        axes.boxplot(
            grades[labels == label],
            positions=[label],
            widths=0.55,
            manage_ticks=False,
            flierprops={"markersize": 3, "markeredgecolor": GREY},
            **{f"{part}props": lines for part in ("box", "whisker", "cap", "median")},  # type: ignore[arg-type]
        )
    return figure


def confusion_chart(confusion: np.ndarray, task: Task) -> Figure:
    figure, axes = _class_square(task, "Called", "Label")
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    axes.grid(False)
    axes.pcolormesh(task.labels, task.labels, shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
    axes.invert_yaxis()
    for (label, called), count in np.ndenumerate(confusion):
        colour = "white" if shares[label, called] > 0.55 else INK
        axes.text(called, label, f"{count:,}", color=colour, ha="center", va="center", size=min(11, 60 / len(shares)))
    return figure


def precision_recall_chart(labels: np.ndarray, probabilities: np.ndarray, predictions: np.ndarray) -> Figure:
    figure, axes = _unit_square("Sensitivity (recall)", "Precision")
    precision, recall, _ = precision_recall_curve(labels, probabilities)
    axes.plot(recall, precision, color=BLUE, linewidth=2, drawstyle="steps-post")
    _reference(axes, (labels.mean(), labels.mean()), "Chance")
    if predictions.any():
        _operating_point(axes, predictions[labels == 1].mean(), labels[predictions == 1].mean())
    _legend(axes, "lower left")
    return figure


def reliability_chart(labels: np.ndarray, probabilities: np.ndarray, positive: str) -> Figure:
    figure, axes = _unit_square("Predicted probability", f"Share that is {positive}")
    _, bins, sizes = np.unique(calibration_bins(probabilities), return_inverse=True, return_counts=True)
    predicted, observed = np.bincount(bins, probabilities) / sizes, np.bincount(bins, labels) / sizes
    _reference(axes, (0, 1), "Perfect calibration")
    axes.plot(predicted, observed, color=BLUE, linewidth=1)
    axes.scatter(predicted, observed, s=10 + 170 * sizes / sizes.max(), color=BLUE, zorder=3, clip_on=False)
    _legend(axes, "best")
    return figure


def froc_chart(findings: Mapping[str, Any]) -> Figure:
    """From the `findings` of metrics.json."""
    figure, axes = _unit_square("False marks a view", "Share of lesions hit")
    rates, hit = ([0, *findings["froc"][key]] for key in ("false_marks_per_view", "sensitivity"))
    points = {float(rate): result for rate, result in findings["sensitivity_at_false_marks"].items()}
    end = max(rates[-1], *points)
    axes.set_xlim(-0.02 * end, 1.02 * end)
    axes.plot(rates, hit, color=BLUE, linewidth=2, drawstyle="steps-post")
    axes.plot((rates[-1], end), hit[-1:] * 2, color=GREY, linestyle="--", linewidth=1, label="No more findings")
    for rate, result in points.items():
        if result["value"] is not None:
            axes.vlines(rate, result["low"], result["high"], color=ORANGE, linewidth=1.5)
    _legend(axes, "best")
    return figure


def history_chart(histories: Sequence[History], series: Mapping[str, str], ylabel: str, *, log: bool = False) -> Figure:
    """One colour for each entry of `series` (history key to legend text), and one line for each trained model."""
    figure = Figure(figsize=(3.7, 2.8), layout="constrained")
    axes = figure.subplots()
    style_axes(axes, "Epoch", ylabel)
    for (key, name), colour in zip(series.items(), (BLUE, ORANGE), strict=False):
        for number, history in enumerate(histories):
            measured = [epoch for epoch in history if key in epoch]
            axes.plot(
                [epoch["epoch"] for epoch in measured],
                np.array([epoch[key] for epoch in measured], dtype=float),
                color=colour,
                alpha=0.6 if len(histories) > 1 else 1,
                marker="." if len(measured) < 20 else "",
                label=None if number else name,
            )
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if log and any((epoch.get(key) or 0) > 0 for history in histories for epoch in history for key in series):
        axes.set_yscale("log", nonpositive="mask")
    if len(series) > 1:
        _legend(axes, "best")
    return figure


def _unit_square(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.7, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    style_axes(axes, xlabel, ylabel)
    return figure, axes


def _roc_square() -> tuple[Figure, Axes]:
    figure, axes = _unit_square("1 \N{MINUS SIGN} specificity", "Sensitivity")
    _reference(axes, (0, 1), "Chance")
    return figure, axes


def _class_square(task: Task, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure, axes = _unit_square(xlabel, ylabel)
    limits, is_crowded = (-0.5, len(task.classes) - 0.5), len(task.classes) * max(map(len, task.classes)) > 32
    axes.set(xlim=limits, ylim=limits)
    axes.set_xticks(task.labels, task.classes, rotation=90 if is_crowded else 0)
    axes.set_yticks(task.labels, task.classes)
    return figure, axes


def _class_colour(label: int, task: Task) -> Any:
    return colormaps["viridis"](0.85 * label / task.labels[-1])


def _reference(axes: Axes, heights: tuple[float, float], name: str) -> None:
    axes.plot((0, 1), heights, color=GREY, linestyle="--", linewidth=1, label=name)


def _operating_point(
    axes: Axes, x: float, y: float, *, colour: str = ORANGE, name: str | None = "At the threshold"
) -> None:
    axes.plot(x, y, "o", color=colour, markeredgecolor="white", markersize=9, clip_on=False, label=name)


def _legend(axes: Axes, place: Any) -> None:
    axes.legend(loc=place, frameon=False, fontsize=9, labelcolor=INK)
