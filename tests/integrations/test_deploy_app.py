"""`mvfusion deploy` on the real App SDK."""

import subprocess

import pytest
from pydicom import dcmread

from monai_mvfusion.files import read_json
from monai_mvfusion.workflows import export
from tests import pages
from tests.integrations import host_cases as cases

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def no_library_path(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


@pytest.fixture
def study(tmp_path):
    return cases.untidy_study(tmp_path / "étude 1")


def deploy(model, study, out, *options, env=None):
    command = [*cases.MVFUSION, "deploy", model, study, "--out", out, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)


def reported_probability(report):
    numbers = {}

    def visit(items):
        for item in items:
            if item.ValueType == "NUM":
                numbers[item.ConceptNameCodeSequence[0].CodeValue] = float(item.MeasuredValueSequence[0].NumericValue)
            visit(item.get("ContentSequence", []))

    visit(report.ContentSequence)
    return numbers["PROBABILITY"]


def test_a_study_with_a_stray_series_gets_the_scores_of_predict(trained_run, study, tmp_path):
    model, out, before = tmp_path / "model.zip", tmp_path / "results é", cases.fingerprint(study)
    export(trained_run, out=model)
    env, connections = cases.watched_environment(tmp_path / "watch")
    done = deploy(model, study, out, env=env)
    assert done.returncode == 0, done.stderr

    results, expected = read_json(out / "results.json"), cases.predicted(trained_run, study, tmp_path / "predicted")
    found = {(breast["patient"], breast["laterality"]): breast["probability"] for breast in results["breasts"]}
    assert found == pytest.approx(expected, abs=0.01)
    assert max(found.values()) - min(found.values()) > 0.05  # so that swapped sides would show
    assert [file["path"] for file in results["skipped"]] == ["A-raw.dcm", "notes.txt"]
    for breast in results["breasts"]:
        report, *heatmaps = (dcmread(out / name) for name in breast["dicom"])
        sources = [dcmread(study / f"{breast['laterality']}-{view}.dcm") for view in ("CC", "MLO")]
        assert reported_probability(report) == pytest.approx(breast["probability"], abs=1e-6)
        assert {result.StudyInstanceUID for result in (report, *heatmaps)} == {sources[0].StudyInstanceUID}
        referenced = [heatmap.SourceImageSequence[0].ReferencedSOPInstanceUID for heatmap in heatmaps]
        assert referenced == [source.SOPInstanceUID for source in sources]
    assert cases.fingerprint(study) == before
    assert connections.read_text() == ""


def test_a_bad_file_gives_a_status_and_a_demonstration_stays_marked(trained_run, study, tmp_path):
    cases.cut_short(study / "R-MLO.dcm")
    out = tmp_path / "out"
    done = deploy(cases.as_demonstration(trained_run, tmp_path / "demo"), study, out)
    assert done.returncode == 0, done.stderr
    left, right = read_json(out / "results.json")["breasts"]
    assert (left["status"], right["probability"]) == ("ok", None)
    assert right["status"].startswith("not scored: MLO")
    marked = [done.stdout, left["note"], *(dcmread(out / name).SeriesDescription for name in left["dicom"])]
    assert ["DEMONSTRATION" in text for text in marked] == [True] * 5


def test_edited_configs_run_only_when_trusted(trained_run, study, tmp_path):
    model, out = cases.with_edited_config(trained_run, tmp_path / "edited"), tmp_path / "out"
    refused = deploy(model, study, out)
    assert refused.returncode == 1 and "--trust" in refused.stderr and not out.exists()
    assert deploy(model, study, out, "--trust").returncode == 0
    assert len(read_json(out / "results.json")["breasts"]) == 2


def test_a_study_with_no_mammogram_fails_with_the_cause(trained_run, study, tmp_path):
    for path in study.glob("[LR]-*"):
        path.unlink()
    done = deploy(trained_run, study, tmp_path / "out")
    assert done.returncode == 1 and not (tmp_path / "out").exists()
    assert "FOR PROCESSING" in done.stderr and "Traceback" not in done.stderr


def test_the_manuals_page(tmp_path):
    pages.run(tmp_path, "mvfusion", "demo", "--epochs", "1")  # with no library path, as any other command
    pages.run_commands(tmp_path, "docs/monai-deploy.md")
    pages.run_python(tmp_path, "docs/monai-deploy.md")
    assert [len(read_json(tmp_path / out / "results.json")["breasts"]) for out in ("results", "all-results")] == [2, 6]


def test_an_export_of_three_classes_gives_each_ones_probability(graded, study, tmp_path):
    done = deploy(export(graded / "run", out=tmp_path / "model.zip"), study, tmp_path / "out")
    assert done.returncode == 0, done.stderr
    for breast in read_json(tmp_path / "out" / "results.json")["breasts"]:
        assert list(breast["probabilities"]) == ["low", "middle", "high"] and len(breast["dicom"]) == 3
