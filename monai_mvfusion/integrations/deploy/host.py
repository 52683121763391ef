"""Make the App SDK importable, with or without a GPU."""

import ctypes
import os
import sys
from importlib.metadata import PackageNotFoundError, distribution

from monai_mvfusion.errors import InputError
from monai_mvfusion.extras import install_command

STACK_BYTES = 32 * 2**20


def load_cuda_runtime() -> bool:
    """Whether the SDK is installed. If so, `import monai` imports Holoscan, which needs this library even on a CPU."""
    try:
        distribution("monai-deploy-app-sdk")
        runtime = distribution("nvidia-cuda-runtime")
    except PackageNotFoundError:
        return False
    for file in runtime.files or ():
        if file.name.startswith("libcudart.so"):
            ctypes.CDLL(str(file.locate()))  # pip puts it where the loader does not look
    return True


def prepare_host() -> None:
    if not load_cuda_runtime():
        raise InputError(
            "This needs the MONAI Deploy App SDK, on Linux and best in an environment of its own. "
            f"Install it with: {install_command('deploy')}"
        )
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
