"""Run by a released version of the package: write one of everything that users store into the working directory."""

import json
import shutil
import sys

from monai_mvfusion import __version__
from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.workflows import checkpoints, crossval, evaluate, export, predict, train

version, ids = sys.argv[1], json.loads(sys.argv[2])
assert __version__ == version and checkpoints.__file__.startswith(sys.argv[3])

datalist = build_datalist("phantoms/images", labels=write_phantoms("phantoms", patients=24), split="50:20:30")
datalist.demo = False
datalist.save("list.json")

save = checkpoints.save_tensors


def save_and_copy(path, content):
    save(path, content)
    if len(content["history"]) == 1:  # what a kill in the second epoch leaves
        shutil.copytree("run", "interrupted")


crossval("list.json", "crossval", folds=2, **ids | {"epochs": 1, "image_size": [32, 32]})
checkpoints.save_tensors = save_and_copy
train("list.json", "run", **ids)
export("run", out="model.zip")
predict("run", "list.json", out="predictions", precision="fp32")
evaluate("run", out="evaluation", precision="fp32")
