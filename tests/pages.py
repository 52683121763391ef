"""Run the code blocks of the manual's pages."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A full-size training takes minutes even on phantoms. Set this variable to run every command exactly as it is written.
AS_WRITTEN = bool(os.environ.get("MVFUSION_DOCS_AS_WRITTEN"))
_TRAINS_LONG = re.compile(r"(fusion (train|ablate|crossval)|run training) (?!.*--image-size (64|128),)")
# The environment that runs the test is the one that these lines would make.
_INSTALLS = ("make ", "source ", "pip ", "python3 -m venv")


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def environment():
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run(folder, *words):
    done = subprocess.run(words, cwd=folder, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def run_block(folder, block):
    lines = [line.partition("  #")[0] for line in block.splitlines() if not line.startswith(_INSTALLS)]
    if not AS_WRITTEN:
        lines = [line + " --epochs 1 --image-size 32,32" * bool(_TRAINS_LONG.search(line)) for line in lines]
    return run(folder, "bash", "-eo", "pipefail", "-c", "\n".join(lines))


def run_commands(folder, page):
    """A block that starts with MONAI's command is for the configs of the bundle in `folder`."""
    for block in blocks(page, "sh"):
        run_block(folder / "bundle" / "configs" if block.startswith("python -m monai.bundle") else folder, block)


def run_python(folder, page):
    return run(folder, sys.executable, "-c", "\n".join(blocks(page, "python")))
