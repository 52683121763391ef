"""Every command and option, as data."""

from dataclasses import dataclass
from typing import Any

FLAG: dict[str, Any] = {"action": "store_true"}
ARCHIVE_OPTIONS: dict[str, dict[str, Any]] = {
    "--labels": {"metavar": "TABLE", "help": "a CSV or xlsx table"},
    "--dataset": {"help": "the name of a public data set, such as vindr, cmmd, cbis-ddsm or rsna"},
    "--columns": {"metavar": "ROLE=NAME", "help": "as in patient=MRN,label=Pathology"},
    "--classes": {"metavar": "A,B,C,D", "help": "the classes, lowest first, if not benign and suspicious"},
    "--label-map": {"metavar": "VALUE=LABEL", "help": "as in 1=skip,2=0,3=skip,4=1,5=1"},
    "--sheet": {"help": "the workbook's sheet"},
    "--encoding": {"help": "the CSV file's encoding, if not UTF-8"},
    "--patient-key": {"metavar": "KEY", "help": "what names a patient: header, study, folder:N or column:NAME"},
    "--study-key": {"metavar": "KEY", "help": "what names a visit: header, accession, date, patient or folder:N"},
    "--side-rule": {"metavar": "RULE", "help": "for a label with no side: both, benign or skip"},
    "--visit-rule": {"metavar": "RULE", "help": "for a label with no study: all, latest, earliest or skip"},
    "--any-lesion": FLAG | {"help": "rows are lesions, and a breast has the highest class among them"},
    "--prefer-table": FLAG | {"help": "where a row and a header disagree, the row is right"},
    "--ignore-leading-zeros": FLAG | {"help": "match 123 in the table to 00123 in a header"},
}
# A mark after a name tells two forms of one argument apart.
ARGUMENTS: dict[str, dict[str, Any]] = ARCHIVE_OPTIONS | {
    "folder": {"metavar": "DIR", "help": "the images, at any depth"},
    "folder!": {"metavar": "DIR", "help": "a new or empty folder"},
    "datalist": {"metavar": "LIST.json", "help": "a data list from `mvfusion index`"},
    "datalist?": {"metavar": "LIST.json", "nargs": "?", "help": "the run's own list by default"},
    "datalists": {"metavar": "LIST.json", "nargs": "+", "help": "one for each site"},
    "sites": {"metavar": "SITE", "nargs": "+", "help": "the names of the NVFlare clients"},
    "model": {"metavar": "MODEL", "help": "a run, a crossval folder, an exported zip, or the word starter"},
    "source": {"metavar": "DIR|LIST.json", "help": "a folder of images, or a data list"},
    "a": {"metavar": "A", "help": "an evaluation, a table of scores or calls, or LIST.json:COLUMN"},
    "b": {"metavar": "B", "help": "the same for the other side"},
    "--out": {"required": True, "help": "where to write"},
    "--out?": {"default": "mvfusion-demo", "help": "where to write: mvfusion-demo by default"},
    "--preset": {"help": "default; finetune, which goes on to train the backbone; or paper, the paper's recipe"},
    "--overwrite": FLAG | {"help": "replace the trained model that is there"},
    "--start-from": {"metavar": "MODEL", "help": "fine-tune from a run, an exported zip, or the word starter"},
    "--trust": FLAG | {"help": "run the bundle's edited configs, which can run any code"},
    "--dataset-dir": {"metavar": "DIR", "help": "where the list's images are now, if they have moved"},
    "--section": {"help": "the part of the list to use; all for data from elsewhere"},
    "--sensitivity": {"type": float, "help": "put the threshold at this sensitivity, such as 0.9"},
    "--specificity": {"type": float, "help": "put the threshold at this specificity, such as 0.9"},
    "--prevalence": {"type": float, "help": "restate for a population with this positive share, such as 0.005"},
    "--heatmaps": FLAG | {"help": "write findings.csv, and draw the findings and heat on each view"},
    "--heatmaps!": FLAG | {"help": "draw the heatmaps of every error, and a page to review them"},
    "--embeddings": FLAG | {"help": "write embeddings.npy: a vector for each row of predictions.csv"},
    "--dicom": FLAG | {"help": "write a Structured Report and heatmap Secondary Captures"},
    "--int8": FLAG | {"help": "use the model that `mvfusion quantize` made"},
    "--rounds": {"type": int, "help": "how often the sites' weights are averaged: after every epoch by default"},
    "--folds": {"type": int, "help": "5 by default"},
    "--table": {"help": "fusion (the paper's Table 1, the default) or skip (its Table 2)"},
    "--seeds": {"type": int, "help": "models a row: 3 by default"},
    "--subgroups": {"metavar": "A,B", "help": "extra columns whose values and metrics the model card may show"},
    "--match-ids": {"metavar": "False", "help": "keep patients who share only an ID with one that a model has seen"},
    "--lesions": {"metavar": "TABLE", "help": "boxes (path, xmin, ymin, xmax, ymax) or masks (path, mask)"},
    "--extend": {"metavar": "OLD.json", "help": "an earlier list, whose patients keep their sections"},
    "--overwrite!": FLAG | {"help": "disregard the list at --out, and split its patients afresh"},
    "--seed": {"type": int, "help": "decides who goes to which section"},
    "--split": {"metavar": "70:15:15", "help": "the shares of training, validation and test"},
    "--port": {"type": int, "help": "8000 by default; 0 takes a free one"},
    "--no-audit": {"action": "store_false", "dest": "audit", "help": "decode no image, and find no blank ones"},
}


