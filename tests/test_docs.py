"""The manual's commands and Python examples, on phantoms. The hosts' pages are run by `make test-integrations`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.workflows import init

ROOT = Path(__file__).parents[1]
PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("data_lists/*.md")})
# A full-size training takes minutes even on phantoms. Set this variable to run every command exactly as it is written.
BRIEF = "" if os.environ.get("MVFUSION_DOCS_AS_WRITTEN") else " --epochs 1 --image_size 32,32"


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.fixture
def desk(tmp_path):
    """What the pages assume is there."""
    shutil.move(write_phantoms(tmp_path / "made", patients=8), tmp_path)
    shutil.move(tmp_path / "made" / "images", tmp_path / "export")
    write_phantoms(tmp_path / "new-studies", patients=1, seed=1)
    return tmp_path


def run(desk, *words):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(words, cwd=desk, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def run_page(desk, page):
    for block in blocks(page, "sh"):
        lines = [line.partition("  #")[0] for line in block.splitlines() if not line.startswith(("make ", "source "))]
        trains = re.compile(r"(mvfusion (train|ablate|crossval)|run training) ")
        script = "\n".join(line + BRIEF * bool(trains.search(line)) for line in lines)
        run(
            desk / "bundles" / "configs" if script.startswith("python -m monai.bundle") else desk, "bash", "-ec", script
        )


@pytest.mark.slow
def test_the_readme_and_then_sharing(desk):
    init(desk / "bundles")
    run_page(desk, "README.md")
    assert (desk / "evaluation" / "report.html").exists() and list(desk.glob("predictions/heatmaps/*.png"))
    (desk / "model.zip").unlink()
    run_page(desk, "docs/sharing.md")
    assert (desk / "tuned-run" / "models" / "model.pt").exists() and list(desk.glob("predictions/dicom/*.dcm"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("configuration", "bundle/predictions/predictions.csv"),
        ("scale", "bundle/models/model.pt"),
        ("results", "table1/ablation.md"),
    ],
)
def test_a_page_after_indexing(desk, page, result):
    run_page(desk, "docs/your-data.md")
    run_page(desk, f"docs/{page}.md")
    assert (desk / result).exists()


@pytest.mark.slow
@pytest.mark.parametrize("page", ["python", "your-data"])
def test_python_examples(desk, page):
    run(desk, sys.executable, "-c", "\n".join(blocks(f"docs/{page}.md", "python")))
    assert (desk / "list.json").exists()
