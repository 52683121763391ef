"""Small made-up archives, and short ways to read a data list."""

import zlib
from pathlib import Path

import cv2
import numpy as np

from monai_mvfusion.cohort.phantoms import as_dicom, draw_view


def pixels(name, side, view):
    """A breast whose texture depends on `name` alone."""
    rng = np.random.default_rng(zlib.crc32(ascii(name).encode()))
    return draw_view(rng, (96, 80), side=side if side in "LR" else "L", view=view, depth=None)[0]


def uid(name):
    return f"1.2.3.{zlib.crc32(ascii(name).encode())}"


def dicom(path, patient="A", side="L", view="CC", *, study=None, image=None, **tags):
    """Write one view. A tag set to None is removed."""
    path = Path(path)
    image = pixels(path.parts[-4:], side, view) if image is None else image
    dataset = as_dicom(image, patient=patient, side=side, view=view if view == "MLO" else "CC")
    defaults = {"ViewPosition": view, "Manufacturer": "Acme", "SOPInstanceUID": uid(path.parts[-4:])}
    for keyword, value in (defaults | {"StudyInstanceUID": uid(study or patient)} | tags).items():
        if value is not None:
            setattr(dataset, keyword, value)
        elif keyword in dataset:
            delattr(dataset, keyword)
    dataset.file_meta.MediaStorageSOPClassUID = dataset.get("SOPClassUID", "1.2.3.4")
    dataset.file_meta.MediaStorageSOPInstanceUID = uid(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def study(folder, patient="A", sides="L", **options):
    """Write `folder`/LCC.dcm, LMLO.dcm and so on."""
    for side in sides:
        for view in ("CC", "MLO"):
            dicom(folder / f"{side}{view}.dcm", patient, side, view, **options)


def png(path, side="L", view="CC"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", pixels(path.parts[-3:], side, view))[1].tobytes())
    return path


def table(folder, *lines, name="labels.csv"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / name


def pairs(datalist):
    return {(item["CC"], item["MLO"]) for item in datalist.items()}


def labels(datalist):
    return {(item["patient"], item["laterality"]): item.get("label") for item in datalist.items()}


def labels_by_folder(datalist):
    return {item["CC"].partition("/")[0]: item.get("label") for item in datalist.items()}


def reasons(datalist):
    return {entry["path"]: entry["reason"] for entry in datalist.skipped}


def assert_every_file_is_listed_once(datalist):
    used = [path for pair in pairs(datalist) for path in pair if path]
    on_disk = [path.relative_to(datalist.root).as_posix() for path in datalist.root.rglob("*") if path.is_file()]
    assert sorted(used + list(reasons(datalist))) == sorted(on_disk)
