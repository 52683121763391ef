"""The report's charts. They hold numbers and our own words only: matplotlib would read a user's `$` as mathematics."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import precision_recall_curve, roc_curve

from monai_mvfusion.evaluation.bootstrap import calibration_bins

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


def as_svg(figure: Figure) -> bytes:
    stream = BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None})
    return stream.getvalue()


def roc_chart(labels: np.ndarray, probabilities: np.ndarray, predictions: np.ndarray) -> Figure:
    figure, axes = _unit_square("1 \N{MINUS SIGN} specificity", "Sensitivity")
    false_rate, true_rate, _ = roc_curve(labels, probabilities)
    axes.plot(false_rate, true_rate, color=BLUE, linewidth=2)
    _reference(axes, (0, 1), "Chance")
    _operating_point(axes, predictions[labels == 0].mean(), predictions[labels == 1].mean())
    _legend(axes, "lower right")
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


def reliability_chart(labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    figure, axes = _unit_square("Predicted probability", "Share that is suspicious")
    _, bins, sizes = np.unique(calibration_bins(probabilities), return_inverse=True, return_counts=True)
    predicted, observed = np.bincount(bins, probabilities) / sizes, np.bincount(bins, labels) / sizes
    _reference(axes, (0, 1), "Perfect calibration")
    axes.plot(predicted, observed, color=BLUE, linewidth=1)
    axes.scatter(predicted, observed, s=10 + 170 * sizes / sizes.max(), color=BLUE, zorder=3, clip_on=False)
    _legend(axes, "best")
    return figure


def history_chart(histories: Sequence[History], series: Mapping[str, str], ylabel: str, *, log: bool = False) -> Figure:
    """One colour for each entry of `series` (history key to legend text), and one line for each trained model."""
    figure = Figure(figsize=(3.7, 2.8), layout="constrained")
    axes = figure.subplots()
    style_axes(axes, "Epoch", ylabel)
    for (key, name), colour in zip(series.items(), (BLUE, ORANGE), strict=False):
        for number, history in enumerate(histories):
            axes.plot(
                [epoch["epoch"] for epoch in history],
                np.array([epoch.get(key) for epoch in history], dtype=float),
                color=colour,
                alpha=0.6 if len(histories) > 1 else 1,
                marker="." if len(history) < 20 else "",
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


def _reference(axes: Axes, heights: tuple[float, float], name: str) -> None:
    axes.plot((0, 1), heights, color=GREY, linestyle="--", linewidth=1, label=name)


def _operating_point(axes: Axes, x: float, y: float) -> None:
    axes.plot(x, y, "o", color=ORANGE, markeredgecolor="white", markersize=9, clip_on=False, label="At the threshold")


def _legend(axes: Axes, place: Any) -> None:
    axes.legend(loc=place, frameon=False, fontsize=9, labelcolor=INK)
