"""How the command line talks: plain messages, and no traceback for a user's mistake or an interruption."""

import logging
import os
import signal
import sys
import threading
from types import TracebackType

from monai_mvfusion.errors import InputError

owns_process = False  # only then may we change what the whole process shares


def set_up() -> None:
    """For a process that exists to run one of our commands."""
    global owns_process
    owns_process = True
    logger = logging.getLogger("monai_mvfusion")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler(sys.stdout))
    logger.setLevel(logging.INFO if is_first_process() else logging.ERROR)
    logger.propagate = False
    # The engines log each error before they raise it.
    logging.getLogger("ignite").setLevel(logging.CRITICAL)
    sys.excepthook = _report
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)


def is_first_process() -> bool:
    """Under torchrun, one process speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def explain(error: BaseException | None) -> str | None:
    """What to tell the user, or None for a fault of ours. MONAI wraps whatever a config raises, so look inside."""
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            return "Stopped. What was finished is kept, and the same command carries on from there."
        if isinstance(error, InputError):
            return f"Error: {error}"
        if isinstance(error, OSError) and error.strerror:
            place = f"{error.filename}: " if error.filename else ""
            return (
                f"Error: {place}{error.strerror}. What was finished is kept; put that right and run the command again."
            )
        error = error.__cause__
    return None


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    if message := explain(error):
        print(message, file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)
