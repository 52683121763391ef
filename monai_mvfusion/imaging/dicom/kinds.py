"""What kind of image a DICOM file holds, by its SOP class, image type, derivation and description."""

import re

from pydicom import uid

from monai_mvfusion.imaging.dicom.references import RAW_CLASSES
from monai_mvfusion.imaging.dicom.tags import DicomFile
from monai_mvfusion.imaging.dicom.views import plain_words
from monai_mvfusion.imaging.header import Drawback

# Film and computed radiography plates arrive under general modalities.
_PLAIN_MODALITIES = {"", "RG", "CR", "DX", "OT", "SC"}
_REPORT_MODALITIES = {"SR", "DOC", "KO", "PR"}
_BREAST = re.compile(r"BREAST|MAMM")

_STANDARD_CLASS_PREFIX = "1.2.840.10008.5.1.4.1.1."
_CAPTURE_CLASSES = {
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
}
_RADIOGRAPH_CLASSES = {
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForPresentation,
    uid.ComputedRadiographyImageStorage,
    *RAW_CLASSES,
    *_CAPTURE_CLASSES,
}
_PROJECTION_CLASSES = {
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
}
_MAP_CLASSES = {uid.SegmentationStorage, uid.ParametricMapStorage}
_HOLOGIC_TOMOSYNTHESIS_BLOCK = 0x7E010010

# Terms of ImageType, from PS3.3 C.8.11.7.1.4 and C.8.21.6.1.1 and from scanners. TOMO_2D is a plain exposure.
_SYNTHETIC = re.compile(r"\b(?:(?:GENERATED|INSIGHT|INTELLIGENT) ?2D|[CS] ?VIEW|V ?PREVIEW|SYNTHE\w+)\b")
_USUAL_TERMS = {"", "NONE", "LEFT", "RIGHT", "TOMO 2D"}
_VOLUME_TERMS = {"TOMO", "VOLUME", "SLAB", "MIP", "MPR", "REFORMATTED", "INSIGHT 3D"}
_PROCEDURE = re.compile(r"\b(?:STEREO|PREFIRE|POSTFIRE|POSTBIOPSY|POSTMARKER|SCOUT|LOCALIZER)\b")
_CONTRAST = re.compile(r"\b(?:RECOMBINED|ADDITION|SUBTRACTION|HIGH ENERGY)\b")
_SWEEP, _PLAIN_EXPOSURE = re.compile(r"TOMO|\b(?:DBT|3D)\b"), re.compile(r"COMBO|\b2D\b")
_PART_OF_SWEEP = re.compile(r"\b(?:PROJ|RECON|SLICE|SLAB|PLANE)")

# Codes of CID 7203, Image Derivation.
_LOSSY_COMPRESSION = "113040"
_FULL_FIDELITY = "121327"  # Not in that list. DCMTK adds it when it compresses without loss.
_FROM_A_VOLUME = {"113072", "113073", "113074", "113075", "113078", "113079", "113091"}
_SEGMENTATION_OR_SUBTRACTION = {"113076", "113062"}

_LOSSY_SYNTAXES = {uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit}
_USUALLY_LOSSY_SYNTAXES = {uid.JPEGLSNearLossless, uid.JPEG2000, uid.JPEG2000MC, uid.HTJ2K}


