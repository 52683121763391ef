"""Source images for the DICOM results, as hospitals and anonymisers leave them."""

import numpy as np
from pydicom import config

from monai_mvfusion.cohort.phantoms import as_dicom, draw_view

SHAPE = (97, 65)
MODEL = {"name": "Modèle A", "version": "3", "threshold": 0.4, "class_names": ["benign", "suspicious"], "demo": False}
OVERLAYS = {view: np.full((*SHAPE, 3), (shade, 20, 30), np.uint8) for view, shade in (("CC", 100), ("MLO", 200))}
FINDINGS = [
    {"view": "CC", "rank": 1, "x": 20, "y": 70, "score": 0.75},
    {"view": "CC", "rank": 2, "x": 0, "y": 0, "score": 0.25},
    {"view": "MLO", "rank": 1, "x": 31, "y": 40, "score": 0.5},
]


def as_vindr(dataset):
    for keyword in (
        "SOPClassUID",
        "PatientID",
        "PatientName",
        "ImageType",
        "PatientOrientation",
        "StudyDate",
        "StudyTime",
    ):
        delattr(dataset, keyword)
    dataset.file_meta.MediaStorageSOPClassUID = "1.2.3.4"
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        setattr(dataset, keyword, f"ab{int(dataset.get(keyword)[-30:]):030x}")


def without_uids(dataset):
    as_vindr(dataset)
    del dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID


def latin_name(dataset):
    dataset.SpecificCharacterSet = "ISO_IR 100"
    dataset.PatientName, dataset.StudyDescription = "Müller^Zoë", "Dépistage"


def scored_breast(folder, *, edit=None, side="L", patient="MARKER-7"):
    row = {"patient": patient, "study": "S1", "laterality": side, "probability": 2 / 3, "prediction": 1, "status": "ok"}
    row["findings"] = FINDINGS
    for view in ("CC", "MLO"):
        pixels, _ = draw_view(np.random.default_rng(0), SHAPE, side=side, view=view, depth=0.5)
        row[view] = str(folder / f"{patient}-{side}-{view}.dcm")
        with config.disable_value_validation():
            dataset = as_dicom(pixels, patient=patient, side=side, view=view)
            dataset.preamble = bytes(128)
            if edit:
                edit(dataset)
            dataset.save_as(row[view], implicit_vr=False, little_endian=True)
    return row
