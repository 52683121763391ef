"""The steps of inference.json after its evaluator is built: score an archive and write what was asked for."""

import logging
from pathlib import Path

from monai.engines import SupervisedEvaluator

from monai_mvfusion.cohort.datalist import DataList, Item
from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, sha256
from monai_mvfusion.inference.journal import Journal
from monai_mvfusion.inference.scores import Score, score_items
from monai_mvfusion.reports.tables import write_csv, write_predictions
from monai_mvfusion.runs.folder import RunFolder, mark_private, refuse_other_results
from monai_mvfusion.runs.model import cautions, trained_settings
from monai_mvfusion.runs.training_data import require_files, usable_paths
from monai_mvfusion.training import distributed
from monai_mvfusion.validation import checked
from monai_mvfusion.workflows.explanations import Explainer
from monai_mvfusion.workflows.runtime import FastNetwork

logger = logging.getLogger(__name__)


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
    network: FastNetwork = evaluator.network  # type: ignore[assignment]
    network.load()
    explainer = Explainer(network, settings, out, heatmaps=heatmaps, dicom=dicom) if heatmaps or dicom else None
    refuse_other_results(out, "metrics.json")
    mark_private(out)

    signature = [network.weights_digest, sha256(folder.settings), network.precision, heatmaps, dicom]
    journal = Journal(out, signature=str(signature))
    keys, scores = distributed.from_leader(lambda: [journal.key(item) for item in items]), journal.read()
    pending = [index for index, key in enumerate(keys) if key not in scores]
    if len(pending) < len(items):
        logger.info(f"Carrying on: {len(items) - len(pending)} of {len(items)} breasts are already scored.")
    else:
        distributed.from_leader(journal.remove_earlier_pictures)

    with journal.writer() as write:

        def on_score(place: int, score: Score) -> None:
            index = pending[place]
            if score["probability"] is not None:
                if explainer:
                    journal.note_pictures(explainer.write(items[index] | score))
                write(keys[index], score)

        fresh = score_items(evaluator, settings, [items[index] for index in pending], on_score=on_score)
    result = dict(zip(pending, fresh, strict=True))

    if distributed.rank() == 0:
        rows = (item | (result.get(index) or scores[keys[index]]) for index, item in enumerate(items))
        write_predictions(out / "predictions.csv", rows)
        skipped = breasts.skipped if breasts else []
        write_csv(out / "skipped.csv", ("path", "reason"), skipped)
        unscored = sum(score["probability"] is None for score in fresh)
        logger.info(f"Wrote {out / 'predictions.csv'}: {len(items) - unscored} breasts scored, {unscored} not.")
        if skipped:
            logger.info(f"{len(skipped)} files belong to no breast: see {out / 'skipped.csv'}.")
        for caution in cautions(settings):
            logger.info(caution)
    distributed.gather(None)  # the result is written
    journal.discard()
    return out / "predictions.csv"
