"""The paper's two tables from our own runs, as CSV, Markdown and a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from monai_mvfusion.evaluation.intervals import Estimate
from monai_mvfusion.evaluation.metrics import METRICS, PAPER_METRICS, Row, paired_difference, score_seeds
from monai_mvfusion.files import StrPath, atomic_path, write_text
from monai_mvfusion.reports.charts import BLUE, GREY, ORANGE, style_axes
from monai_mvfusion.reports.paper_tables import PaperTable
from monai_mvfusion.reports.tables import write_csv
from monai_mvfusion.task import DEFAULT_TASK, Task

Variant = tuple[Mapping[str, str], Sequence[Sequence[Row]]]

_DEMONSTRATION = "Demonstration on phantoms: these figures say nothing about real mammograms."


@dataclass(frozen=True)
class _Line:
    settings: dict[str, str]
    seeds: int
    scores: dict[str, Estimate]
    gains: dict[str, Estimate]
    reported: str


def write_ablation(
    out: StrPath, layout: PaperTable, variants: Sequence[Variant], *, demo: bool, task: Task = DEFAULT_TASK
) -> list[Path]:
    """Write ablation.csv, .md and .png. A variant is its overrides, and its test rows for each seed."""
    lines = _compare(layout, variants, task)
    csv_path, markdown_path, plot_path = paths = [Path(out) / f"ablation.{kind}" for kind in ("csv", "md", "png")]
    records = [_record(line, demo) for line in lines]
    write_csv(csv_path, list(records[0]), records)
    write_text(markdown_path, _markdown(layout, lines, demo))
    with atomic_path(plot_path) as scratch:
        _plot(layout, lines, demo).savefig(scratch, dpi=150)
    return paths


def _compare(layout: PaperTable, variants: Sequence[Variant], task: Task) -> list[_Line]:
    families: dict[str, dict[str, Sequence[Sequence[Row]]]] = {}
    for overrides, runs in variants:
        families.setdefault(overrides[layout.held], {})[overrides[layout.varied]] = runs
    lines = []
    for held, family in families.items():
        for varied, runs in family.items():
            gains = {} if varied == layout.baseline else paired_difference(runs, family[layout.baseline], task=task)
            reported = layout.reported.get((varied, held)) or layout.reported.get((varied, None), "")
            settings = {layout.held: held, layout.varied: varied}
            lines.append(_Line(settings, len(runs), score_seeds(runs, task=task), gains, reported))
    return lines


def _spread(score: Estimate) -> float | None:
    return stdev(score["seeds"]) if len(score["seeds"]) > 1 else None


def _record(line: _Line, demo: bool) -> dict[str, Any]:
    record: dict[str, Any] = {**line.settings, "seeds": line.seeds}
    for metric, score in line.scores.items():
        for name, result in ((metric, score), (f"{metric}_gain", line.gains.get(metric, {}))):
            record[name] = result.get("value")
            record |= {f"{name}_{end}": result.get(end) for end in ("low", "high")}
        record[f"{metric}_seed_sd"] = _spread(score)
    record["paper_macro_f1_gain_points"] = line.reported
    record["note"] = "; ".join([_DEMONSTRATION] * demo + _notes([line]))
    return record


def _notes(lines: Sequence[_Line]) -> list[str]:
    results = [result for line in lines for result in (*line.scores.values(), *line.gains.values())]
    return sorted({result["note"] for result in results if "note" in result})


def _markdown(layout: PaperTable, lines: Sequence[_Line], demo: bool) -> str:
    header = [layout.held, layout.varied, "Seeds"]
    for metric in PAPER_METRICS:
        header += [METRICS[metric], "SD over seeds", "Gain"]
    rows = [[*header, "Paper's macro F1 gain"], ["---"] * (len(header) + 1)]
    for line in lines:
        cells = [*line.settings.values(), str(line.seeds)]
        for metric, score in line.scores.items():
            spread = _spread(score)
            cells += [_points(score, ".1f"), "" if spread is None else f"{100 * spread:.1f}"]
            cells.append(_points(line.gains[metric], "+.1f") if line.gains else "baseline")
        rows.append([*cells, line.reported])
    paragraphs = [
        f"# {layout.title}",
        *[f"**{_DEMONSTRATION}**"] * demo,
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        "Figures are in points (100 is perfect), averaged over seeds, with 95% intervals from resampling the test "
        f"patients. A gain is paired against `{layout.varied}` `{layout.baseline}` with the same `{layout.held}`. "
        "The intervals leave out the luck of training: read them with the SD over seeds. "
        "The last column is reported by Truong et al. (arXiv 2309.02197) on their data, and was not measured here.",
        *(f"† {note.capitalize()}." for note in _notes(lines)),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _points(result: Estimate, style: str) -> str:
    mark = " †" if "note" in result else ""
    if result["value"] is None:
        return f"not given{mark}"
    value, low, high = (format(100 * result[key], style) for key in ("value", "low", "high"))
    return f"{value} ({low} to {high}){mark}"


def _plot(layout: PaperTable, lines: Sequence[_Line], demo: bool) -> Figure:
    figure = Figure(figsize=(14, 1.8 + 0.38 * len(lines)), layout="constrained")
    figure.suptitle("\n".join([layout.title] + [_DEMONSTRATION] * demo))
    figure.supxlabel("Dots: mean over seeds. Lines: 95% intervals over patients. Ticks: single seeds.", fontsize=9)
    *panels, paper = figure.subplots(1, 5, sharey=True)
    for metric, scores, gains in zip(PAPER_METRICS, panels[::2], panels[1::2], strict=True):
        style_axes(scores, f"{METRICS[metric]} (points)")
        style_axes(gains, f"{METRICS[metric]} gain over '{layout.baseline}'")
        gains.axvline(0, color=GREY, linewidth=1)
        for height, line in enumerate(lines):
            _draw_estimate(scores, height, line.scores[metric], BLUE if line.gains else GREY)
            if line.gains:
                _draw_estimate(gains, height, line.gains[metric], BLUE)
    paper.set_title("The paper's macro F1 gain", fontsize=10, loc="left")
    paper.set_axis_off()
    for height, line in enumerate(lines):
        paper.text(0, height, line.reported, color=ORANGE, fontsize=9, verticalalignment="center")
    panels[0].set_yticks(range(len(lines)), [", ".join(line.settings.values()) for line in lines])
    panels[0].set_ylim(len(lines) - 0.5, -0.5)
    return figure


def _draw_estimate(axes: Axes, height: int, result: Estimate, colour: str) -> None:
    if result["value"] is None:
        axes.text(0.5, height, "too few cases", color=GREY, ha="center", transform=axes.get_yaxis_transform())
        return
    axes.plot([100 * result["low"], 100 * result["high"]], [height, height], color=colour)
    axes.plot(100 * result["value"], height, "o", color=colour)
    for value in result.get("seeds", ()):
        axes.plot(100 * value, height, "|", color=colour, markersize=11, alpha=0.6)
