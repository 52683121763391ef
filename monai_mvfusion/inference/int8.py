"""Run a quantised model on ONNX Runtime."""

import os
from pathlib import Path
from types import ModuleType

import torch

from monai_mvfusion.errors import InputError
from monai_mvfusion.extras import install_command
from monai_mvfusion.inference.outputs import Outputs
from monai_mvfusion.inference.streams import MOST_STREAMS


def onnxruntime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library loads
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError(f"An int8 model needs ONNX Runtime. Install it with: {install_command('int8')}") from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


class Int8Network:
    def __init__(self, model: bytes, *, cores: int) -> None:
        runtime = onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = max(cores - MOST_STREAMS, 0) + 1  # each stream's own thread works too
        # A spinning thread would take a core from the decoders.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not torch.cpu.get_capabilities().get("avx512_vnni"):  # the faster kernels would overflow
            options.add_session_config_entry("session.x64quantprecision", "1")
        self.session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    @classmethod
    def read(cls, path: Path, *, weights_digest: str, cores: int) -> "Int8Network":
        network = cls(path.read_bytes(), cores=cores) if path.is_file() else None
        if not network or network.session.get_modelmeta().custom_metadata_map.get("weights") != weights_digest:
            raise InputError("This model has no int8 form of its present weights. Make one with: mvfusion quantize RUN")
        return network

    def __call__(self, image: torch.Tensor) -> Outputs:
        arrays = self.session.run(None, {"image": image.cpu().numpy()})
        return dict(zip(("logits", "maps"), map(torch.from_numpy, arrays), strict=False))  # only a finder gives maps
