"""Data lists of the three public sets that docs/results.md describes."""

import csv
from collections.abc import Callable
from pathlib import Path

from monai_mvfusion.cohort.index import build_datalist

ROLES = ("path", "patient", "study", "laterality", "view", "split")


def listed(
    folder: Path,
    out: Path,
    *,
    keep: Callable[[dict[str, str]], bool] = lambda row: True,
    label: str = "label",
    boxes: bool = False,
    **options: object,
) -> Path:
    """Index the rows of `folder`/index.csv that have a `label` and no known problem, unless `out` is there."""
    if out.exists():
        return out
    rows = [row for row in read_rows(folder / "index.csv") if keep(row) and row[label] and not row.get("problem")]
    table = [{role: row[role] for role in ROLES if role in row} | {"label": row[label]} for row in rows]
    if "split" in options:  # in place of the table's
        table = [{key: value for key, value in row.items() if key != "split"} for row in table]
    if boxes:
        paths = {row["path"] for row in rows}
        lesions = [row for row in read_rows(folder / "boxes.csv") if row["path"] in paths]
        options["lesions"] = _write_rows(out.with_suffix(".boxes.csv"), lesions)
    build_datalist(folder, labels=_write_rows(out.with_suffix(".csv"), table), **options).save(out)
    return out


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def _write_rows(path: Path, rows: list[dict[str, str]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path
