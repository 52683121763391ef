"""What the MONAI Label and MONAI Deploy tests share."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from pydicom import dcmread, uid

from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.workflows import Settings, predict
from tests.support import read_rows

MVFUSION = [sys.executable, "-m", "monai_mvfusion"]

_WATCHER = """\
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        with open({log!r}, "a") as log:
            print(event, arguments, file=log)

open({log!r}, "a").close()
sys.addaudithook(watch)
"""


def watched_environment(folder):
    """An environment in which every Python process lists its connections and name look-ups, and the list's path."""
    folder.mkdir()
    log = folder / "connections.txt"
    (folder / "sitecustomize.py").write_text(_WATCHER.format(log=str(log)), encoding="utf-8")
    return os.environ | {"PYTHONPATH": str(folder)}, log


def predicted(model, studies, out):
    """What `mvfusion predict` gives, by patient and side."""
    rows = read_rows(predict(model, studies, out=out))
    return {(row["patient"], row["laterality"]): float(row["probability"]) for row in rows if row["probability"]}


def fingerprint(folder):
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*")}


def as_demonstration(run, copy):
    settings = Path(shutil.copytree(run, copy)) / "models" / "settings.json"
    settings.write_text(Settings.read(settings).changed(demo=True).model_dump_json(), encoding="utf-8")
    return copy


def with_edited_config(run, copy):
    config = Path(shutil.copytree(run, copy)) / "configs" / "inference.json"
    config.write_text(config.read_text().replace('"precision": "auto"', '"precision": "auto", "site": "ours"'))
    return copy


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20_000])


def untidy_study(folder):
    """Four views in one series, one breast suspicious, with a later raw series of the left CC and a text file."""
    write_phantoms(folder, patients=1, seed=5)
    (study,) = (folder / "images").iterdir()
    series = uid.generate_uid()
    for path in study.iterdir():
        image = dcmread(path)
        image.SeriesInstanceUID = series
        image.save_as(path)
    stray = dcmread(study / "L-CC.dcm")
    stray.SOPClassUID = uid.DigitalMammographyXRayImageStorageForProcessing
    stray.PresentationIntentType, stray.InstanceNumber = "FOR PROCESSING", 99
    stray.SeriesInstanceUID, stray.SOPInstanceUID = uid.generate_uid(), uid.generate_uid()
    stray.save_as(study / "A-raw.dcm", enforce_file_format=True)
    (study / "notes.txt").write_text("sent by the clinic")
    return study
