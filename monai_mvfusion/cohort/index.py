"""A folder of images and a label table to a data list."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.audit import audit_breasts
from monai_mvfusion.cohort.datalist import VIEWS, DataList, Item, load_datalist
from monai_mvfusion.cohort.fallback import spare_images
from monai_mvfusion.cohort.growth import check_same_split, seed_and_shares
from monai_mvfusion.cohort.pairing import Breast, breast_key, pair_headers, why_no_view
from monai_mvfusion.cohort.patients.identity import identify, key_folders
from monai_mvfusion.cohort.patients.links import link_patients
from monai_mvfusion.cohort.phantoms import MANUFACTURER
from monai_mvfusion.cohort.rules import NO_COLUMN, Rules
from monai_mvfusion.cohort.scan import Skipped, list_files, read_headers, under
from monai_mvfusion.cohort.sections import assign_sections, parse_shares
from monai_mvfusion.cohort.summary import commonest, summarise
from monai_mvfusion.cohort.tables.datasets import PublicSet, get_dataset
from monai_mvfusion.cohort.tables.labels import BreastFinder, given_section, label_fields, viewless_breasts
from monai_mvfusion.cohort.tables.lesions import Boxes, attach_boxes, place_lesions, read_lesions
from monai_mvfusion.cohort.tables.matching import FileFinder, NamedFile, fill_headers
from monai_mvfusion.cohort.tables.rows import Row, read_rows
from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.files import StrPath
from monai_mvfusion.imaging import Header
from monai_mvfusion.imaging.fingerprints import file_checksum
from monai_mvfusion.task import Task
from monai_mvfusion.validation import checked

__all__ = ["build_datalist", "find_breasts", "summarise"]

logger = logging.getLogger(__name__)


def build_datalist(
    folder: StrPath,
    *,
    labels: StrPath | None = None,
    lesions: StrPath | None = None,
    dataset: str | None = None,
    extend: StrPath | DataList | None = None,
    seed: int | None = None,
    split: str | Sequence[float] | None = None,
    audit: bool = True,
    **options: Any,
) -> DataList:
    """Scan, pair, label, audit and split an archive. Every file ends up in an item or in `skipped`.

    Args:
        folder: The images, at any depth and under any names.
        labels: A CSV or xlsx table. With `dataset`, it may be the folder of that set's tables, or be left out.
        lesions: A table of boxes or masks for some or all images. "none" leaves out those of a `dataset`.
        dataset: vindr, cmmd, cbis-ddsm or rsna.
        extend: An earlier list. Its patients keep their sections, and only the others are split.
        seed: Decides which patients go to which section. By default that of `extend`, or else 0.
        split: The shares of training, validation and test. By default those of `extend`, or else "70:15:15".
            A split in the table comes first.
        audit: Decode the images, to find blank ones, copies and wrong sides.
        options: Those of `cohort.rules.Rules`.

    Example:
        build_datalist("export", labels="biopsies.xlsx", columns="patient=MRN").save("list.json")
    """
    audit = checked(bool, audit, name="audit")
    old = extend if extend is None or isinstance(extend, DataList) else load_datalist(extend)
    shares = None if split is None else parse_shares(split)
    if old:
        check_same_split(old, seed, shares)
    seed, shares = seed_and_shares(old, seed, shares)
    cohort = _gather(folder, labels, dataset, options, lesions=lesions, for_split=True)
    if not any("label" in item for item in cohort.items):
        logger.warning(
            "No breast has a label, so this list serves prediction only. To train, give a table with --labels, and "
            "name its label column with --columns label=NAME if need be."
        )
    breasts = list(zip(cohort.breasts, cohort.items, strict=True))
    if audit:
        audit_breasts(breasts)
    attach_boxes(cohort.boxes, breasts)
    items = cohort.finished_items()
    link_patients(cohort.breasts, items, cohort.studies)
    sections, record = assign_sections(items, cohort.given_sections, shares, seed=seed, old=old, task=cohort.task)
    return replace(cohort.datalist(sections), split=record)


def find_breasts(
    folder: StrPath, *, labels: StrPath | None = None, dataset: str | None = None, **options: Any
) -> DataList:
    """The breasts of an archive from headers alone, for prediction: all in `unlabelled`, with `label` where known.

    The arguments are those of `build_datalist`. Blank or shared patient IDs are a warning here. No image is
    decoded, so each breast keeps its other images as `spares`, which scoring turns to if a chosen one is unusable.
    """
    cohort = _gather(folder, labels, dataset, options, lesions=NO_COLUMN, for_split=False)
    for breast, item in zip(cohort.breasts, cohort.items, strict=True):
        if spares := spare_images(breast, cohort.root):
            item["spares"] = spares
    return cohort.datalist({"unlabelled": cohort.finished_items()})


@dataclass
class _Cohort:
    """Paired and labelled breasts, whose views the audit may still change."""

    root: Path
    breasts: list[Breast]
    items: list[Item]
    given_sections: list[str | None]
    skipped: Skipped
    unmatched: list[Row]
    boxes: Boxes
    task: Task
    studies: dict[Path, str | None]

    def finished_items(self) -> list[Item]:
        for breast, item in zip(self.breasts, self.items, strict=True):
            item |= {view: under(self.root, header.path) for view, header in breast.views.items()}
            if "checksums" not in item:
                item["checksums"] = _sampled_checksums(breast)
            first = next(iter(breast.views.values()), breast.images[0])
            if first.manufacturer:
                item["extra"].setdefault("manufacturer", first.manufacturer)
            item["headers"] = _header_facts(first)
            if breast.status:
                item["status"] = breast.status
        return self.items

    def datalist(self, sections: dict[str, list[Item]]) -> DataList:
        for breast in self.breasts:
            self.skipped |= breast.left_out()
        skipped = sorted((under(self.root, path), reason) for path, reason in self.skipped.items())
        return DataList(
            root=self.root,
            task=self.task,
            sections=sections,
            skipped=[{"path": path, "reason": reason} for path, reason in skipped],
            demo=all(breast.images[0].manufacturer == MANUFACTURER for breast in self.breasts),
            unmatched_rows=[str(row) for row in self.unmatched],
        )


def _sampled_checksums(breast: Breast) -> dict[str, str]:
    checksums = {}
    for view, header in breast.views.items():
        with suppress(ImageError):  # It has gone since its header was read, which scoring will report.
            checksums[view] = file_checksum(header.path, whole=False)
    return checksums


def _gather(
    folder: StrPath,
    labels: StrPath | None,
    name: str | None,
    options: Mapping[str, Any],
    *,
    lesions: StrPath | None,
    for_split: bool,
) -> _Cohort:
    dataset = get_dataset(name)
    rules = Rules.parse(options, dataset.rules)
    root = _absolute(folder)
    files, skipped = list_files(root)
    tables = _find_tables(labels, dataset, root, files)
    if not tables and (rules.columns or rules.label_map):
        raise InputError("--columns, --label-map and --patient-key column:NAME need a table. Give it with --labels.")
    rows = _read_tables(tables, dataset, rules)  # Before the headers, so that a mistake in it shows at once.
    lesion_table = _find_lesion_table(lesions, dataset, tables)
    marked = read_lesions(lesion_table, root, rules) if lesion_table else []
    masks = {lesion.mask for lesion in marked}  # A mask can have its image's header, and would pass for a repeat.

    headers, unreadable = read_headers([path for path in files if path not in masks])
    skipped |= unreadable | {path: "a lesion mask" for path in files if path in masks}
    boxes, unplaced = place_lesions(marked, headers, root, clip=bool(dataset.lesion_table))
    if lesions is None:
        boxes |= dataset.find_masks(headers)
    studies = {header.path: header.study for header in headers}
    headers = [dataset.fix_header(header) for header in headers]
    named: list[NamedFile] = []
    if any(row.path for row in rows):
        # A damaged file that the table lists still has a breast, which gets a status.
        headers += [Header(path=path, format="", refused=reason) for path, reason in unreadable.items()]
        headers, named = _apply_file_rows(headers, rows, root, rules)
    skipped |= {header.path: reason for header in headers if (reason := why_no_view(header))}
    if lesion_table in skipped:
        skipped[lesion_table] = "the lesion table"
    skipped |= {path: "the label table" for path in tables if path in skipped}
    views = [header for header in headers if not why_no_view(header)]
    if not views:
        raise InputError(_why_no_breast(root, headers, skipped, [] if named else rows))

    views, nameless = identify(views, rows, named, root, rules, for_split=for_split)
    breasts = pair_headers(views)[0]
    _warn_if_unpaired(breasts)
    for header in views:
        skipped.pop(header.path, None)
    rows_of, unmatched = _share_out(rows, named, breasts, headers, rules)
    items: list[Item] = [
        {**dict.fromkeys(VIEWS), "patient": breast.patient, "study": breast.study, "laterality": breast.laterality}
        | label_fields(rows_of[breast], rules)
        for breast in breasts
    ]
    for item in items:
        item["extra"] |= dataset.extra(item["patient"])
    given = [given_section(rows_of[breast]) for breast in breasts]
    return _Cohort(root, breasts, items, given, skipped | nameless, unmatched + unplaced, boxes, rules.classes, studies)


def _header_facts(header: Header) -> dict[str, str]:
    """What could give a label away with no pixels."""
    facts = {
        "scanner": header.scanner,
        "station": header.station,
        "age": str(header.age or ""),
        "year": header.study_date[:4],
        "image size": f"{header.rows} x {header.columns}" if header.rows else "",
    }
    return {name: value for name, value in facts.items() if value}


def _absolute(path: StrPath) -> Path:
    path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path raises on an unknown ~name)
    return path.resolve() if ".." in path.parts else path


def _find_tables(labels: StrPath | None, dataset: PublicSet, root: Path, files: Sequence[Path]) -> list[Path]:
    if labels is None:
        return dataset.find_tables(root, files) if dataset.tables else []
    if not (path := _absolute(labels)).is_dir():
        return [path]
    if not dataset.tables:
        raise InputError(f"--labels {path} is a folder. Give a CSV or xlsx file, or name a public set with --dataset.")
    return dataset.find_tables(path, list_files(path)[0])


def _find_lesion_table(lesions: StrPath | None, dataset: PublicSet, label_tables: Sequence[Path]) -> Path | None:
    if lesions is None:
        return dataset.find_lesion_table(label_tables)
    return None if lesions == NO_COLUMN else _absolute(lesions)


def _read_tables(tables: Sequence[Path], dataset: PublicSet, rules: Rules) -> list[Row]:
    rows = [row for table in tables for row in read_rows(table, rules)]
    for row in rows:
        dataset.fix_row(row)
        if rules.columns.get("split", "").lower() == NO_COLUMN:
            row.split = ""
    return rows


def _apply_file_rows(
    headers: Sequence[Header], rows: Sequence[Row], root: Path, rules: Rules
) -> tuple[list[Header], list[NamedFile]]:
    finder = FileFinder(headers, root)
    named = [(row, path) for row in rows if row.path for path in finder.find(row)]
    filled = fill_headers(headers, named, rules)
    # A row that names a spot view or a raw twin still labels that breast, so it moves to one of the breast's views.
    listed = {path for _, path in named}

    def breast_of(header: Header) -> object:
        return breast_key(header), key_folders(header, root, rules)

    view_of = {
        breast_of(header): path
        for path, header in sorted(filled.items(), key=lambda entry: entry[0] in listed)
        if not why_no_view(header) and (header.patient or header.study)
    }
    moved = {path: view_of.get(breast_of(filled[path]), path) for path in listed if why_no_view(filled[path])}
    return list(filled.values()), [(row, moved.get(path, path)) for row, path in named]


def _share_out(
    rows: Sequence[Row], named: Sequence[NamedFile], breasts: Sequence[Breast], headers: Sequence[Header], rules: Rules
) -> tuple[defaultdict[Breast, list[Row]], list[Row]]:
    """Each breast's rows, and the rows that match no image."""
    rows_of: defaultdict[Breast, list[Row]] = defaultdict(list)
    matched: set[Row] = set()
    breast_of = {header.path: breast for breast in breasts for header in breast.images} if named else {}
    for row, path in named:
        if path in breast_of:
            matched.add(row)
            rows_of[breast_of[path]].append(row)
    if others := [row for row in rows if not row.path]:
        finder = BreastFinder([*breasts, *viewless_breasts(headers, breasts, rules)], others, rules)
        for row in others:
            found = finder.find(row)
            if found == [] or any(breast.views or breast.status for breast in found or ()):
                matched.add(row)
            for breast in found or ():
                rows_of[breast].append(row)
    unmatched = [row for row in rows if row not in matched]
    if rows and not matched:
        header = breasts[0].images[0]
        raise InputError(
            f"No row of the table matches an image. The first row is {rows[0]}. The first image is {header.path} "
            f"(patient {header.patient}, study {header.study}, accession {header.accession}, date "
            f"{header.study_date or None}). Name the right column with --columns patient=NAME, turn off a wrong one "
            "as in --columns study=none, or take patients from folder names with --patient-key folder:1."
        )
    if unmatched:
        examples = "; ".join(map(str, unmatched[:3]))
        logger.warning("%d of %d table rows match no image, such as: %s.", len(unmatched), len(rows), examples)
    return rows_of, unmatched


def _warn_if_unpaired(breasts: Sequence[Breast]) -> None:
    views = {view for breast in breasts for view in breast.views}
    if len(views) == len(VIEWS) and all(len(breast.views) < len(VIEWS) for breast in breasts):
        logger.warning(
            "No breast has both views in one study. If an anonymiser gave each image a study or patient of its own, "
            "pass --study-key (accession, date, patient or folder:N) or --patient-key."
        )


def _why_no_breast(root: Path, headers: Sequence[Header], skipped: Skipped, unmatched: Sequence[Row]) -> str:
    message = f"Found no CC or MLO mammogram in {root}. "
    if not skipped:
        return message + "The folder is empty."
    message += f"Skipped: {commonest(skipped.values())}."
    if any(header.raw for header in headers):
        return message + (
            " FOR PROCESSING images are raw detector data and look nothing like processed ones: export the "
            "FOR PRESENTATION images of these studies."
        )
    if lost := [row for row in unmatched if row.path]:
        return message + f" No path in the table leads to a file in that folder. The first is {lost[0]}."
    if any(not (header.excluded or header.refused or (header.view and header.laterality)) for header in headers):
        return message + " Describe such images with --labels TABLE, with the columns path, patient, laterality, view."
    return message
