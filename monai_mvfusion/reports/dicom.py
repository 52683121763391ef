"""A breast's result as DICOM objects in its source study: a TID 1500 Structured Report and Secondary Captures."""

from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, config
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from monai_mvfusion import __version__
from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.errors import InputError
from monai_mvfusion.extras import install_command
from monai_mvfusion.files import StrPath, atomic_path
from monai_mvfusion.reports.dicom_sources import as_evidence, derived_uid, inherit, read_source
from monai_mvfusion.reports.overlays import with_note
from monai_mvfusion.task import grade

try:
    import highdicom as hd
except ModuleNotFoundError as error:
    raise InputError(f"Writing DICOM results needs highdicom. Install it with: {install_command('dicom')}") from error

_PRODUCT = "monai-mvfusion"
# A private scheme, because the standard's "Probability of cancer" would overstate a label such as BI-RADS 4.
_SCHEME = "99MVFUSION"
_THRESHOLD = Code("THRESHOLD", _SCHEME, "Decision threshold")
_GRADE = Code("GRADE", _SCHEME, "Expected class, counted from 0")
_DECISION = Code("DECISION", _SCHEME, "Decision of the model")
_CANDIDATE = Code("CANDIDATE", _SCHEME, "Lesion candidate")
_RANK = Code("RANK", _SCHEME, "Rank of the finding in its view")
_SCORE = Code("SCORE", _SCHEME, "Score of the finding")
_SIDES = {"L": codes.SCT.Left, "R": codes.SCT.Right}
_REPORT_SERIES, _HEATMAP_SERIES = 9000, 9001


def write_dicom_results(
    folder: StrPath, row: Mapping[str, Any], *, overlays: Mapping[str, np.ndarray], model: Mapping[str, Any]
) -> list[Path]:
    """Write the report of one scored breast, then a capture of each overlay. A breast with no score gets no file.

    Args:
        row: its `findings`, if it has any, become points in the report.
        overlays: uint8 RGB pictures by view, each the size of its source image.
        model: `name`, `version`, `threshold`, `class_names`, `demo`, and perhaps a `caution` for every result.
    """
    if row["probability"] is None:
        return []
    # De-identified sources have UIDs that are not valid, and a reference has to repeat them.
    with config.disable_value_validation():
        sources = {view: read_source(row, view) for view in VIEWS if row.get(view)}
        results = {"report": _structured_report(row, sources, model)}
        for view, rgb in overlays.items():
            results[f"{view}-heatmap"] = _secondary_capture(row, view, rgb, sources[view], model)

        breast = [row["patient"], row["study"], *(source.SOPInstanceUID for source in sources.values())]
        stem = f"{sha256(repr(breast).encode()).hexdigest()[:16]}-{row['laterality']}"
        paths = [Path(folder) / f"{stem}-{kind}.dcm" for kind in results]
        for path, result in zip(paths, results.values(), strict=True):
            with atomic_path(path) as scratch:
                result.save_as(scratch, enforce_file_format=True)
    return paths


def _structured_report(row: Mapping[str, Any], views: Mapping[str, Dataset], model: Mapping[str, Any]) -> Dataset:
    sources = list(views.values())
    class_name = _long_string(model["class_names"][row["prediction"]])
    breast = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(generate_uid(), f"{row['laterality']} breast"),
        algorithm_id=hd.sr.AlgorithmIdentification(str(model["name"]), str(model["version"])),
        finding_sites=[hd.sr.FindingSite(codes.SCT.Breast, laterality=_SIDES[row["laterality"]])],
        measurements=[
            hd.sr.Measurement(name, float(value), codes.UCUM.NoUnits) for name, value in _numbers(row, model)
        ],
        qualitative_evaluations=[
            hd.sr.QualitativeEvaluation(_DECISION, Code(f"CLASS{row['prediction']}", _SCHEME, class_name))
        ],
        source_images=[hd.sr.SourceImageForMeasurementGroup(s.SOPClassUID, s.SOPInstanceUID) for s in sources],
    )
    comment = f"{_warning(model)}. Status: {row['status']}"
    breast[0].ContentSequence.append(hd.sr.TextContentItem(codes.DCM.Comment, comment, "CONTAINS"))
    points = [_point(finding, views[finding["view"]], row["laterality"]) for finding in row.get("findings", ())]
    device = hd.sr.DeviceObserverIdentifyingAttributes(uid=derived_uid(_PRODUCT), name=_PRODUCT)
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=codes.SCT.Mammography,
        imaging_measurements=[breast, *points],
    )
    report = hd.sr.ComprehensiveSR(
        evidence=[as_evidence(source) for source in sources],
        content=content[0],
        is_complete=True,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(_SCHEME, name=f"{_PRODUCT} results")],
        **_new_series(_REPORT_SERIES, f"{row['laterality']} score", model),
    )
    inherit(report, sources[0])
    return report


