"""A DICOM file's header facts: who, which breast, when, and what kind of image."""

import re
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from pydicom import uid

from monai_mvfusion.imaging.cbis import LESION_FILE, read_cbis_name
from monai_mvfusion.imaging.dicom.pixels import decode_dicom
from monai_mvfusion.imaging.dicom.tags import DicomFile, Tags, parse_dicom
from monai_mvfusion.imaging.dicom.views import IMPLANT_DISPLACED, plain_words, quarter_turns, read_view
from monai_mvfusion.imaging.header import Header, Opened, Person, Side, size_refusal

# Film and computed radiography plates arrive under general modalities.
_PLAIN_MODALITIES = {"", "RG", "CR", "DX", "OT", "SC"}
_REPORT_MODALITIES = {"SR", "DOC", "KO", "PR"}
_PROJECTION_CLASSES = {
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
}
_HOLOGIC_TOMOSYNTHESIS_BLOCK = 0x7E010010
_SYNTHETIC = re.compile(r"\b(?:(?:GENERATED|INSIGHT|INTELLIGENT) ?2D|[CS] ?VIEW|V ?PREVIEW|SYNTHE\w+)\b")
_PROCEDURE = re.compile(r"\b(?:STEREO|PREFIRE|POSTFIRE|POSTBIOPSY|POSTMARKER|TOMO SCOUT)\b")
_CONTRAST = re.compile(r"\b(?:RECOMBINED|SUBTRACTION|HIGH ENERGY)\b")
_BREAST = re.compile(r"BREAST|MAMM")


def open_dicom(path: Path, stream: BinaryIO, start: bytes, file_bytes: int) -> Opened:
    file = parse_dicom(stream, start, file_bytes)
    tags = file.tags
    patient, description = tags.text("PatientID"), tags.text("SeriesDescription")
    view, side, modifiers = read_view(tags)
    if cbis := read_cbis_name(patient):
        side, view = side or cbis.side, view or cbis.view
    if (cbis and cbis.is_lesion) or description.lower() in ("roi mask images", "cropped images"):
        modifiers.add(LESION_FILE)
    if tags.code("QualityControlImage") == "YES":
        modifiers.add("quality control image, not a patient's")
    if side == "B":
        modifiers.add("image of both breasts")

    sop_class = tags.text("SOPClassUID") or file.meta.text("MediaStorageSOPClassUID")
    image_type, words = plain_words(tags.text("ImageType")), plain_words(description)
    raw = (
        plain_words(tags.text("PresentationIntentType")) == "FOR PROCESSING"
        or sop_class == uid.DigitalMammographyXRayImageStorageForProcessing
    )
    frames = int(tags.number("NumberOfFrames") or 1)
    synthetic = frames == 1 and (
        sop_class == uid.BreastTomosynthesisImageStorage or bool(_SYNTHETIC.search(f"{image_type} / {words}"))
    )
    rows, columns, number = tags.word("Rows") or 0, tags.word("Columns") or 0, tags.number("InstanceNumber")
    no_gray_image = _no_gray_image(file, rows * columns)
    excluded = (
        _other_object(tags, sop_class)
        or (None if synthetic else _tomosynthesis(tags, sop_class, image_type, words, frames))
        or no_gray_image
        or _procedure(image_type)
        or min(modifiers - {IMPLANT_DISPLACED}, default=None)
    )
    header = Header(
        path=path,
        format="DICOM",
        patient=patient or None,
        study=tags.text("StudyInstanceUID") or None,
        accession=tags.text("AccessionNumber") or None,
        series=tags.text("SeriesInstanceUID") or None,
        instance=tags.text("SOPInstanceUID") or None,
        laterality=cast(Side, side) if side in ("L", "R") else None,
        view=view,
        synthetic=synthetic,
        acquired=_acquired(tags),
        study_date=tags.text("StudyDate"),
        instance_number=None if number is None else int(number),
        manufacturer=tags.text("Manufacturer") or None,
        series_description=description,
        rows=rows,
        columns=columns,
        excluded=excluded or ("FOR PROCESSING (raw) image, not meant for display" if raw else None),
        raw=raw,
        implant_displaced=IMPLANT_DISPLACED in modifiers,
        refused=size_refusal(rows, columns, file_bytes),
        quarter_turns=quarter_turns(tags.code("PatientOrientation"), view, side),
        person=Person(*map(tags.text, ("PatientName", "PatientBirthDate", "IssuerOfPatientID"))),
    )
    return Opened(header, None if no_gray_image or frames > 1 else partial(decode_dicom, file))


def _other_object(tags: Tags, sop_class: str) -> str | None:
    modality = tags.code("Modality")
    if sop_class == uid.MediaStorageDirectoryStorage:
        return "DICOMDIR index, not an image"
    if modality in _REPORT_MODALITIES:
        return f"report or annotation (modality {modality}), not an image"
    if modality == "MG":
        return None
    if modality not in _PLAIN_MODALITIES:
        return f"modality {modality}, not mammography"
    part = tags.code("BodyPartExamined")
    return f"body part {part}, not mammography" if part and not _BREAST.search(part) else None


def _tomosynthesis(tags: Tags, sop_class: str, image_type: str, description: str, frames: int) -> str | None:
    if sop_class in _PROJECTION_CLASSES or "PROJ" in image_type:
        return "tomosynthesis projection"
    if frames > 1:
        return f"tomosynthesis volume or other stack of {frames} frames"
    if "TOMOSYNTHESIS" in image_type:
        return "tomosynthesis slice"
    # A 2D image from a combined exposure may mention tomosynthesis too, but it has the mammography class.
    if sop_class == uid.SecondaryCaptureImageStorage and (
        _HOLOGIC_TOMOSYNTHESIS_BLOCK in tags or "TOMO" in description or "PROJECTION" in description
    ):
        return "tomosynthesis projections or slices stored as Secondary Capture"
    return None


def _no_gray_image(file: DicomFile, pixels: int) -> str | None:
    if file.pixel_tag is None or not file.pixel_length or not pixels:
        return "no pixel data: a header-only or truncated file"
    if (file.tags.word("SamplesPerPixel") or 1) > 1 or "PALETTE" in file.tags.code("PhotometricInterpretation"):
        return "colour DICOM image, such as a screenshot or an overlay"
    return None


def _procedure(image_type: str) -> str | None:
    if _PROCEDURE.search(image_type):
        return "stereotactic or biopsy image"
    return "contrast-enhanced image" if _CONTRAST.search(image_type) else None


def _acquired(tags: Tags) -> str:
    stamp = re.split(r"[+-]", tags.text("AcquisitionDateTime"))[0]
    sources = ("Acquisition", "Content", "Series", "Study")
    date = stamp[:8] or next(filter(None, (tags.text(f"{source}Date") for source in sources)), "")
    time = stamp[8:] or next(filter(None, (tags.text(f"{source}Time") for source in sources)), "")
    if not date and not time:
        return ""
    seconds, _, fraction = time.replace(":", "").partition(".")
    return f"{date.replace('.', ''):0<8}{seconds:0<6}.{fraction:0<6}"