class ImageKind:
    """The methods that return text give a reason to skip the file, or None. `drawbacks` only ranks it."""

    def __init__(self, file: DicomFile) -> None:
        self._tags = tags = file.tags
        self._syntax = file.syntax
        self._sop_class = tags.text("SOPClassUID") or file.meta.text("MediaStorageSOPClassUID")
        self._terms = [plain_words(term) for term in tags.text("ImageType").split("\\")]
        self._image_type = " / ".join(self._terms)
        self._description = plain_words(tags.text("SeriesDescription"))
        self._derivations = {item.text("CodeValue") for item in tags.items("DerivationCodeSequence")}
        self._intent = plain_words(tags.text("PresentationIntentType"))
        self._called_synthetic = bool(_SYNTHETIC.search(f"{self._image_type} / {self._description}"))
        self.frames = int(tags.number("NumberOfFrames") or 1)
        self.raw = self._intent == "FOR PROCESSING" or self._sop_class in RAW_CLASSES
        is_lone_frame = self._sop_class == uid.BreastTomosynthesisImageStorage and not tags.text("ConcatenationUID")
        self.synthetic = self.frames == 1 and (self._called_synthetic or is_lone_frame)

    def other_object(self) -> str | None:
        modality = self._tags.code("Modality")
        if self._sop_class == uid.MediaStorageDirectoryStorage:
            return "DICOMDIR index, not an image"
        if modality in _REPORT_MODALITIES:
            return f"report or annotation (modality {modality}), not an image"
        if modality == "MG":
            return None
        if modality not in _PLAIN_MODALITIES:
            return f"modality {modality}, not mammography"
        part = self._tags.code("BodyPartExamined")
        return f"body part {part}, not mammography" if part and not _BREAST.search(part) else None

    def tomosynthesis(self) -> str | None:
        if self.synthetic:
            return None
        if self._sop_class in _PROJECTION_CLASSES or "PROJ" in self._image_type:
            return "tomosynthesis projection"
        if self.frames > 1:
            return f"tomosynthesis volume or other stack of {self.frames} frames"
        # The 2D image of a combined exposure may be described as tomosynthesis too, so that takes a second sign.
        described = "TOMO" in self._description
        if self._sop_class in _CAPTURE_CLASSES and (
            described or "PROJECTION" in self._description or _HOLOGIC_TOMOSYNTHESIS_BLOCK in self._tags
        ):
            return "tomosynthesis projections or slices stored as Secondary Capture"
        if (
            "TOMOSYNTHESIS" in self._image_type
            or self._sop_class == uid.BreastTomosynthesisImageStorage
            or _VOLUME_TERMS.intersection(self._terms)
            or self._derivations & _FROM_A_VOLUME
            or sum([described, self._has_foreign_class(), self._has_slice_location()]) > 1
        ):
            return "tomosynthesis slice"
        return "tomosynthesis projection or slice" if described and _PART_OF_SWEEP.search(self._description) else None

    def special_purpose(self) -> str | None:
        if _PROCEDURE.search(self._image_type):
            return "stereotactic or biopsy image"
        if _CONTRAST.search(self._image_type):
            return "contrast-enhanced image"
        if self._sop_class in _MAP_CLASSES or self._derivations & _SEGMENTATION_OR_SUBTRACTION:
            return "mask, map or subtraction computed from other images"
        return None

    def drawbacks(self) -> list[Drawback]:
        is_marked = self._sop_class == uid.DigitalMammographyXRayImageStorageForPresentation
        is_marked |= self._intent == "FOR PRESENTATION"
        is_derived = self._terms[0] != "ORIGINAL" or bool(self._derivations - {_FULL_FIDELITY})
        signs = {
            Drawback.MAYBE_SLICE: self._may_be_slice(),
            Drawback.CAPTURE: self._sop_class in _CAPTURE_CLASSES,
            Drawback.UNMARKED: not is_marked,
            Drawback.UNUSUAL_TYPE: not self.synthetic and self._is_unusual(),
            Drawback.LOSSY: self._is_lossy(),
            Drawback.EIGHT_BITS: (self._tags.word("BitsStored") or 16) <= 8,
            Drawback.SECONDARY: "SECONDARY" in self._terms,
            # Where nothing says that an ORIGINAL image is processed, it may be the raw one.
            Drawback.DERIVED: is_marked and is_derived,
        }
        return [drawback for drawback, is_shown in signs.items() if is_shown]

    def _may_be_slice(self) -> bool:
        if self._called_synthetic:
            return False
        if self.synthetic:  # One frame of the tomosynthesis class, whose fourth term would be GENERATED_2D.
            return any(self._terms[3:4])
        return self._has_foreign_class() or self._has_slice_location()

    def _is_unusual(self) -> bool:
        """Signs that many sound images have too, so that they count only against an image that has a rival."""
        if not _USUAL_TERMS.issuperset(self._terms[2:]):
            return True
        if self._tags.raw("SliceThickness") or self._tags.raw("ImagePositionPatient"):
            return True
        return bool(_SWEEP.search(self._description)) and not _PLAIN_EXPOSURE.search(self._description)

    def _has_foreign_class(self) -> bool:
        """A standard class for another kind of image, such as CT. Anonymisers leave private ones, or none."""
        return self._sop_class.startswith(_STANDARD_CLASS_PREFIX) and self._sop_class not in _RADIOGRAPH_CLASSES

    def _has_slice_location(self) -> bool:
        return self._tags.number("SliceLocation") is not None

    def _is_lossy(self) -> bool:
        stated = self._tags.number("LossyImageCompression")
        if stated == 1 or self._syntax in _LOSSY_SYNTAXES or _LOSSY_COMPRESSION in self._derivations:
            return True
        return stated is None and self._syntax in _USUALLY_LOSSY_SYNTAXES
