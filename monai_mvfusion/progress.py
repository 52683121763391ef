"""The progress bar of all long work."""

import sys

from tqdm import tqdm

from monai_mvfusion.console import is_first_process


def progress_bar(title: str, *, total: int | None, unit: str) -> tqdm:
    """Redrawn in place on a terminal; in a log file, only for long work and twice a minute."""
    in_log, quiet = not sys.stderr.isatty(), not is_first_process()
    pause = 30 if in_log else 0.2
    return tqdm(desc=title, total=total, unit=unit, leave=in_log, delay=pause, mininterval=pause, disable=quiet)
