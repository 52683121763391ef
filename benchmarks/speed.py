"""`make bench`: the paper's network in this package, beside stock MONAI and a hand-built stack, all at 800 x 800."""

import argparse
import logging
import os
import shutil
import statistics
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.inputs import ENCODINGS, pairs, write_archive
from benchmarks.timing import command, header, isolated, machine, mvfusion, row, seconds
from monai_mvfusion.parallel import usable_cores

SIZE = (800, 800)
GFLOP = 68  # one breast forward; a training step takes three times that
TRAINING, VALIDATION, BATCH, EPOCHS = 32, 8, 8, 8
# The baselines run the paper's ResNet, trained whole.
PAPERS_NETWORK = {"backbone": "resnet18", "fusion_point": "middle", "frozen_epochs": 0, "equalise": False}
# What this package tells glibc by itself. Few users know to, but the baseline should not lose on that alone.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def load_seconds(who: str, breasts: list[dict[str, str]]) -> float:
    """The median for one breast, after a round that warms up."""
    if who == "stock":
        from benchmarks.stock import loader_transform

        load = loader_transform(Path(breasts[0]["CC"]).suffix)
    elif who == "hand":
        from benchmarks.hand_built import load
    else:
        from monai_mvfusion import LoadViewPaird

        load = LoadViewPaird(SIZE)
    return statistics.median([seconds(load, breast) for breast in breasts * 3][len(breasts) :])


def stock_epoch_seconds() -> float:
    from benchmarks.stock import epoch_seconds

    return epoch_seconds(training=TRAINING, validation=VALIDATION, batch_size=BATCH)


def our_epoch_seconds(datalist: Path, run: Path) -> float:
    """The median epoch, with its loading, augmentation, validation and checkpoints."""
    from monai_mvfusion.training import tune_process
    from monai_mvfusion.workflows import train

    tune_process()
    ends, logger = [], logging.getLogger("monai_mvfusion.workflows.checkpoints")
    logger.setLevel(logging.INFO)
    logger.addFilter(lambda record: record.msg.startswith("Epoch") and ends.append(record.created))
    train(datalist, run, epochs=EPOCHS, image_size=SIZE, batch_size=BATCH, overwrite=True, **PAPERS_NETWORK)
    return statistics.median(later - earlier for earlier, later in pairwise(ends))


def predict_seconds(who: str, run: Path, images: Path, out: Path, **options: object) -> float:
    """From after the imports: building the model, reading the folder, scoring, and writing the CSV."""
    if who == "stock":
        from benchmarks import stock

        return seconds(stock.predict, images, out.with_suffix(".csv"), **options)
    if who == "hand":
        from benchmarks import hand_built

        return seconds(
            hand_built.predict, run.with_name("model") / "models" / "model.onnx", images, out.with_suffix(".csv")
        )
    from monai_mvfusion.training import tune_process
    from monai_mvfusion.workflows import predict

    tune_process()
    return seconds(predict, run, images, out=out, **options)


def gflops_limit() -> float:
    import torch

    from monai_mvfusion.training import Hardware

    matrix = torch.rand(4096, 4096).to(Hardware.choose("cpu").dtype)
    return 2 * 4096**3 / 1e9 / min(seconds(torch.mm, matrix, matrix) for _ in range(5))


def fill_cache(breasts: list[dict[str, str]]) -> None:
    from monai_mvfusion.imaging import ViewCache

    for breast in breasts:
        for path in breast.values():
            ViewCache().levels(path, SIZE)


def time_loading(work: Path, real: Path | None) -> None:
    header("`LoadViewPaird`, ms a breast", "Files", "Stock", "Hand-built", "Ours", "Stock / ours")
    inputs = {name: pairs(write_archive(work / name, breasts=4, encoding=name)) for name in ENCODINGS}
    if real:
        inputs["GE, JPEG lossless (real)"] = [
            dict.fromkeys(("CC", "MLO"), str(real / "dicom-samples/fo-dicom/GH133.dcm"))
        ] * 2
        inputs["MCBD, JPEG (real)"] = pairs(real / "mcbd" / "images")[:6]
    for name, breasts in inputs.items():
        stock, hand, ours = (1000 * isolated(load_seconds, who, breasts) for who in ("stock", "hand", "ours"))
        row(name, f"{stock:.0f}", f"{hand:.0f}", f"{ours:.0f}", f"{stock / ours:.1f}x")


