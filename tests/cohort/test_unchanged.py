import json
import shutil

import numpy as np
import pydicom
import pytest

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import build_datalist, find_breasts
from monai_mvfusion.cohort.phantoms import draw_view
from monai_mvfusion.cohort.unchanged import CHANGED, changed_files
from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging.cache import views as cache
from tests.cohort.archive import dicom, study
from tests.support import read_rows


def without(*keys):
    def index(folder):
        datalist = build_datalist(folder)
        for item in datalist.items():
            for key in keys:
                del item[key]
        return datalist

    return index


LISTS = {
    "audited": build_datalist,
    "no audit": lambda folder: build_datalist(folder, audit=False),
    "for prediction": find_breasts,
    "format 1": without("checksums"),
    "format 1, no audit": without("checksums", "digests"),
}


def swap(one, other):
    spare = one.rename(one.with_name("spare"))
    other.rename(one)
    spare.rename(other)


@pytest.mark.parametrize("kind", LISTS)
def test_swapped_patients_are_noticed_and_a_copied_archive_is_not_doubted(tmp_path, kind):
    for name in "abc":
        study(tmp_path / "old" / name, name)
    datalist = LISTS[kind](tmp_path / "old")
    datalist.root = shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copyfile)
    assert changed_files(datalist.resolved()) == []
    swap(tmp_path / "new/a", tmp_path / "new/b")
    expected = [str(tmp_path / f"new/{name}/L{view}.dcm") for name in "ab" for view in ("CC", "MLO")]
    assert changed_files(datalist.resolved()) == expected


@pytest.mark.parametrize(("audit", "rows"), [(True, 1), (False, 30)])
def test_a_change_in_the_pixels_of_a_large_file_is_noticed(tmp_path, audit, rows):
    image = draw_view(np.random.default_rng(0), (800, 700), side="L", view="CC", depth=None)[0]
    path = dicom(tmp_path / "a.dcm", image=image)
    items = build_datalist(tmp_path, audit=audit).resolved()
    image[300 : 300 + rows, 20:30] = 0
    dicom(path, image=image)
    assert changed_files(items) == [str(path)]


def test_the_check_decodes_only_a_file_with_other_bytes_and_passes_the_same_pixels(tmp_path, monkeypatch):
    study(tmp_path / "old")
    datalist = build_datalist(tmp_path / "old")
    datalist.root = shutil.copytree(tmp_path / "old", tmp_path / "new")
    dataset = pydicom.dcmread(tmp_path / "new/LCC.dcm")
    dataset.compress(pydicom.uid.RLELossless)
    dataset.save_as(tmp_path / "new/LCC.dcm")
    decoded, read = [], cache.read_mammogram
    monkeypatch.setattr(cache, "read_mammogram", lambda path, **options: decoded.append(path) or read(path, **options))
    assert (changed_files(datalist.resolved()), decoded) == ([], [str(tmp_path / "new/LCC.dcm")])


def test_no_command_uses_swapped_files(phantoms, trained_run, tmp_path):
    from monai_mvfusion.workflows import calibrate, evaluate, predict, train

    images = shutil.copytree(phantoms / "images", tmp_path / "images")
    listed = load_datalist(phantoms / "list.json")
    patients = [listed.items(name)[0]["patient"] for name in ("validation", "test")]
    swap(images / patients[0], images / patients[1])
    with pytest.raises(InputError, match="4 files are not the images that were indexed"):
        evaluate(trained_run, out=tmp_path / "evaluation", dataset_dir=images)
    with pytest.raises(InputError, match="4 files are not the images that were indexed"):
        calibrate(trained_run, out=tmp_path / "calibrated", dataset_dir=images)
    with pytest.raises(InputError, match="4 files are not the images that were indexed"):
        train(phantoms / "list.json", tmp_path / "run", dataset_dir=images, epochs=1, image_size=[96, 48])

    (tmp_path / "few.json").write_text(json.dumps({"format": 2, "root": "images", "test": listed.items("test")[:4]}))
    rows = read_rows(predict(trained_run, tmp_path / "few.json", out=tmp_path / "predictions"))
    assert [row["status"] for row in rows] == [f"not scored: CC: {CHANGED}"] * 2 + ["ok"] * 2
