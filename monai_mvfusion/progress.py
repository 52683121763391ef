"""The progress bar of all long work."""

import sys
from contextlib import suppress

from tqdm import tqdm

from monai_mvfusion.console import is_first_process


class _Bar(tqdm):
    def close(self) -> None:
        with suppress(AttributeError):  # Ctrl+C came while the bar was being made, and tqdm would print a traceback
            super().close()


def progress_bar(title: str, *, total: int | None, unit: str) -> tqdm:
    """Redrawn in place on a terminal; in a log file, only for long work and twice a minute."""
    in_log, quiet = not sys.stderr.isatty(), not is_first_process()
    pause = 30 if in_log else 0.2
    return _Bar(desc=title, total=total, unit=unit, leave=in_log, delay=pause, mininterval=pause, disable=quiet)
