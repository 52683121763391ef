import csv
import subprocess
import sys

import torch

TINY = {"epochs": 2, "image_size": [32, 32], "pretrained": False, "batch_size": 16}


def flags(ids):
    return [word for name, value in ids.items() for word in (f"--{name}", str(value).replace(", ", ","))]


def python(*words, **options):
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def probabilities(path):
    return {(row["patient"], row["laterality"]): float(row["probability"]) for row in read_rows(path)}


def snapshot(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*") if file.is_file()}


def same_weights(first, second):
    first, second = (torch.load(path, weights_only=True) for path in (first, second))
    first, second = (weights.get("network", weights) for weights in (first, second))
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
