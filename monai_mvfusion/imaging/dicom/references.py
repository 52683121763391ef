"""What one DICOM file says of others: the images that it was made from, or that it withdraws."""

from pydicom import uid

from monai_mvfusion.imaging.dicom.tags import Tags
from monai_mvfusion.imaging.header import Rejection

RAW_CLASSES = {uid.DigitalMammographyXRayImageStorageForProcessing, uid.DigitalXRayImageStorageForProcessing}
# The titles that make a Key Object Selection a rejection note (IHE Imaging Object Change Management).
_REJECTION_TITLES = {
    "113001": "rejected for quality reasons",
    "113037": "rejected for patient safety reasons",
    "113038": "incorrect modality worklist entry",
    "113039": "data retention policy expired",
}


def read_sources(tags: Tags) -> tuple[str, ...]:
    """The processed images that this one was made from. Nearly every mammogram also names its raw twin."""
    items = tags.items("SourceImageSequence")
    return tuple(_instances([item for item in items if item.text("ReferencedSOPClassUID") not in RAW_CLASSES]))


def read_rejection(tags: Tags) -> Rejection | None:
    titles = [item.text("CodeValue") for item in tags.items("ConceptNameCodeSequence")]
    if not titles or titles[0] not in _REJECTION_TITLES:
        return None
    # A note lists its images twice, as content and as evidence. Anonymisers often remove the content.
    holders = tags.items("ContentSequence")
    for study in tags.items("CurrentRequestedProcedureEvidenceSequence"):
        holders += study.items("ReferencedSeriesSequence")
    images = [item for holder in holders for item in holder.items("ReferencedSOPSequence")]
    return Rejection(_REJECTION_TITLES[titles[0]], frozenset(_instances(images)))


def _instances(items: list[Tags]) -> list[str]:
    return [instance for item in items if (instance := item.text("ReferencedSOPInstanceUID"))]