def _point(
    finding: Mapping[str, Any], source: Dataset, side: str
) -> hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    centre = np.array([[finding["x"], finding["y"]]]) + 0.5  # DICOM counts from the corner of the first pixel
    image = hd.sr.SourceImageForRegion(source.SOPClassUID, source.SOPInstanceUID)
    name = f"{side} {finding['view']} finding {finding['rank']}"
    return hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(generate_uid(), name),
        referenced_region=hd.sr.ImageRegion("POINT", centre, image),
        finding_type=_CANDIDATE,
        measurements=[
            hd.sr.Measurement(code, float(finding[key]), codes.UCUM.NoUnits)
            for code, key in ((_RANK, "rank"), (_SCORE, "score"))
        ],
    )


def _numbers(row: Mapping[str, Any], model: Mapping[str, Any]) -> list[tuple[Code, float]]:
    def probability(code: str, name: str) -> Code:
        return Code(code, _SCHEME, _long_string(f"Probability that the breast is {name}"))

    if "probabilities" not in row:
        return [
            (probability("PROBABILITY", model["class_names"][1]), row["probability"]),
            (_THRESHOLD, model["threshold"]),
        ]
    each = enumerate(row["probabilities"].items())
    return [
        *((probability(f"PROBABILITY{label}", name), value) for label, (name, value) in each),
        (_GRADE, grade(row)),
        *((_THRESHOLD, threshold) for threshold in model["threshold"]),
    ]


def _secondary_capture(
    row: Mapping[str, Any], view: str, rgb: np.ndarray, source: Dataset, model: Mapping[str, Any]
) -> Dataset:
    note = _warning(model) if row["status"] == "ok" else f"{_warning(model)}. See the status in the report"
    capture = hd.sc.SCImage(
        with_note(rgb, note),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        study_instance_uid=source.StudyInstanceUID,
        laterality=row["laterality"],
        patient_orientation=("A", "F"),
        **_new_series(_HEATMAP_SERIES, f"{row['laterality']} {view} heatmap", model),
    )
    # highdicom takes only single letters above. The source's may be oblique, absent, or on film the name of the view.
    orientation = source.get("PatientOrientation")
    capture.add_new("PatientOrientation", "CS", None if isinstance(orientation, str) else orientation)
    capture.ConversionType = "WSD"
    capture.BodyPartExamined = "BREAST"
    score = f"{'Grade' if 'probabilities' in row else 'Probability'} {grade(row):.3f}"
    capture.ImageComments = f"{_warning(model)}. {score}. Status: {row['status']}"
    capture.DerivationDescription = "The model's heat and findings over the source image"
    reference = Dataset()
    reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = source.SOPClassUID, source.SOPInstanceUID
    reference.SpatialLocationsPreserved = "YES"
    capture.SourceImageSequence = [reference]
    inherit(capture, source)
    return capture


def _new_series(number: int, subject: str, model: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "series_instance_uid": generate_uid(),
        "series_number": number,
        "series_description": f"{_marking(model)}: {subject}",
        "sop_instance_uid": generate_uid(),
        "instance_number": 1,
        "manufacturer": _PRODUCT,
        "software_versions": __version__,
        "content_qualification": "RESEARCH",
    }


def _marking(model: Mapping[str, Any]) -> str:
    return f"{'DEMONSTRATION' if model['demo'] else 'RESEARCH'}, not for clinical use"


def _warning(model: Mapping[str, Any]) -> str:
    return f"{_marking(model)}. {model['caution']}" if model.get("caution") else _marking(model)


def _long_string(text: str) -> str:
    """Text that fits one LO value: 64 bytes, with no line break and no backslash, which would start a second value."""
    return " ".join(text.replace("\\", "/").split()).encode()[:64].decode(errors="ignore")
