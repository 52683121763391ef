"""Make the App SDK importable, with or without a GPU."""

import ctypes
import os
import sys
from importlib.metadata import PackageNotFoundError, distribution

from monai_mvfusion.errors import InputError

STACK_BYTES = 32 * 2**20


def prepare_host() -> None:
    """Load the CUDA runtime that Holoscan is linked to. pip puts it where the loader does not look."""
    try:
        distribution("monai-deploy-app-sdk")
        runtime = distribution("nvidia-cuda-runtime")
    except PackageNotFoundError as error:
        raise InputError(
            "The MONAI Deploy App SDK is not installed. On Linux, in an environment of its own, install it with: "
            'pip install -c constraints.txt ".[deploy]"'
        ) from error
    for file in runtime.files or ():
        if file.name.startswith("libcudart.so"):
            ctypes.CDLL(str(file.locate()))
    # At ERROR it prints a traceback for a user's mistake, which it then raises anyway.
    os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "CRITICAL")


def restart_with_large_stack() -> None:
    """Holoscan asks for 32 MiB of stack, and a process takes its threads' share from the limit at its start."""
    import resource  # Unix only, as the SDK is

    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    wanted = STACK_BYTES if hard == resource.RLIM_INFINITY else min(STACK_BYTES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_STACK, (wanted, hard))
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
