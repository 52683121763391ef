"""The parts of the Deploy application that need no SDK."""

import resource
import subprocess
import sys
from importlib.metadata import PackageNotFoundError

import pytest
from pydicom import dcmread

from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import read_json
from monai_mvfusion.integrations.deploy import deploy, host
from monai_mvfusion.integrations.deploy.results import write_results
from monai_mvfusion.workflows import Predictor
from tests.integrations.host_cases import as_demonstration, cut_short, untidy_study


@pytest.mark.parametrize("demo", [False, True])
def test_results_account_for_every_breast_and_file(trained_run, tmp_path, demo):
    study, out = untidy_study(tmp_path / "study"), tmp_path / "out"
    cut_short(study / "R-MLO.dcm")
    breasts = find_breasts(study)
    with Predictor(as_demonstration(trained_run, tmp_path / "demo") if demo else trained_run) as predictor:
        scored = predictor.score(breasts.resolved())
        write_results(out, predictor, breasts, scored)

    results = read_json(out / "results.json")
    left, right = results["breasts"]
    assert (left["CC"], left["MLO"], left["probability"]) == ("L-CC.dcm", "L-MLO.dcm", scored[0]["probability"])
    assert sorted(dcmread(out / name).Modality for name in left["dicom"]) == ["OT", "OT", "SR"]
    assert left["findings"] == scored[0]["findings"] and "findings" not in right
    assert (right["probability"], right["dicom"]) == (None, [])
    assert right["status"].startswith("not scored: MLO")
    assert [file["path"] for file in results["skipped"]] == ["A-raw.dcm", "notes.txt"]
    assert str(tmp_path) not in (out / "results.json").read_text()
    assert results["model"]["demo"] == ("note" in left) == ("DEMONSTRATION" in str(results["cautions"])) == demo


def test_results_of_three_classes_name_each_probability(graded, tmp_path):
    breasts = find_breasts(untidy_study(tmp_path / "study"))
    with Predictor(graded / "run") as predictor:
        scored = predictor.score(breasts.resolved())
        write_results(tmp_path / "out", predictor, breasts, scored)
    results = read_json(tmp_path / "out" / "results.json")
    assert [breast["probabilities"] for breast in results["breasts"]] == [row["probabilities"] for row in scored]
    assert (results["model"]["class_names"], len(results["model"]["threshold"])) == (["low", "middle", "high"], 2)


def test_a_missing_sdk_names_the_command_that_installs_it(monkeypatch, tmp_path):
    def absent(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(host, "distribution", absent)
    with pytest.raises(InputError, match=r'pip install "highdicom.* "monai-deploy-app-sdk'):
        deploy("run", "study", out=tmp_path)


def test_a_process_with_a_small_stack_starts_again_with_its_arguments():
    code = (
        "import resource, sys; from monai_mvfusion.integrations.deploy.host import restart_with_large_stack as again;"
        "print(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20, sys.argv[1], flush=True); again()"
    )
    hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
    if hard != resource.RLIM_INFINITY and hard < host.STACK_BYTES:
        pytest.skip("this machine allows no large stack")
    command = ["sh", "-c", 'ulimit -S -s 8192 && exec "$@"', "sh", sys.executable, "-c", code, "a study"]
    assert subprocess.check_output(command, text=True, timeout=60).splitlines() == ["8 a study", "32 a study"]