def time_training(work: Path, limit: float) -> Path:
    archive, run = write_archive(work / "training", breasts=TRAINING + VALIDATION), work / "run"
    split = f"{TRAINING}:{VALIDATION}:0"
    mvfusion(
        "index", archive / "images", "--labels", archive / "labels.csv", "--out", work / "list.json", "--split", split
    )
    stock, tuned = (isolated(stock_epoch_seconds, environment=variables) for variables in ({}, KEEP_PAGES))
    ours = isolated(our_epoch_seconds, work / "list.json", run)
    header(f"An epoch of {TRAINING} + {VALIDATION} breasts, s", "Who", "Time", "Stock / it", "Share of the limit")
    for who, time in (("stock", stock), ("stock, allocator tuned", tuned), ("ours", ours)):
        row(who, f"{time:.1f}", f"{stock / time:.2f}x", f"{GFLOP * (3 * TRAINING + VALIDATION) / limit / time:.0%}")
    return run


def time_prediction(work: Path, run: Path, limit: float, breasts: int, real: Path | None) -> None:
    mvfusion("quantize", run)
    mvfusion("export", run, "--out", work / "model.zip", "--overwrite")
    shutil.unpack_archive(work / "model.zip", work)
    out, many = work / "out", write_archive(work / f"many-{breasts}", breasts=breasts) / "images"
    inputs = {
        "uncompressed": (many, {}),
        "JPEG lossless": (write_archive(work / "jpeg", breasts=breasts // 4, encoding="JPEG lossless") / "images", {}),
    }
    if real:
        inputs["MCBD (real)"] = real / "mcbd", {"index_options": {"labels": real / "mcbd" / "index.csv"}}

    header(
        "`predict` from Python, folder to CSV, ms a breast", "Files", "Who", "Time", "Stock / it", "Share of the limit"
    )
    for name, (images, options) in inputs.items():
        count = len(pairs(images))
        stock = isolated(predict_seconds, "stock", run, images, out, workers=usable_cores())
        times = {"stock": stock, "hand-built": isolated(predict_seconds, "hand", run, images, out)}
        times["ours"] = isolated(predict_seconds, "ours", run, images, out, **options)
        for precision in ("bf16", "fp32")[not machine().endswith("with native bf16") :]:
            times[f"ours, {precision} only"] = isolated(
                predict_seconds, "ours", run, images, out, precision=precision, **options
            )
        times["ours, int8"] = isolated(predict_seconds, "ours", run, images, out, int8=True, **options)
        if images == many:
            fill_cache(pairs(images))
            times["ours, warm cache"] = isolated(predict_seconds, "ours", run, images, out)
            mvfusion("clear-cache")
        for who, time in times.items():
            share = "" if who in ("stock", "ours, int8") else f"{GFLOP * count / limit / time:.0%}"
            row(f"{count} {name}", who, f"{1000 * time / count:.0f}", f"{stock / time:.1f}x", share)

    header(
        "Whole commands, with start-up",
        "Breasts",
        "Stock script",
        "`mvfusion predict`",
        "`monai.bundle run`",
        "Our peak memory",
    )
    for images in (write_archive(work / "one", breasts=1) / "images", many):
        stock_cost = command("benchmarks.stock", images, out.with_suffix(".csv"), usable_cores() * (images == many))
        cli = mvfusion("predict", run, images, "--out", out)
        bundle = command(
            "monai.bundle", "run", "--config_file", run / "configs" / "inference.json", "--dataset_dir", images
        )
        row(
            len(pairs(images)),
            *(f"{cost.seconds:.1f} s" for cost in (stock_cost, cli, bundle)),
            f"{cli.gigabytes:.2f} GB",
        )
    print(f"\n`mvfusion --help`: {mvfusion('--help').seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--breasts", type=int, default=200, help="how many to predict; each takes 40 MB of disk")
    parser.add_argument(
        "--real", type=Path, default=os.environ.get("MVFUSION_TEST_DATA"), help="the public sample data"
    )
    parser.add_argument("--work", type=Path, help="keep the inputs here for the next time")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        work = arguments.work or Path(scratch)
        os.environ["MVFUSION_CACHE"] = str(Path(scratch) / "cache")
        limit = isolated(gflops_limit)
        print(f"{machine()}. The limit is a large matrix product: {limit:.0f} GFLOP/s.")
        time_loading(work, arguments.real)
        time_prediction(work, time_training(work, limit), limit, arguments.breasts, arguments.real)


if __name__ == "__main__":
    main()
