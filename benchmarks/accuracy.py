"""`make bench-accuracy`: every accuracy figure of the manual. It carries on where it was stopped.

Time is the processor's, summed over cores, so that a busy machine does not change it. On a GPU it is the clock's.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.public_sets import listed
from benchmarks.timing import machine
from benchmarks.timm_script import TimmScript
from monai_mvfusion import MultiViewFusionNet
from monai_mvfusion.cohort.datalist import Item, load_datalist
from monai_mvfusion.evaluation.froc import score_findings
from monai_mvfusion.evaluation.intervals import as_text
from monai_mvfusion.evaluation.metrics import score_rows
from monai_mvfusion.files import read_json, write_json
from monai_mvfusion.inference import LoadFeaturesd
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.training import Hardware, tune_process
from monai_mvfusion.workflows import ablate, crossval, open_model, train
from monai_mvfusion.workflows.bundle import requested_settings
from monai_mvfusion.workflows.evidence import score_for_evidence
from monai_mvfusion.workflows.held_out import evaluator_of

clock = time.perf_counter if torch.cuda.is_available() else time.process_time
TRAINING_SHARE = 1231 / 1592  # of cbis-mass's images
# What a CPU can afford. The paper's recipe then takes about as long as the default.
PAPER_SIZE, PAPER_EPOCHS, TABLE_SIZE, FINETUNE_SIZE = (224, 224), 5, (96, 96), (224, 112)


class Bench:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work = data, work
        self.default = requested_settings("default", {"datalist": work})

    def labels(self) -> None:
        """Labels alone, with no boxes and no starter."""
        features = self._feature_seconds()
        first = self._crossval("cbis-mass, labels alone", self._list("cbis-mass"), starter=False)
        second = self._crossval("cbis-mass, labels alone, seed 1", self._list("cbis-mass"), starter=False, seed=1)
        share = second["seconds"] / (features + first["seconds"])
        print(f"With {features:.0f} s of features in the first, the second took {share:.0%} of its time.")

    def digital(self) -> None:
        for name in ("rsna-subset", "mcbd"):
            self._crossval(f"{name}, labels alone", self._list(name), starter=False)

    def boxes(self) -> None:
        self._crossval("cbis-mass, boxes", self._list("cbis-mass", boxes=True), starter=False)
        self._official("boxes", boxes=True)

    def starter(self) -> None:
        with open_model("starter") as model:
            self._report("cbis-mass test, the starter", lambda: self._scored(model.folder, self._test()))
            for name in ("rsna-subset", "mcbd"):
                pairs = _pairs(load_datalist(self._list(name)).resolved())
                self._report(f"{name}, the starter untrained", lambda pairs=pairs: self._scored(model.folder, pairs))
        for name in ("rsna-subset", "mcbd"):
            self._crossval(f"{name}, from the starter", self._list(name))

    def density(self) -> None:
        for name in ("cbis-mass", "rsna-subset"):
            out = self.work / "lists" / f"{name}-density.json"
            self._crossval(f"{name}, density", listed(self.data / name, out, label="density", classes="A,B,C,D"))

    def baselines(self) -> None:
        """The official split. The script gets the time that the default takes to train there, features included."""
        seconds = self._feature_seconds() * TRAINING_SHARE + self._official("labels alone")["seconds"]
        training = load_datalist(self._list("cbis-mass")).resolved("training")

        def script() -> dict[str, Any]:
            baseline = TimmScript(self.default.network.backbone, self.default.preprocessing.image_size, clock)
            epochs = baseline.train(training, seconds)
            scores = [baseline.probability(pair) for pair in self._test()]
            rows = [
                pair | {"probability": score, "prediction": int(score >= 0.5)}
                for pair, score in zip(self._test(), scores, strict=True)
            ]
            return score_rows(rows) | {"remark": f"{epochs:.2f} epochs"}

        self._report("cbis-mass test, a timm script", script)

    def paper(self) -> None:
        size = {} if torch.cuda.is_available() else {"image_size": PAPER_SIZE, "epochs": PAPER_EPOCHS}
        self._official("the paper's recipe", preset="paper", **size)

    def finetune(self) -> None:
        run = RunFolder(self.work / "finetune")
        size = {} if torch.cuda.is_available() else {"image_size": FINETUNE_SIZE, "epochs": 9, "frozen_epochs": 8}
        settings = train(self._list("cbis-mass", boxes=True), run.root, preset="finetune", starter=False, **size)
        curve, frozen = [row["val_auc"] for row in read_json(run.history)], settings.recipe.frozen_epochs
        print(
            f"finetune: best validation AUC {max(curve[:frozen]):.3f} frozen and {max(curve[frozen:]):.3f} after "
            f"that. Epoch {settings.outcome.best_epoch} was kept."
        )

    def table(self) -> None:
        size = {} if torch.cuda.is_available() else {"image_size": TABLE_SIZE, "epochs": 2, "seeds": 1}
        ablate(self._list("cbis-mass"), self.work / "table1", preset="paper", **size)
        print((self.work / "table1" / "ablation.md").read_text(encoding="utf-8"))

    def _feature_seconds(self) -> float:
        """What the first training on cbis-mass spends on the backbone."""
        if not (result := self._result("cbis-mass features")).exists():
            breasts, start = load_datalist(self._list("cbis-mass")).resolved(), clock()
            hardware = Hardware.choose()
            network = hardware.place(MultiViewFusionNet(**self.default.network.model_dump(), pretrained=True))
            LoadFeaturesd(self.default.preprocessing.transform("write"), network, hardware).prepare(breasts)
            write_json(result, clock() - start)
        return read_json(result)

    def _list(self, name: str, *, boxes: bool = False) -> Path:
        return listed(self.data / name, self.work / "lists" / f"{name}{'-boxes' if boxes else ''}.json", boxes=boxes)

    def _test(self) -> list[Item]:
        return _pairs(load_datalist(self._list("cbis-mass", boxes=True)).resolved("test"))

    def _crossval(self, title: str, datalist: Path, **ids: Any) -> dict[str, Any]:
        return self._report(title, lambda: crossval(datalist, self._result(title).with_suffix(""), folds=4, **ids))

    def _official(self, title: str, *, boxes: bool = False, **ids: Any) -> dict[str, Any]:
        title = f"cbis-mass test, {title}"
        run = RunFolder(self._result(title).with_suffix(""))

        def work() -> dict[str, Any]:
            train(self._list("cbis-mass", boxes=boxes), run.root, starter=False, **ids)
            return self._scored(run, self._test())

        return self._report(title, work)

    def _scored(self, run: RunFolder, pairs: list[Item]) -> dict[str, Any]:
        rows = score_for_evidence(evaluator_of(run, {}), Settings.read(run.settings), pairs)
        return score_rows(rows) | {"findings": score_findings(rows) if "findings" in rows[0] else None}

    def _result(self, title: str) -> Path:
        return self.work / f"{'-'.join(title.replace(',', '').split())}.json"

    def _report(self, title: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if not self._result(title).exists():
            start = clock()
            write_json(self._result(title), work() | {"seconds": clock() - start})
        metrics = read_json(self._result(title))
        print(f"{title}: {'; '.join(_figures(metrics))}; {metrics['seconds']:.0f} s", flush=True)
        return metrics


def _pairs(breasts: list[Item]) -> list[Item]:
    return [breast for breast in breasts if breast["CC"] and breast["MLO"] and not breast.get("status")]


def _figures(metrics: dict[str, Any]) -> list[str]:
    if "kappa" in metrics:
        return [f"{metrics['counts']['breasts']} breasts", f"quadratic kappa {as_text(metrics['kappa'])}"]
    if views := metrics.get("single_view"):  # which holds the pairs alone
        figures = [f"{views['counts']['breasts']} pairs", f"AUC {as_text(views['both']['auc'])}"]
        figures += [f"over {view} alone {as_text(views[view]['auc_gain'])}" for view in ("CC", "MLO")]
    else:
        figures = [f"{metrics['counts']['breasts']} pairs", f"AUC {as_text(metrics['auc'])}"]
    if findings := metrics.get("findings"):
        figures.append(f"first finding in a box {as_text(findings['first_finding_in_a_box'])}")
        figures.append(f"lesions hit {as_text(findings['lesions_hit'])}")
        figures.append(f"false marks a view {as_text(findings['false_marks_per_view'])}")
    return [*figures, metrics["remark"]] if "remark" in metrics else figures


PARTS = ("labels", "digital", "boxes", "starter", "density", "baselines", "paper", "finetune", "table")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds cbis-mass, rsna-subset and mcbd")
    parser.add_argument("--work", type=Path, default=Path("build/accuracy"), help="for the cache and the runs")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    os.environ["MVFUSION_CACHE"] = str(arguments.work / "cache")
    tune_process()
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else machine())
    for part in arguments.parts:
        getattr(Bench(arguments.data, arguments.work), part)()
