"""`make bench-scale`: each command at two sizes ten times apart, on small images, with its peak memory."""

import argparse
import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pydicom

from benchmarks.inputs import write_archive
from benchmarks.timing import Cost, header, machine, mvfusion, row, seconds

SHAPE = (80, 64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keep the inputs here for the next time")
    parser.add_argument("--only", default="", help="a regular expression for the commands to time")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        os.environ["MVFUSION_CACHE"] = str(Path(scratch) / "cache")
        print(machine())
        measure(arguments.work or Path(scratch), Path(scratch), arguments.only)


def measure(work: Path, out: Path, only: str) -> None:
    def archive(breasts: int) -> Path:
        return write_archive(work / f"small-{breasts}", breasts=breasts, shape=SHAPE)

    def index(breasts: int, *options: str) -> Cost:
        folder, listed = archive(breasts), out / f"{breasts}.json"
        mvfusion("clear-cache")
        listed.unlink(missing_ok=True)  # Or `index` would also do the work of extending it.
        return mvfusion("index", folder / "images", "--labels", folder / "labels.csv", "--out", listed, *options)

    def listed(breasts: int) -> Path:
        if not (out / f"{breasts}.json").exists():
            index(breasts)
        return out / f"{breasts}.json"

    def results() -> tuple[str, str]:
        return "--out", mkdtemp(dir=out)

    def predict(breasts: int, *options: str) -> Cost:
        return mvfusion("predict", run, archive(breasts) / "images", *options, *results())

    run = out / "run"
    mvfusion("train", listed(100), "--out", run, "--epochs", 2, "--image_size", "64,32")
    jobs = {
        "`index --no-audit`": (10_000, lambda n: index(n, "--no-audit")),
        "`index`": (10_000, index),
        "`predict`": (2_000, predict),
        "`evaluate`": (500, lambda n: mvfusion("evaluate", run, listed(n), "--section", "all", *results())),
        "`preview`": (200, lambda n: mvfusion("preview", listed(n), "--image_size", "256,128", *results())),
        "`predict --heatmaps`": (
            50,
            lambda n: predict(n, "--heatmaps"),
        ),
    }
    header(
        "Whole commands, with start-up", "Command", "Breasts", "Time", "Memory", "Breasts", "Time", "Memory", "Growth"
    )
    for name, (breasts, job) in jobs.items():
        if not re.search(only, name):
            continue
        small, large = job(breasts), job(10 * breasts)
        cells = [
            (f"{n:,}", f"{cost.seconds:.1f} s", f"{cost.gigabytes:.2f} GB")
            for n, cost in ((breasts, small), (10 * breasts, large))
        ]
        row(name, *cells[0], *cells[1], f"{large.seconds / small.seconds:.1f}x")

    from monai_mvfusion.imaging import read_header

    files = list(archive(2_000).rglob("*.dcm"))
    plain = seconds(lambda: [pydicom.dcmread(file, stop_before_pixels=True).PatientID for file in files])
    ours = seconds(lambda: [read_header(file).patient for file in files])
    print(f"\nHeaders a second on one core: {len(files) / ours:.0f}; a plain dcmread loop: {len(files) / plain:.0f}")


if __name__ == "__main__":
    main()
