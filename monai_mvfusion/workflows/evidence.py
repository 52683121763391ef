"""The steps of evaluate.json after its evaluator is built: score unseen patients and write the result files."""

import logging
from pathlib import Path
from typing import Any

from monai.engines import SupervisedEvaluator

from monai_mvfusion.cohort.datalist import DataList, Item
from monai_mvfusion.errors import InputError, check_choice
from monai_mvfusion.files import StrPath
from monai_mvfusion.inference.prevalence import restating
from monai_mvfusion.inference.scores import Score, score_each_view
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import seen_by, trained_settings
from monai_mvfusion.runs.outputs import Outputs
from monai_mvfusion.runs.results import EVIDENCE_FILES, EVIDENCE_PATTERNS, training_sections, write_evidence
from monai_mvfusion.runs.seen import UNKNOWN_OVERLAP, leave_out
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.training import distributed
from monai_mvfusion.validation import checked
from monai_mvfusion.workflows.explanations import Explainer, explain_views, findings_of
from monai_mvfusion.workflows.runtime import FastNetwork

logger = logging.getLogger(__name__)


def labelled_breasts(
    bundle_root: StrPath, datalist: StrPath | None, dataset_dir: StrPath | None, section: str, *, usual: str = "test"
) -> list[Item]:
    """The labelled breasts of a section, from `datalist` or else the run's own list. Empty if there is neither."""
    check_choice("--section", section, (usual, "all"))
    folder = RunFolder(Path(bundle_root))
    if not (listed := folder.read_datalist(datalist, root=dataset_dir)):
        return []
    settings = trained_settings(folder.root)
    if settings.folds and not datalist:
        raise InputError(
            f"{folder.root} is a cross-validation, and has seen every patient of its list. Its out-of-fold results are "
            "in its report.html. For other patients: mvfusion evaluate MODEL OTHER.json --section all --out DIR"
        )
    settings.task.require_same(listed.task, whose=str(datalist or folder.datalist))
    items = [item for item in listed.resolved(*([] if section == "all" else [section])) if "label" in item]
    if not items:
        hint = "" if section == "all" else " For data from elsewhere, pass --section all."
        raise InputError(f"{datalist or folder.datalist} has no labelled breast in the section {section!r}.{hint}")
    return items


def score_for_evidence(
    evaluator: SupervisedEvaluator,
    settings: Settings,
    items: list[Item],
    *,
    prevalence: float | None = None,
    heatmaps_in: Path | None = None,
) -> list[Item]:
    """Labelled breasts, scored. Those with a box get their `findings`.

    With `heatmaps_in`, so does each error, and each row lists under `heatmaps` the pictures drawn of it.
    """
    network: FastNetwork = evaluator.network  # type: ignore[assignment]
    explainer = heatmaps_in and Explainer(network, settings, heatmaps_in, heatmaps=True, dicom=False)

    def on_score(index: int, score: Score, loaded: Item) -> Score | None:
        row = items[index] | score
        is_drawn = explainer and row["prediction"] != row["label"]
        if score["probability"] is None or not (is_drawn or row.get("lesions")):
            return None
        views = explain_views(network, settings, row, loaded)
        added: Score = {"findings": findings_of(views)}
        if explainer and is_drawn:
            added["heatmaps"] = [file.relative_to(explainer.out).as_posix() for file in explainer.write(row, views)]
        return added

    restated = restating(settings, prevalence)
    blank: Item = {"heatmaps": []} if explainer else {}
    return [blank | restated(row) for row in score_each_view(evaluator, settings, items, on_score=on_score)]


def evaluate_to_folder(
    evaluator: SupervisedEvaluator,
    *,
    bundle_root: StrPath,
    items: list[Item],
    output_dir: StrPath,
    match_ids: bool,
    listed: DataList | None = None,
    prevalence: float | None = None,
    heatmaps: bool = False,
) -> dict[str, Any]:
    """Write metrics.json, report.html and their tables, and return the metrics. `items` are breasts of `listed`."""
    folder = RunFolder(Path(bundle_root))
    settings = trained_settings(folder.root)
    seen = seen_by(folder, settings)
    if not items:
        raise InputError("This model holds no data list, so name one: mvfusion evaluate MODEL LIST.json --out DIR")
    items, known = leave_out(items, seen.trained | seen.validated, match_ids=match_ids)
    left_out = {"patients": len({item["patient"] for item in known}), "breasts": len(known), "checked": seen.complete}
    who = "the model or its starter" if settings.starter and not settings.starter.itself else "the run"
    notes = [f"Left out {left_out['patients']} patients ({len(known)} breasts) that {who} trained or validated on."]
    if not items:
        raise InputError(f"{notes[0]} None remains. If these are other people with equal IDs, pass --match-ids False.")
    if not seen.complete:
        notes = [*notes[: len(known)], UNKNOWN_OVERLAP]

    with Outputs("evaluate", *EVIDENCE_PATTERNS).writing(output_dir) as draft:
        heatmaps_in = draft if checked(bool, heatmaps, name="heatmaps") else None
        rows = score_for_evidence(evaluator, settings, items, prevalence=prevalence, heatmaps_in=heatmaps_in)
        metrics = distributed.from_leader(
            lambda: write_evidence(
                draft,
                title="Evaluation",
                rows=rows,
                settings=settings,
                runs=[folder],
                sections=training_sections(folder) | {"evaluated": rows},
                listed=listed,
                seen=known,
                prevalence=prevalence,
                notes=notes,
                facts={"threshold": settings.threshold, "left_out": left_out},
            )
        )
    logger.info(f"Wrote {', '.join(EVIDENCE_FILES)} in {output_dir}")
    return metrics
