"""Give each breast its rows of the table. A label never spreads by itself to the other side or another visit."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from monai_mvfusion.cohort.datalist import SPLIT_SECTIONS, VIEWS, Item
from monai_mvfusion.cohort.pairing import Breast, visit, why_no_view
from monai_mvfusion.cohort.rules import Rules
from monai_mvfusion.cohort.tables.matching import IdMatcher
from monai_mvfusion.cohort.tables.rows import SKIP, Row
from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging import Header

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WHOLE_BUT_UNUSED = ("FOR PROCESSING", "tomosynthesis", "no pixel data")


class BreastFinder:
    """Finds the breasts that a row means by its patient, study, accession, date and side."""

    def __init__(self, breasts: Sequence[Breast], rows: Sequence[Row], rules: Rules) -> None:
        self._rules = rules
        self._by_patient: defaultdict[str, list[Breast]] = defaultdict(list)
        self._by_visit: defaultdict[tuple[str, str], list[Breast]] = defaultdict(list)
        for breast in breasts:
            self._by_patient[breast.patient].append(breast)
            for name in {breast.study, *(header.accession or "" for header in breast.images)} - {""}:
                # An accession number need not be unique, so it is also kept with its patient.
                self._by_visit[name, ""].append(breast)
                self._by_visit[name, breast.patient].append(breast)
        self._patients = IdMatcher(self._by_patient, (row.patient for row in rows), rules)
        listed = (name for row in rows for name in (row.study, row.accession))
        self._visits = IdMatcher((name for name, _ in self._by_visit), listed, rules)

    def find(self, row: Row) -> list[Breast] | None:
        """The breasts that take this row, which a rule may leave empty. None if no image matches it."""
        breasts = self._of_visit(row) if row.study or row.accession else self._of_patient(row)
        breasts = [breast for breast in breasts if breast.laterality in (row.laterality or "LR")]
        if not breasts:
            return None
        if not row.label:
            return breasts if len(breasts) == 1 else []
        if len({(breast.patient, breast.study) for breast in breasts}) > 1:
            breasts = self._apply_visit_rule(row, breasts)
        if not row.laterality and len({breast.laterality for breast in breasts}) > 1:
            if self._rules.side_rule is None:
                raise InputError(
                    f"{row} gives no side, and both breasts were imaged. Add a laterality column (--columns "
                    "laterality=NAME names one), or choose: --side-rule both (the label goes to both breasts), "
                    "--side-rule benign (only a benign label does) or --side-rule skip (both stay unlabelled)."
                )
            spreads = self._rules.side_rule == "both" or (self._rules.side_rule, row.label) == ("benign", "0")
            return breasts if spreads else []
        return breasts

    def _of_visit(self, row: Row) -> list[Breast]:
        names = [self._visits.find(name, row) for name in (row.study, row.accession) if name]
        if (name := next(filter(None, names), None)) is None:
            return []
        breasts = self._by_visit[name, ""]
        if not row.patient or self._rules.patient_key == "study":
            if len({breast.patient for breast in breasts}) > 1:
                raise InputError(f"{row} fits studies of several patients. Add a patient column.")
            return breasts
        patient = self._patients.find(row.patient, row)
        if own := self._by_visit.get((name, patient or row.patient)):
            return own
        raise InputError(
            f"{row} names a study whose images are of patient {breasts[0].patient}. Correct the row. If the table has "
            "IDs of its own, pass --patient-key column:NAME to use them, or --columns patient=none to ignore them."
        )

    def _of_patient(self, row: Row) -> list[Breast]:
        breasts = self._by_patient.get(self._patients.find(row.patient, row) or "", [])
        if not row.date:
            return breasts
        days = _readings(row)
        breasts = [breast for breast in breasts if _day(breast) in days or not _day(breast)]
        if len(days.intersection(map(_day, breasts))) > 1:
            raise InputError(f"{row}: the date fits two visits, day first or month first. Write it as YYYY-MM-DD.")
        return breasts

    def _apply_visit_rule(self, row: Row, breasts: list[Breast]) -> list[Breast]:
        rule = self._rules.visit_rule
        if rule is None:
            raise InputError(
                f"{row} fits {len({breast.study for breast in breasts})} studies of that patient. Add a study, "
                "accession or study date column, or choose: --visit-rule latest, earliest, all, or skip (they stay "
                "unlabelled). If each image was given a study of its own, pass --study-key date or --study-key patient."
            )
        if rule in ("all", "skip"):
            return breasts if rule == "all" else []
        days = {breast.study: _day(breast) for breast in breasts}
        chosen = (max if rule == "latest" else min)(days.values())
        studies = [study for study, day in days.items() if day == chosen]
        if len(studies) > 1 or not all(days.values()):
            raise InputError(
                f"{row}: the studies' dates are missing or equal, so --visit-rule {rule} cannot choose. "
                "Add a study or accession column."
            )
        return [breast for breast in breasts if breast.study == studies[0]]


def viewless_breasts(headers: Sequence[Header], breasts: Sequence[Breast], rules: Rules) -> list[Breast]:
    """Breasts whose images are all skipped. A row that lacks a side or a study may mean one of them.

    They are the other side of a visit, or a whole mammogram of another day in a form that is not used. A work-up with
    special views alone belongs to the mammogram before it, and so is no visit.
    """
    breast_of = {header.path: breast for breast in breasts for header in breast.images}
    visits = {(header.patient, visit(header)): breast_of[header.path] for header in headers if header.path in breast_of}
    days = {(breast.patient, breast.images[0].study_date) for breast in breasts}
    patients = {breast.patient for breast in breasts} if rules.study_key in (None, "header") else set()
    found: dict[tuple[str, str, str], Header] = {}
    for header in headers:
        if not (header.laterality and header.patient and why_no_view(header)):
            continue
        is_whole = header.view in VIEWS and (header.excluded or "").startswith(_WHOLE_BUT_UNUSED)
        if known := visits.get((header.patient, visit(header))):
            if header.view:
                found[known.patient, known.study, header.laterality] = header
        elif is_whole and header.patient in patients and (header.patient, header.study_date) not in days:
            found[header.patient, visit(header), header.laterality] = header
    used = {(breast.patient, breast.study, breast.laterality) for breast in breasts}
    return [Breast(*key, [header]) for key, header in found.items() if key not in used]


def label_fields(rows: Sequence[Row], rules: Rules) -> Item:
    """What one breast's rows give its item: `extra`, and `label` where they have one."""
    by_label = {row.label: row for row in reversed(rows) if row.label}
    if len(by_label) > 1 and not rules.any_lesion:
        first, second = sorted(by_label.values(), key=lambda row: row.number)[:2]
        one, other = (SKIP if row.label == SKIP else rules.classes.classes[int(row.label)] for row in (first, second))
        raise InputError(
            f"{first} and {second} give one breast conflicting labels, {one} and {other}. Correct one. If rows are "
            "lesions, --any-lesion gives a breast the highest class among its rows."
        )
    values: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        for name, value in row.extra.items():
            values[name].add(value)
    fields: Item = {"extra": {name: "; ".join(sorted(each)) for name, each in values.items()}}
    # A lesion that is left out of the task keeps its breast from counting as benign.
    highest, *lower = map(str, reversed(rules.classes.labels))
    label = next((label for label in (highest, SKIP, *lower) if label in by_label), SKIP)
    return fields if label == SKIP else {"label": int(label)} | fields


