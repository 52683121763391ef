"""The manual's commands and Python examples, on phantoms."""

import re
import shutil

import pytest

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.workflows import init
from tests.cohort import public_sets
from tests.pages import ROOT, blocks, run_commands, run_python

PAGES = sorted(
    page.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "data_lists/*.md", "bundles/*/docs/*.md")
    for page in ROOT.glob(pattern)
)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / page).read_text(encoding="utf-8"))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def test_a_page_with_code_has_a_test_that_names_it():
    tests = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    assert [page for page in PAGES if blocks(page, "(?:sh|python)") and f'"{page}"' not in tests] == []


@pytest.fixture
def desk(tmp_path):
    """What the pages assume is there."""
    shutil.move(write_phantoms(tmp_path / "made", patients=8), tmp_path)
    shutil.move(tmp_path / "made" / "images", tmp_path / "export")
    write_phantoms(tmp_path / "new-studies", patients=1, seed=1)
    return tmp_path


@pytest.mark.slow
def test_the_readme_and_the_pages_that_use_its_run(desk):
    init(desk / "bundle")
    run_commands(desk, "README.md")
    assert (desk / "evaluation" / "report.html").exists() and list(desk.glob("predictions/heatmaps/*.png"))
    assert (desk / "findings" / "findings.csv").exists()
    run_commands(desk, "docs/starter.md")
    assert (desk / "starter-evaluation" / "report.html").exists() and (desk / "starter.zip").exists()
    (desk / "model.zip").unlink()
    shutil.rmtree(desk / "predictions")
    run_commands(desk, "docs/findings.md")
    assert (desk / "predictions" / "findings.csv").exists()
    run_commands(desk, "docs/sharing.md")
    assert (desk / "tuned-run" / "models" / "model.pt").exists() and list(desk.glob("predictions/dicom/*.dcm"))


@pytest.mark.slow
def test_other_classes_and_a_studys_questions(desk, trained_run):
    header, *rows = (desk / "labels.csv").read_text().splitlines()
    lines = [f"{header},density", *(f"{row},{'ABCD'[place % 4]}" for place, row in enumerate(rows))]
    (desk / "labels.csv").write_text("\n".join(lines))
    run_commands(desk, "docs/classes.md")
    assert "probability_D" in (desk / "density-evaluation" / "predictions.csv").read_text()
    shutil.copytree(trained_run, desk / "run")
    run_commands(desk, "docs/studies.md")
    assert (desk / "comparison" / "comparison.html").exists() and (desk / "screening" / "errors.html").exists()


@pytest.mark.slow
def test_the_int8_commands(desk, trained_run):
    shutil.copytree(trained_run, desk / "run")
    run_commands(desk, "docs/performance.md")
    assert (desk / "run" / "models" / "model.int8.onnx").exists() and list(desk.glob("predictions/*.csv"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("docs/configuration.md", "bundle/predictions/predictions.csv"),
        ("docs/backbones.md", "run/models/model.pt"),
        ("docs/scale.md", "bundle/models/model.pt"),
        ("docs/cross-validation.md", "table1/ablation.md"),
    ],
)
def test_a_page_after_indexing(desk, page, result):
    run_commands(desk, "docs/your-data.md")
    run_commands(desk, page)
    assert (desk / result).exists()


@pytest.mark.slow
def test_the_bundles_own_page(desk):
    init(desk / "bundle")
    run_commands(desk, "docs/your-data.md")
    run_commands(desk, "bundles/mvfusion_mammo_classification/docs/README.md")
    assert {file.parent.name for file in desk.glob("bundle/*/predictions.csv")} == {"evaluation", "predictions"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_the_public_sets_commands(tmp_path):
    public_sets.write_vindr(tmp_path / "vindr-mammo")
    public_sets.write_cmmd(tmp_path / "cmmd")
    public_sets.write_cbis_ddsm(tmp_path / "cbis-ddsm", tmp_path / "cbis-ddsm")
    public_sets.write_rsna(tmp_path / "rsna-breast-cancer-detection")
    run_commands(tmp_path, "docs/public-data.md")
    labelled = {
        file.stem: sum("label" in item for item in load_datalist(file).items()) for file in tmp_path.glob("*.json")
    }
    assert labelled == {"vindr": 8, "vindr-screening": 10, "cmmd": 6, "cbis-ddsm": 4, "rsna": 3}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("docs/python.md", "torch.Size([2, 2])"),
        ("docs/your-data.md", "suspicious"),
        ("docs/images.md", "torch.Size([2, 1024, 512])"),
    ],
)
def test_python_examples(desk, page, printed):
    for view in ("CC", "MLO"):
        shutil.copy(desk / "export" / "PHANTOM-0-0000" / f"L-{view}.dcm", desk / f"{view.lower()}.dcm")
    assert printed in run_python(desk, page)
