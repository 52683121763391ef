"""The best stack that a user can assemble: dicomsdl and OpenCV, then OpenVINO on the exported ONNX model.

It reads by file name and only scales and resizes: no pairing, grayscale chain, orientation or crop.
"""

import csv
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import dicomsdl
import numpy as np
import openvino

from benchmarks.inputs import pairs
from monai_mvfusion.parallel import usable_cores

SIZE = (800, 800)


def load(breast: dict[str, str]) -> np.ndarray:
    views = []
    for path in breast.values():
        is_dicom = path.endswith(".dcm")
        stored = dicomsdl.open(path).pixelData(storedvalue=True) if is_dicom else cv2.imread(path, cv2.IMREAD_GRAYSCALE)
        small = cv2.resize(stored, SIZE, interpolation=cv2.INTER_AREA)
        views.append(cv2.normalize(small, None, 0, 1, cv2.NORM_MINMAX, cv2.CV_32F))
    return np.stack(views)


def predict(onnx: Path, images: Path, out: Path) -> None:
    core = openvino.Core()
    model = core.read_model(onnx)
    model.reshape([1, 2, *SIZE])
    compiled = core.compile_model(model, "CPU", {"NUM_STREAMS": usable_cores()})
    local = threading.local()

    def score(breast: dict[str, str]) -> tuple[str, float]:
        if not hasattr(local, "request"):
            local.request = compiled.create_infer_request()
        logits = local.request.infer(load(breast)[None])[0][0]
        return breast["CC"], 1 / (1 + np.exp(logits[0] - logits[1]))

    with out.open("w", newline="") as stream, ThreadPoolExecutor(usable_cores()) as pool:
        csv.writer(stream).writerows(pool.map(score, pairs(images)))