def given_section(rows: Iterable[Row]) -> str | None:
    """The section that a breast's rows put it in. If they differ, the one furthest from training."""
    return max((row.split for row in rows if row.split), key=SPLIT_SECTIONS.index, default=None)


def _day(breast: Breast) -> str:
    return re.sub(r"\D", "", breast.images[0].study_date)[:8]


def _readings(row: Row) -> set[str]:
    """The days that a row's date can mean, as YYYYMMDD. The patient's own visits settle which it is."""
    if found := re.match(r"(\d{4})(\d\d)(\d\d)\b", row.date) or re.match(r"(\d{4})\D(\d\d?)\D(\d\d?)", row.date):
        return {f"{found[1]}{found[2]:0>2}{found[3]:0>2}"}
    if found := re.match(r"(\d\d?)\D(\d\d?)\D(\d{4})", row.date):
        return {f"{found[3]}{found[month]:0>2}{found[day]:0>2}" for month, day in ((1, 2), (2, 1))}
    if found := re.match(rf"(\d\d?)\W*({'|'.join(_MONTHS)})[a-z]*\W*(\d{{4}})", row.date.lower()):
        return {f"{found[3]}{_MONTHS.index(found[2]) + 1:02}{found[1]:0>2}"}
    raise InputError(f"{row}: write the date as YYYY-MM-DD, or pass --columns date=none to ignore that column.")
