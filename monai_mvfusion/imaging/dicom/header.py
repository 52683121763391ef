"""A DICOM file's header facts: who, which breast, when, and what kind of image."""

import re
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from monai_mvfusion.imaging.cbis import LESION_FILE, read_cbis_name
from monai_mvfusion.imaging.dicom.kinds import ImageKind
from monai_mvfusion.imaging.dicom.pixels import decode_dicom
from monai_mvfusion.imaging.dicom.references import read_rejection, read_sources
from monai_mvfusion.imaging.dicom.tags import DicomFile, Tags, parse_dicom
from monai_mvfusion.imaging.dicom.views import ADDITIONAL, IMPLANT_DISPLACED, PARTIAL, quarter_turns, read_view
from monai_mvfusion.imaging.header import Drawback, Header, Opened, Person, Side, size_refusal

_OLDEST = 105
_DRAWBACK_OF_MODIFIER = {PARTIAL: Drawback.PARTIAL, ADDITIONAL: Drawback.ADDITIONAL}


def open_dicom(path: Path, stream: BinaryIO, start: bytes, file_bytes: int) -> Opened:
    file = parse_dicom(stream, start, file_bytes)
    tags = file.tags
    patient, description = tags.text("PatientID"), tags.text("SeriesDescription")
    view, side, modifiers = read_view(tags)
    if cbis := read_cbis_name(patient):
        side, view = side or cbis.side, view or cbis.view
    if (cbis and cbis.is_lesion) or description.lower() in ("roi mask images", "cropped images"):
        modifiers.add(LESION_FILE)
    if "YES" in (tags.code("QualityControlImage"), tags.code("QualityControlSubject")):
        modifiers.add("quality control image, not a patient's")
    if side == "B":
        modifiers.add("image of both breasts")

    kind = ImageKind(file)
    drawbacks = kind.drawbacks() + [drawback for name, drawback in _DRAWBACK_OF_MODIFIER.items() if name in modifiers]
    rejection = read_rejection(tags)
    rows, columns, number = tags.word("Rows") or 0, tags.word("Columns") or 0, tags.number("InstanceNumber")
    no_gray_image = _no_gray_image(file, rows * columns)
    excluded = (
        (f"rejection note: {rejection.reason}" if rejection else None)
        or kind.other_object()
        or kind.tomosynthesis()
        or no_gray_image
        or kind.special_purpose()
        or min(modifiers - {IMPLANT_DISPLACED, *_DRAWBACK_OF_MODIFIER}, default=None)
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
        synthetic=kind.synthetic,
        acquired=_acquired(tags),
        study_date=tags.text("StudyDate"),
        instance_number=None if number is None else int(number),
        manufacturer=tags.text("Manufacturer") or None,
        scanner=tags.text("ManufacturerModelName"),
        station=tags.text("StationName"),
        age=_age(tags),
        series_description=description,
        rows=rows,
        columns=columns,
        excluded=excluded or ("FOR PROCESSING (raw) image, not meant for display" if kind.raw else None),
        raw=kind.raw,
        implant_displaced=IMPLANT_DISPLACED in modifiers,
        refused=size_refusal(rows, columns, file_bytes),
        quarter_turns=quarter_turns(tags.code("PatientOrientation"), view, side),
        person=Person(*map(tags.text, ("PatientName", "PatientBirthDate", "IssuerOfPatientID"))),
        drawbacks=tuple(drawbacks),
        sources=read_sources(tags),
        rejection=rejection,
    )
    return Opened(header, None if no_gray_image or kind.frames > 1 else partial(decode_dicom, file))


def _no_gray_image(file: DicomFile, pixels: int) -> str | None:
    if file.pixel_tag is None or not file.pixel_length or not pixels:
        return "no pixel data: a header-only or truncated file"
    if (file.tags.word("SamplesPerPixel") or 1) > 1 or "PALETTE" in file.tags.code("PhotometricInterpretation"):
        return "colour DICOM image, such as a screenshot or an overlay"
    return None


def _age(tags: Tags) -> int | None:
    if stated := re.fullmatch(r"(\d{1,3})Y?", tags.text("PatientAge")):
        years = int(stated[1])
    elif dates := re.fullmatch(r"(\d{8}) (\d{8})", f"{tags.text('PatientBirthDate')} {tags.text('StudyDate')}"):
        years = (int(dates[2]) - int(dates[1])) // 10_000
    else:
        return None
    return years if 0 < years <= _OLDEST else None  # anonymisers leave zeros, or the year 1900


def _acquired(tags: Tags) -> str:
    stamp = re.split(r"[+-]", tags.text("AcquisitionDateTime"))[0]
    sources = ("Acquisition", "Content", "Series", "Study")
    date = stamp[:8] or next(filter(None, (tags.text(f"{source}Date") for source in sources)), "")
    time = stamp[8:] or next(filter(None, (tags.text(f"{source}Time") for source in sources)), "")
    if not date and not time:
        return ""
    seconds, _, fraction = time.replace(":", "").partition(".")
    return f"{date.replace('.', ''):0<8}{seconds:0<6}.{fraction:0<6}"
