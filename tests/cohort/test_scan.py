import os

import pytest

from monai_mvfusion.cohort import scan
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.errors import InputError
from tests.cohort.archive import assert_every_file_is_listed_once, pairs, reasons, study, table


def test_clutter_is_skipped_with_a_reason(tmp_path):
    study(tmp_path / "é 1")
    (tmp_path / "é 1/._LCC.dcm").write_bytes(b"\0\5\26\7")
    (tmp_path / "empty.dcm").touch()
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "é 1/LCC.dcm").read_bytes()[:150])
    labels = table(tmp_path, "patient,label", "A,1")
    find_breasts(tmp_path, labels=labels).save(tmp_path / "list.json")

    datalist = find_breasts(tmp_path, labels=labels)
    assert pairs(datalist) == {("é 1/LCC.dcm", "é 1/LMLO.dcm")}
    assert reasons(datalist)["é 1/._LCC.dcm"] == "hidden or system file"
    assert reasons(datalist)["labels.csv"] == "the label table"
    assert_every_file_is_listed_once(datalist)


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_links_are_followed_once_and_pipes_never_opened(tmp_path):
    root = tmp_path / "root"
    study(root / "real")
    study(tmp_path / "elsewhere", "B")
    for name, target in {"alias": "real", "real/up": "..", "out": "../elsewhere", "top": "..", "self": "self"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    datalist = find_breasts(root)
    assert pairs(datalist) == {("real/LCC.dcm", "real/LMLO.dcm"), ("out/LCC.dcm", "out/LMLO.dcm")}
    assert set(reasons(datalist)) == {"alias", "real/up", "top", "self", "pipe"}


@pytest.mark.skipif(os.uname().sysname != "Linux" if hasattr(os, "uname") else True, reason="needs raw file names")
def test_a_name_that_is_not_utf8_survives_the_list(tmp_path):
    study(tmp_path / "images" / os.fsdecode(b"M\xfcller"), SOPInstanceUID=None)
    find_breasts(tmp_path / "images").save(tmp_path / "list.json")
    assert os.path.isfile(load_datalist(tmp_path / "list.json").resolved()[0]["CC"])  # noqa: PTH113


def test_processes_read_what_one_process_reads(tmp_path, monkeypatch):
    study(tmp_path, sides="LR")
    (tmp_path / "notes.txt").write_text("notes")
    files = scan.list_files(tmp_path)[0]
    alone = scan.read_headers(files)
    monkeypatch.setattr(scan, "_FILES_WORTH_PROCESSES", 1)
    monkeypatch.setattr(scan, "_FILES_PER_TASK", 2)
    monkeypatch.setattr(scan, "usable_cores", lambda: 2)
    assert scan.read_headers(files) == alone
    assert (len(alone[0]), len(alone[1])) == (4, 1)


def test_what_is_no_archive_is_refused(tmp_path):
    with pytest.raises(InputError, match="is empty"):
        find_breasts(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        find_breasts(tmp_path / "missing")
    with pytest.raises(InputError, match="is a file"):
        find_breasts(table(tmp_path, "x"))
