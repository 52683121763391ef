"""Settle whose each image is and which visit it belongs to. Anonymisers often spoil both."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from monai_mvfusion.cohort.pairing import breast_key, content, kind, visit
from monai_mvfusion.cohort.patients.people import PLACEHOLDER, mixed_groups
from monai_mvfusion.cohort.rules import Rules
from monai_mvfusion.cohort.scan import Skipped, under
from monai_mvfusion.cohort.tables.matching import IdMatcher, NamedFile
from monai_mvfusion.cohort.tables.rows import Row
from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging import Header

logger = logging.getLogger(__name__)

_MOST_VISITS = 60  # More than a lifetime of screening.
_MOST_VISITS_A_DAY = 2  # A screening and its work-up.
_STRAY_SHARE = 0.05  # Up to this share of images with no ID are strays, not an anonymiser's work.
_NAME_THE_KEY = (
    "Say what identifies a patient: --patient-key folder:1 (a folder level), --patient-key column:NAME (a column of "
    "the table) or --patient-key study (each study is another patient). --patient-key header takes the IDs as they are."
)


def identify(
    headers: Sequence[Header],
    rows: Sequence[Row],
    named: Sequence[NamedFile],
    root: Path,
    rules: Rules,
    *,
    for_split: bool,
) -> tuple[list[Header], Skipped]:
    """Give each view its patient and study by the user's keys.

    With no key, IDs that cannot be trusted are an error `for_split`. Otherwise the study stands in for the patient.
    """
    skipped: Skipped = {}
    if rules.patient_key not in (None, "header"):
        patient_of = (
            _from_table(headers, rows, named, rules) if rules.patients_from_table else _key(rules.patient_key, root)
        )
        headers = _rekey(headers, "patient", patient_of, f"--patient-key {rules.patient_key}", skipped)
    if rules.study_key == "patient":
        headers = [replace(header, study=None, accession=None, study_date="") for header in headers]
    elif rules.study_key not in (None, "header"):
        headers = _rekey(headers, "study", _key(rules.study_key, root), f"--study-key {rules.study_key}", skipped)

    if rules.patient_key is None:
        headers = _check_ids(headers, root, for_split=for_split)
    elif rules.patient_key != "header" and (mixed := mixed_groups(headers, lambda header: header.patient)):
        evidence = min(mixed.values())
        logger.warning("--patient-key %s seems to join two people: %s.", rules.patient_key, evidence)
    if any(not header.patient for header in headers):
        headers = _rekey(headers, "patient", lambda header: header.patient, "the PatientID", skipped)
    if rules.study_key is None:
        _check_visits(headers)
    return list(headers), skipped


def key_folders(header: Header, root: Path, rules: Rules) -> tuple[str | None, ...]:
    """The folders that the user's keys take for this image's patient and study."""
    keys = (key for key in (rules.patient_key, rules.study_key) if key and key.startswith("folder:"))
    return tuple(_key(key, root)(header) for key in keys)


def _key(key: str | None, root: Path) -> Callable[[Header], str | None]:
    if key and key.startswith("folder:"):
        level = len(root.parts) + int(key.removeprefix("folder:"))
        return lambda header: header.path.parts[level - 1] if level < len(header.path.parts) else None
    return lambda header: getattr(header, "study_date" if key == "date" else str(key))


def _from_table(
    headers: Sequence[Header], rows: Sequence[Row], named: Sequence[NamedFile], rules: Rules
) -> Callable[[Header], str | None]:
    visits = IdMatcher(
        (name for header in headers for name in (header.study, header.accession)),
        (row.study or row.accession for row in rows),
        rules,
    )
    owners: dict[str | None, Row] = {}
    for row in rows:
        name = None if row.path or not row.patient else visits.find(row.study or row.accession, row)
        if name and (first := owners.setdefault(name, row)).patient != row.patient:
            raise InputError(f"{first} and {row} give one study two patients.")
    row_of = {path: row for row, path in named}

    def patient_of(header: Header) -> str | None:
        row = row_of.get(header.path) or owners.get(header.study) or owners.get(header.accession)
        return row.patient if row else None

    if not any(row.path or row.study or row.accession for row in rows):
        raise InputError(f"--patient-key {rules.patient_key} needs a table with a path, study or accession column.")
    return patient_of


def _rekey(
    headers: Sequence[Header], role: str, key: Callable[[Header], str | None], source: str, skipped: Skipped
) -> list[Header]:
    kept = []
    for header in headers:
        if value := key(header):
            kept.append(replace(header, patient=value) if role == "patient" else replace(header, study=value))
        else:
            skipped[header.path] = f"{source} gives it no {role}"
    if headers and not kept:
        raise InputError(f"{source} gives no image a {role}. The first is {headers[0].path}.")
    if len(kept) < len(headers):
        logger.warning("Skipped %d images because %s gives them no %s.", len(headers) - len(kept), source, role)
    return kept


def _check_ids(headers: Sequence[Header], root: Path, *, for_split: bool) -> Sequence[Header]:
    visits: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for header in headers:
        visits[header.patient or ""][visit(header)] = header.study_date
    suspects = {name for name in visits if len(visits) == 1 or PLACEHOLDER.fullmatch(name)}
    mixed = mixed_groups(headers, lambda header: header.patient or "")
    crowded = _crowded_studies([header for header in headers if (header.patient or "") in suspects])
    crowded.update(mixed_groups(headers, lambda header: (header.patient or "", visit(header))))
    shared = {name for name, _ in crowded} | mixed.keys()
    for name, days in visits.items():
        # An archive's only ID may be a one-patient export, whose studies are on different days.
        too_busy = name in suspects and max(Counter(days.values()).values()) > _MOST_VISITS_A_DAY
        if too_busy or len(days) > (1 if PLACEHOLDER.fullmatch(name) else _MOST_VISITS):
            shared.add(name)
    if for_split:
        blank = [header for header in headers if not header.patient]
        if len(blank) > _STRAY_SHARE * len(headers):
            problem = f"{len(blank)} of {len(headers)} images have no PatientID, such as {blank[0].path}"
        elif names := sorted(mixed.keys() - {""}):
            problem = f"The PatientID {names[0]!r} seems to cover two people ({mixed[names[0]]})"
            problem += f", as do {len(names) - 1} more" if len(names) > 1 else ""
        elif names := sorted(shared - {""}):
            count = sum(header.patient == names[0] for header in headers)
            problem = f"{count} images in {len(visits[names[0]])} studies share the PatientID {names[0]!r}"
        else:
            return headers
        raise InputError(f"{problem}, so a split by patient cannot be trusted. {_NAME_THE_KEY}")

    def stand_in(header: Header) -> Header:
        name = header.patient or ""
        if name and name not in shared:
            return header
        if header.study and (name, visit(header)) not in crowded:
            return header if name else replace(header, patient=header.study)
        return replace(header, patient=under(root, header.path))

    if shared or "" in visits:
        logger.warning(
            "Some PatientIDs are blank or shared. Those images are paired by study alone, or not at all where the "
            "study is blank or shared too. %s",
            _NAME_THE_KEY,
        )
    return [stand_in(header) for header in headers]


def _crowded_studies(headers: Sequence[Header]) -> set[tuple[str, str]]:
    """Studies with three or more different images of both views of one side: several people under one UID."""
    # Tiles, slices and copies are no sign of another person.
    whole = (header for header in headers if not header.doubts)
    images = {(breast_key(header), (kind(header), header.drawbacks), header.view, header.instance) for header in whole}
    counts = Counter(image[:3] for image in images)
    return {key[:2] for key, which, _ in counts if min(counts[key, which, "CC"], counts[key, which, "MLO"]) >= 3}


def _check_visits(headers: Sequence[Header]) -> None:
    """Two images of one view with nothing to name their study may be from two visits."""
    first: dict[object, Header] = {}
    for header in headers:
        if visit(header) or header.refused:
            continue
        other = first.setdefault((breast_key(header), kind(header), header.view), header)
        is_copy = other is header or (header.instance and header.instance == other.instance)
        if not is_copy and content(other) != content(header):
            raise InputError(
                f"{other.path} and {header.path} are both the {header.laterality} {header.view} of patient "
                f"{header.patient}, and nothing says whether they are from one visit. Add a study column to the "
                "table, or pass --study-key folder:N (a folder level) or --study-key patient (one visit each)."
            )
