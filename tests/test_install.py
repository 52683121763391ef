"""The two ways to install without a checkout, each in a clean environment."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_demo_and_has_its_bundle(source, tmp_path):
    folder = tmp_path / "my résumé"
    folder.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}

    def run(*words):
        done = subprocess.run(list(map(str, words)), cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "venv", "env")
    python, mvfusion = folder / "env" / "bin" / "python", folder / "env" / "bin" / "mvfusion"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", ROOT)
    package = next(folder.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(python, "-m", "pip", "install", "-c", ROOT / "constraints.txt", package)

    assert "report.html" in run(mvfusion, "demo", "--epochs", 1)
    run(mvfusion, "export", "mvfusion-demo/run", "--out", "model.zip")
    run(python, "-c", "from monai_mvfusion import load_network; load_network('starter')")
    run(mvfusion, "init", "bundle")
    shipped = ROOT / "bundles" / "mvfusion_mammo_classification" / "configs"
    assert {file.name for file in (folder / "bundle" / "configs").iterdir()} == {
        file.name for file in shipped.iterdir()
    }
    refusal = subprocess.run([mvfusion, "quantize", "mvfusion-demo/run"], cwd=folder, capture_output=True, text=True)
    run(python, "-m", *shlex.split(refusal.stderr.partition("Install it with: ")[2]))
    run(python, "-c", "from monai_mvfusion.inference.int8 import onnxruntime; onnxruntime()")
