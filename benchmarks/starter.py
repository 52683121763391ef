"""`make starter`: train the included model on cbis-mass's official training section, and put it into the package."""

import argparse
import os
from pathlib import Path

import torch

from benchmarks.public_sets import listed
from monai_mvfusion import MultiViewFusionNet, console
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.evaluation.calibration import Calibration
from monai_mvfusion.evaluation.metrics import score_rows
from monai_mvfusion.files import write_json
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.folds import fitted_on
from monai_mvfusion.runs.model import save_model
from monai_mvfusion.sharing.starter import pack_starter
from monai_mvfusion.training import tune_process
from monai_mvfusion.workflows import open_model, train
from monai_mvfusion.workflows.held_out import score_breasts

LESION_ODDS_WEIGHT = 0.5
# A training that begins from the starter should not forget it over a few hundred breasts.
LATER_PACE, LATER_SUMMARY_PACE = 0.25, 0.05


def build(data: Path, work: Path) -> Path:
    cbis, run = data / "cbis-mass", RunFolder(work / "starter-run")
    training = work / "lists" / "starter.json"
    listed(cbis, training, keep=lambda row: row["split"] != "test", boxes=True, split="90:10:0")
    train(training, run.root, epochs=16, keep="last", starter=False, overwrite=True)
    with open_model(run.root) as model:
        network, settings = model.network(), model.settings
    adapt_to_screening(network)
    save_model(run, network.state_dict(), Calibration(), settings)
    fit, settings = fitted_on(score_breasts(run, load_datalist(training).resolved("validation"), {}), settings)
    save_model(run, network.state_dict(), fit.calibration, settings)

    test = load_datalist(listed(cbis, work / "lists" / "cbis-mass-boxes.json", boxes=True)).resolved("test")
    write_json(work / "starter-test" / "metrics.json", score_rows(score_breasts(run, test, {})))
    return pack_starter(run.root, evaluation=work / "starter-test")


@torch.no_grad()
def adapt_to_screening(network: MultiViewFusionNet) -> None:
    """Keep what carries over from film to other scanners, and add what a set with no normal breast cannot teach.

    The summary of the whole view tells mostly of the film, so it goes. And a breast is the more suspicious, the
    surer the finder is that it has a lesion at all.
    """
    finder, summary, odds = network.finder, slice(4 * network.finder.reduce.in_features), -2
    finder.project.weight[:, summary] = 0
    towards_suspicious = network.classifier.weight[1] - network.classifier.weight[0]
    per_unit = (finder.emphasis * finder.norm.weight / finder.norm.running_var.sqrt())[odds]
    for_each_view = LESION_ODDS_WEIGHT / 2 / per_unit
    finder.project.weight[:, odds] += for_each_view * towards_suspicious / towards_suspicious.square().sum()

    pace = torch.full_like(finder.emphasis, LATER_PACE)
    pace[summary] = LATER_SUMMARY_PACE
    finder.set_emphasis(finder.emphasis * pace)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds cbis-mass")
    parser.add_argument("--work", type=Path, default=Path("build/accuracy"), help="for the cache and the run")
    arguments = parser.parse_args()
    os.environ["MVFUSION_CACHE"] = str(arguments.work / "cache")
    console.set_up()
    tune_process()
    print(f"Wrote {build(arguments.data, arguments.work)}")
