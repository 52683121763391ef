"""The breasts that a run trains and validates on, checked before the first epoch."""

import hashlib
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from monai_mvfusion.cohort.datalist import SPLIT_SECTIONS, VIEWS, DataList, Item, describe
from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.cohort.splits import check_no_leak
from monai_mvfusion.cohort.unchanged import changed_files
from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.imaging import ViewCache
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.progress import progress_bar
from monai_mvfusion.runs.settings import Preprocessing
from monai_mvfusion.training import distributed

logger = logging.getLogger(__name__)

DEMO_PATIENTS = 100
LISTED = 20


@dataclass(frozen=True)
class TrainingData:
    datalist: DataList
    training: list[Item]
    validation: list[Item]

    @classmethod
    def select(cls, datalist: DataList, *, single_views: bool) -> Self:
        """Breasts with a bad file are left out, and so are those with one view unless `single_views`."""
        check_no_leak(datalist)
        chosen = []
        for section in ("training", "validation"):
            items = [item for item in datalist.resolved(section) if not why_unscorable(item, single_views=single_views)]
            labels = [item["label"] for item in items]
            if len(set(labels)) < 2:
                raise InputError(
                    f"The {section} section needs usable breasts of {datalist.task.two_classes}, and has "
                    f"{datalist.task.describe(labels)}. Label more, or index with another --split and --overwrite."
                )
            if len(items) < distributed.world_size():
                raise InputError(f"The {section} section has fewer breasts than there are processes.")
            chosen.append(items)
        return cls(datalist, *chosen)

    def prepare_images(self, preprocessing: Preprocessing) -> str:
        """Decode every image into the cache, name all that fail, and return a hash of what the network will see."""
        items = self.training + self.validation
        require_files(items)
        mine, cache = usable_paths(items)[distributed.rank() :: distributed.world_size()], ViewCache()

        def prepare(path: str) -> int | str:
            try:
                return zlib.crc32(cache.levels(path, preprocessing.image_size, crop=preprocessing.crop).data)
            except ImageError as error:
                return str(error)

        with progress_bar("Preparing images", total=len(mine), unit="image") as bar:
            results = []
            for result in thread_map(prepare, mine):
                results.append(result)
                bar.update()
        results = [result for shard in distributed.gather(results) for result in shard]
        if failures := [result for result in results if isinstance(result, str)]:
            raise InputError(
                f"{len(failures)} images cannot be used:{_listing(failures)}\n`mvfusion index` sets such breasts aside."
            )
        return hashlib.sha256(str(sorted(results)).encode()).hexdigest()


def why_unscorable(item: Item, *, single_views: bool) -> str | None:
    if item.get("status"):
        return item["status"]
    missing = [view for view in VIEWS if not item.get(view)]
    if missing and not single_views:
        return f"{' and '.join(missing)} missing, and this model was not trained for one view"
    return None


def usable_paths(items: Sequence[Item]) -> list[str]:
    return [item[view] for item in items for view in VIEWS if item[view] and not item.get("status")]


def require_files(items: Sequence[Item]) -> None:
    if missing := [path for path in usable_paths(items) if not Path(path).is_file()]:
        raise InputError(
            f"{len(missing)} files of the data list are missing:{_listing(missing)}\n"
            "If the images have moved, give their new folder with --dataset-dir."
        )
    if changed := changed_files(items):
        raise InputError(
            f"{len(changed)} files are not the images that were indexed:{_listing(changed)}\n"
            "If the folder was exported again, run `mvfusion index` again. If the list is right, give the folder that "
            "it was made from with --dataset-dir."
        )


def first_difference(stored: DataList, wanted: DataList) -> str | None:
    """How two lists' splits differ. Their roots may."""
    for section in SPLIT_SECTIONS:
        before, now = stored.items(section), wanted.items(section)
        hint = " (`mvfusion evaluate RUN LIST.json` scores a new test section)" if section == "test" else ""
        if len(before) != len(now):
            return f"the {section} section had {len(before)} breasts and now has {len(now)}{hint}"
        for old, new in zip(before, now, strict=True):
            for key in ("patient", "laterality", "label", "status", *VIEWS, "digests", "lesions"):
                if old.get(key) != new.get(key):
                    return f"in {section}, {key} of {describe(old)} was {old.get(key)} and is now {new.get(key)}{hint}"
    return None


def phantom_datalist(folder: Path) -> DataList:
    labels = write_phantoms(folder, patients=DEMO_PATIENTS)
    return build_datalist(folder / "images", labels=labels, lesions=folder / "lesions.csv")


def _listing(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - LISTED} more"] if len(lines) > LISTED else []
    return "".join(f"\n  {line}" for line in [*lines[:LISTED], *more])
