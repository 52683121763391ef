"""The progress bar of all long work."""

import sys

from tqdm import tqdm

from monai_mvfusion.console import is_first_process


def progress_bar(title: str, *, total: int | None, unit: str) -> tqdm:
    """Redrawn in place on a terminal; in a log file, only for long work and twice a minute."""
    pause = 0.2 if sys.stderr.isatty() else 30
    quiet = not is_first_process()
    return tqdm(desc=title, total=total, unit=unit, leave=False, delay=pause, mininterval=pause, disable=quiet)
