"""The whole road on made-up studies: index, train, evaluate and predict."""

import logging
from pathlib import Path

from monai_mvfusion.cohort.index import summarise
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.files import StrPath
from monai_mvfusion.runs.training_data import phantom_datalist
from monai_mvfusion.workflows.commands.evaluate import evaluate
from monai_mvfusion.workflows.commands.predict import predict
from monai_mvfusion.workflows.commands.train import train

logger = logging.getLogger(__name__)


def demo(out: StrPath = "mvfusion-demo", **ids: object) -> Path:
    """Return the path of the report. `ids` are train.json's."""
    out = Path(out).absolute()
    logger.info("1/4 Making and indexing phantom studies")
    datalist = phantom_datalist(out / "phantoms")
    datalist.save(out / "phantoms.json")
    logger.info(summarise(datalist))

    logger.info("\n2/4 Training")
    train(out / "phantoms.json", out / "run", **{"epochs": 6, "image_size": [192, 96]} | ids)  # type: ignore[arg-type]

    logger.info("\n3/4 Predicting for new patients, with heatmaps")
    write_phantoms(out / "new-patients", patients=3, seed=1)
    predict(out / "run", out / "new-patients" / "images", out=out / "predictions", heatmaps=True)

    logger.info("\n4/4 Evaluating on unseen patients")
    evaluate(out / "run", out=out / "evaluation")
    return out / "evaluation" / "report.html"
