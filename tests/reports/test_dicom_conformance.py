"""The DICOM results before real judges: Debian's dicom3tools and orthanc."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from monai_mvfusion.imaging import read_header
from monai_mvfusion.reports.dicom import write_dicom_results
from tests.reports.dicom_cases import MODEL, OVERLAYS, as_vindr, latin_name, scored_breast, without_uids

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:Invalid value for VR")]


def errors_in(paths):
    errors = []
    for path, kind in zip(paths, ("ComprehensiveSR", "SCImage", "SCImage"), strict=False):
        lines = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr.splitlines()
        assert kind in lines
        errors += [line for line in lines if "Error" in line]
    return errors


@pytest.fixture
def real_breasts(real_data, tmp_path):
    """Each scanner's file as a single view: (row, its results)."""
    breasts = []
    for name in ("fo-dicom/GH133.dcm", "fo-dicom/OutOfBoundsOverlay.dcm", "nema-wg04/MG1_JPLY", "nema-wg04/MG1_J2KI"):
        row = scored_breast(tmp_path) | {"CC": str(real_data / "dicom-samples" / name), "MLO": None}
        row["findings"] = row["findings"][:2]
        header = read_header(row["CC"])
        overlays = {"CC": np.zeros((header.rows, header.columns, 3), np.uint8)}
        breasts.append((row, write_dicom_results(tmp_path, row, overlays=overlays, model=MODEL)))
    return breasts


@pytest.mark.parametrize("edit", [None, latin_name, without_uids])
@pytest.mark.parametrize("demo", [False, True])
def test_dciodvfy_finds_no_error(tmp_path, edit, demo):
    row = scored_breast(tmp_path, edit=edit)
    assert errors_in(write_dicom_results(tmp_path, row, overlays=OVERLAYS, model=MODEL | {"demo": demo})) == []


def test_dciodvfy_finds_no_error_with_real_sources(real_breasts):
    assert [error for _, paths in real_breasts for error in errors_in(paths)] == []


def test_dciodvfy_faults_only_the_uids_inherited_from_vindr(tmp_path):
    errors = errors_in(
        write_dicom_results(tmp_path, scored_breast(tmp_path, edit=as_vindr), overlays=OVERLAYS, model=MODEL)
    )
    assert errors
    assert [
        error for error in errors if not any(sign in error for sign in ("<ab0", '"ab0', "invalid data values"))
    ] == []


def assert_orthanc_files_together(folder, breasts):
    groups = [[row[view] for view in ("CC", "MLO") if row[view]] + paths for row, paths in breasts]
    session = [sys.executable, Path(__file__).with_name("orthanc_session.py"), folder]
    finished = subprocess.run(
        ["unshare", "--map-root-user", "--net", *session, *(path for group in groups for path in group)],
        env=os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    answers = iter(json.loads(finished.stdout))
    for group in groups:
        stored = [next(answers) for _ in group]
        assert {answer["Status"] for answer in stored} == {"Success"}
        assert len({(answer["ParentPatient"], answer["ParentStudy"]) for answer in stored}) == 1
        assert len({answer["ParentSeries"] for answer in stored}) == len(group)


def test_orthanc_files_the_results_in_the_source_study(tmp_path):
    edits = {"plain": None, "accented": latin_name, "vindr": as_vindr}
    rows = [scored_breast(tmp_path, edit=edit, patient=patient) for patient, edit in edits.items()]
    breasts = [(row, write_dicom_results(tmp_path, row, overlays=OVERLAYS, model=MODEL)) for row in rows]
    assert_orthanc_files_together(tmp_path, breasts)


def test_orthanc_does_the_same_with_real_sources(tmp_path, real_breasts):
    assert_orthanc_files_together(tmp_path, real_breasts)
