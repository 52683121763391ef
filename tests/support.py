import csv
import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
import torch

# How `trained_run` is trained: the default recipe on small images.
TRAINED = {"image_size": [96, 48]}
# For mechanics that hold for any network. With no pretrained weights, it is trained whole.
TINY = {"backbone": "test_resnet", "epochs": 2, "image_size": [32, 32], "pretrained": False, "batch_size": 16}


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


def interrupt_in_epoch(monkeypatch, epoch, error=KeyboardInterrupt):
    from monai_mvfusion.workflows import checkpoints

    save = checkpoints.save_tensors

    def save_or_fail(path, content):
        if len(content["history"]) == epoch:
            raise error
        save(path, content)

    monkeypatch.setattr(checkpoints, "save_tensors", save_or_fail)


def visible_files(folder):
    names = (file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    return {name: (folder / name).read_text() for name in names if not name.startswith((".", "NOT_FOR_SHARING"))}


@contextmanager
def failing_rename(moment, *, killed):
    """Press Ctrl-C at the rename of that number. A `killed` process changes no file after it either."""
    calls, stops = [], []

    def guarded(function, *, counts):
        def call(*args, **options):
            if (stops and killed) or (counts and not stops and len(calls) == moment):
                stops.append(args)
                raise KeyboardInterrupt
            if counts:
                calls.append(args)
            return function(*args, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, guarded(getattr(os, name), counts=name in ("rename", "replace")))
        yield stops


def open_to_others(folder):
    return [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077]
