"""The steps of inference.json after its evaluator is built: score an archive and write what was asked for."""

import logging
from pathlib import Path

from monai.engines import SupervisedEvaluator

from monai_mvfusion.cohort.datalist import DataList, Item
from monai_mvfusion.cohort.fallback import skipped_after
from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, sha256
from monai_mvfusion.inference.embeddings import write_embeddings
from monai_mvfusion.inference.journal import Journal
from monai_mvfusion.inference.prevalence import restating
from monai_mvfusion.inference.scores import Score, log_doubts, score_items
from monai_mvfusion.reports.tables import write_csv, write_exams, write_findings, write_predictions
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import cautions, seen_by, trained_settings
from monai_mvfusion.runs.outputs import Outputs
from monai_mvfusion.runs.seen import mark_seen
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.runs.training_data import require_files, usable_paths
from monai_mvfusion.training import distributed
from monai_mvfusion.validation import checked
from monai_mvfusion.workflows.explanations import Explainer, explain_views, findings_of
from monai_mvfusion.workflows.runtime import FastNetwork

logger = logging.getLogger(__name__)

PREDICTION = Outputs(
    "predict",
    "predictions.csv",
    "exams.csv",
    "skipped.csv",
    "findings.csv",
    "embeddings.npy",
    "heatmaps/*_[LR]_*.png",
    "dicom/*-[LR]-*.dcm",
)


def read_breasts(bundle_root: StrPath, datalist: StrPath | None, dataset_dir: StrPath | None) -> DataList | None:
    """`datalist`, with its images under `dataset_dir` if given; or that folder's breasts; or the run's own list."""
    if dataset_dir and not datalist:
        return distributed.from_leader(lambda: find_breasts(dataset_dir))
    return RunFolder(Path(bundle_root)).read_datalist(datalist, root=dataset_dir)


def predict_to_folder(
    evaluator: SupervisedEvaluator,
    *,
    bundle_root: StrPath,
    breasts: DataList | None,
    items: list[Item],
    output_dir: StrPath,
    heatmaps: bool,
    dicom: bool,
    prevalence: float | None = None,
) -> Path:
    """Write predictions.csv and return its path."""
    folder, out = RunFolder(Path(bundle_root)), Path(output_dir)
    settings = trained_settings(folder.root)
    if not items:
        raise InputError(
            "There is no breast to score. Give --datalist LIST.json, or --dataset-dir with a DICOM folder."
        )
    if not any(Path(path).is_file() for path in usable_paths(items)):  # some missing files only get a status
        require_files(items)
    heatmaps, dicom = checked(bool, heatmaps, name="heatmaps"), checked(bool, dicom, name="dicom")
    task, restated = settings.task, restating(settings, prevalence)
    if breasts and breasts.task != task and any("label" in item for item in items):
        logger.info(f"The model tells {task} apart, so the labels {breasts.task} are left out of predictions.csv.")
        items = [{key: value for key, value in item.items() if key != "label"} for item in items]
    network: FastNetwork = evaluator.network  # type: ignore[assignment]
    network.load()
    signature = [network.weights_digest, sha256(folder.settings), network.precision, heatmaps, dicom]
    signature.append(network.keeps_embeddings)

    with PREDICTION.writing(out, resumable=True) as draft:
        explainer = Explainer(network, settings, draft, heatmaps=heatmaps, dicom=dicom) if heatmaps or dicom else None
        journal = Journal(out, draft, signature=str(signature))
        scores = _score_the_rest(evaluator, settings, items, journal, explainer)
        skipped = skipped_after(breasts, scores) if breasts else []
        if distributed.rank() == 0:
            rows = [restated(item | score) for item, score in zip(items, scores, strict=True)]
            rows = _with_seen(rows, folder, settings)
            write_predictions(draft / "predictions.csv", rows, task)
            write_exams(draft / "exams.csv", rows, task)
            if explainer:
                write_findings(draft / "findings.csv", rows, root=breasts.root if breasts else None)
            if network.keeps_embeddings:
                write_embeddings(draft / "embeddings.npy", [score.get("embedding") for score in scores])
            write_csv(draft / "skipped.csv", ("path", "reason"), skipped)
    distributed.from_leader(journal.discard)

    if distributed.rank() == 0:
        unscored = sum(score["probability"] is None for score in scores)
        logger.info(f"Wrote {out / 'predictions.csv'}: {len(items) - unscored} breasts scored, {unscored} not.")
        if skipped:
            logger.info(f"{len(skipped)} files belong to no breast: see {out / 'skipped.csv'}.")
        log_doubts(scores)
        for caution in cautions(settings):
            logger.info(caution)
    return out / "predictions.csv"


def _with_seen(rows: list[Item], folder: RunFolder, settings: Settings) -> list[Item]:
    try:
        return mark_seen(rows, seen_by(folder, settings))
    except InputError as error:  # the scores are sound all the same
        logger.warning(f"Patients whom the model has seen are not marked in predictions.csv. {error}")
        return rows


def _score_the_rest(
    evaluator: SupervisedEvaluator, settings: Settings, items: list[Item], journal: Journal, explainer: Explainer | None
) -> list[Score]:
    """A score for each item: from the journal where it has one, or else made now and noted there."""
    keys = distributed.from_leader(lambda: [journal.key(item) for item in items])
    done = distributed.from_leader(lambda: journal.resume(keys))
    pending = [index for index, key in enumerate(keys) if key not in done]
    if done:
        logger.info(f"Carrying on: {len(items) - len(pending)} of {len(items)} breasts are already scored.")

    with journal.writer() as write:

        def on_score(place: int, score: Score, loaded: Item) -> Score | None:
            if score["probability"] is None:
                return None
            index, files = pending[place], []
            if explainer:
                views = explain_views(evaluator.network, settings, items[index] | score, loaded)  # type: ignore[arg-type]
                files = explainer.write(items[index] | score, views)
                score = score | {"findings": findings_of(views)}
            write(keys[index], score, files)
            return score

        scores = score_items(evaluator, settings, [items[index] for index in pending], on_score=on_score)
    fresh = dict(zip(pending, scores, strict=True))
    return [fresh.get(index) or done[key] for index, key in enumerate(keys)]