@dataclass(frozen=True)
class Command:
    function: str  # imported only when it runs, since MONAI takes seconds
    arguments: str  # keys of ARGUMENTS
    summary: str
    example: str
    next_step: str = ""
    config: str = ""  # the config whose IDs are further options
    help_omits: str = ""  # those of its IDs that make no sense here
    help_lists: str = ""  # or else the only ones that do

    @property
    def names(self) -> dict[str, dict[str, Any]]:
        return {word.rstrip("?!"): ARGUMENTS[word] for word in self.arguments.split()}


COMMANDS = {
    "demo": Command(
        "workflows.commands.demo:demo",
        "--out?",
        "Index, train, predict and evaluate on made-up studies.",
        "--out demo",
        "open {result}",
        "train.json",
    ),
    "init": Command(
        "configs:init",
        "folder!",
        "Make a fresh copy of the bundle.",
        "my-bundle",
        "cd {folder}/configs && python -m monai.bundle run training --config_file train.json",
    ),
    "index": Command(
        "cli.index:index",
        f"folder --out --lesions --extend --seed --split --overwrite! --no-audit {' '.join(ARCHIVE_OPTIONS)}",
        "Pair, label, audit and split an archive into a data list.",
        "export --labels biopsies.xlsx --out list.json",
    ),
    "preview": Command(
        "workflows:preview",
        "datalist --out --preset --dataset-dir",
        "Draw what the network will see, with doubtful breasts first.",
        "list.json --out preview",
        "look at the sheets, then train or predict with {datalist}",
        "train.json",
        help_lists="image_size crop",
    ),
    "train": Command(
        "workflows:train",
        "datalist --out --preset --overwrite --start-from --sensitivity --specificity --dataset-dir --trust",
        "Train a model, or carry on with an interrupted one.",
        "list.json --out run",
        "mvfusion evaluate {out} --out evaluation",
        "train.json",
    ),
    "evaluate": Command(
        "workflows:evaluate",
        "model datalist? --out --section --prevalence --heatmaps! --dataset-dir --int8 --trust",
        "Score unseen, labelled breasts, and write metrics and a report.",
        "run --out evaluation",
        "open {out}/report.html, then mvfusion predict {model} DIR --out predictions",
        "evaluate.json",
    ),
    "predict": Command(
        "workflows:predict",
        "model source --out --heatmaps --dicom --embeddings --prevalence --int8 --dataset-dir --trust "
        + " ".join(ARCHIVE_OPTIONS),
        "Score each breast of a folder or a data list.",
        "run new-studies --out predictions --heatmaps",
        "read the status column of {result} for breasts with one view or no score",
        "inference.json",
    ),
    "crossval": Command(
        "workflows:crossval",
        "datalist --out --folds --prevalence --heatmaps! --preset --overwrite --dataset-dir",
        "Cross-validate over all labelled breasts, and join the folds into one model.",
        "list.json --out crossval --folds 5",
        "open {out}/report.html, then mvfusion export {out} --out model.zip",
        "train.json",
        help_omits="start_from trust",
    ),
    "compare": Command(
        "workflows:compare",
        "a b --out --classes --encoding --match-ids",
        "Test the difference between two models, or a model and a reader.",
        "evaluation-old evaluation-new --out comparison",
        "open {out}/comparison.html",
    ),
    "ablate": Command(
        "workflows:ablate",
        "datalist --out --table --seeds --preset --overwrite --dataset-dir",
        "Repeat one of the paper's two ablation tables.",
        "list.json --out table1 --table fusion --seeds 3 --preset paper",
        "read {out}/ablation.md",
        "train.json",
        help_omits="start_from trust match_ids fusion_point aggregation skip",
    ),
    "federate": Command(
        "integrations.flare:federate",
        "datalists --out --rounds --preset --overwrite --sensitivity --specificity",
        "Train one model over several sites' lists, in NVFlare's simulator.",
        "north.json south.json --out run --rounds 20",
        "mvfusion evaluate {out} LIST.json --out evaluation",
        "train.json",
        help_omits="start_from trust dataset_dir",
    ),
    "federate-job": Command(
        "integrations.flare:write_job",
        "sites --out --classes --rounds --preset --sensitivity --specificity",
        "Write the job for an NVFlare deployment, in which each site names its own list.",
        "north south --out job --rounds 20",
        "have each site write its local/mvfusion.json, then nvflare job submit -j {out}",
        "train.json",
        help_omits="start_from trust match_ids dataset_dir overwrite device precision",
    ),
    "calibrate": Command(
        "workflows:calibrate",
        "model datalist? --out --section --sensitivity --specificity --prevalence --dataset-dir --trust",
        "Fit a model's probabilities and threshold to your own data.",
        "received.zip list.json --out local-run --sensitivity 0.9",
        "mvfusion evaluate {out} LIST.json --out evaluation",
        "evaluate.json",
    ),
    "quantize": Command(
        "workflows:quantize",
        "model datalist? --dataset-dir --trust",
        "Add a faster int8 model to a run, if it is as accurate.",
        "run",
        "mvfusion predict {model} DIR --out predictions --int8",
    ),
    "export": Command(
        "workflows:export",
        "model datalist? --out --subgroups --overwrite --dataset-dir --trust",
        "Write a bundle zip that holds no patient data.",
        "run --out model.zip",
        "send it; the receiver runs mvfusion verify {out}",
    ),
    "verify": Command(
        "workflows:verify",
        "model --trust",
        "Check a received zip, and that this machine gives its expected scores.",
        "model.zip",
        "mvfusion evaluate {model} LIST.json --section all --out evaluation",
    ),
    "label": Command(
        "integrations.label:serve",
        "model folder --out --port --patient-key --study-key --trust",
        "Serve a folder of studies through MONAI Label, to this machine only.",
        "model.zip studies --out labelling",
        "mvfusion index {folder} --labels {out}/labels.csv --out list.json",
    ),
    "deploy": Command(
        "integrations.deploy:deploy",
        "model folder --out --patient-key --study-key --trust",
        "Score a study with the MONAI Deploy application, into JSON and DICOM.",
        "model.zip study --out results",
        "read the status of each breast in {result}",
    ),
    "clear-cache": Command("cli.clear_cache:clear_cache", "", "Delete the cached images and features.", ""),
}
