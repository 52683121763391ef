"""What a DICOM result takes from the images that it describes, however much an anonymiser has removed."""

from collections.abc import Mapping
from typing import Any

from pydicom import DataElement, Dataset, dcmread, uid
from pydicom.valuerep import VALIDATORS

from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import read_header

_REQUIRED_IDENTITY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_OPTIONAL_IDENTITY = ("IssuerOfPatientID", "StudyDescription")
_LOSSY_HISTORY = ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod")


def read_source(row: Mapping[str, Any], view: str) -> Dataset:
    """The header of one of the breast's views, with every UID that a reference needs."""
    header = read_header(row[view])
    if header.format != "DICOM":
        raise ImageError(row[view], f"a DICOM result needs a DICOM source, and this image is {header.format}")
    source = dcmread(row[view], stop_before_pixels=True, force=True)
    # Missing UIDs are derived, not drawn at random, so that both breasts of a study still land in one study.
    study = [row["patient"], row["study"]]
    image = [*study, row["laterality"], view]
    source.StudyInstanceUID = source.get("StudyInstanceUID") or derived_uid("study", *study)
    source.SeriesInstanceUID = source.get("SeriesInstanceUID") or derived_uid("series", *image)
    source.SOPInstanceUID = header.instance or derived_uid("instance", *image)
    classes = (source.get("SOPClassUID"), source.file_meta.get("MediaStorageSOPClassUID"))
    source.SOPClassUID = next(
        (found for found in classes if found and not found.is_private),
        uid.DigitalMammographyXRayImageStorageForPresentation,
    )
    return source


def derived_uid(*parts: object) -> uid.UID:
    return uid.generate_uid(entropy_srcs=[repr(parts)])


def as_evidence(source: Dataset) -> Dataset:
    """The source's UIDs with a blank identity, which highdicom accepts whatever the real one holds."""
    evidence = Dataset()
    for keyword in _REQUIRED_IDENTITY:
        setattr(evidence, keyword, None)
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID"):
        evidence.add(source[keyword])
    return evidence


def inherit(result: Dataset, source: Dataset) -> None:
    """Give a result the patient and study of its source, and give a picture its compression history too."""
    for keyword in (*_REQUIRED_IDENTITY, *_OPTIONAL_IDENTITY, *(_LOSSY_HISTORY if "PixelData" in result else ())):
        if keyword in source and not _is_placeholder(source[keyword]):
            result.add(source[keyword])
    result.SpecificCharacterSet = "ISO_IR 192"


def _is_placeholder(element: DataElement) -> bool:
    """Anonymisers leave values such as a birth date of 00000000. IDs are never dropped: archives file by them."""
    if element.keyword == "PatientSex":
        return element.value not in ("M", "F", "O")
    return element.VR in ("DA", "TM") and not VALIDATORS[element.VR](element.VR, element.value)[0]
