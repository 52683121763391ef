import gc
import sys

import pytest
from tqdm import tqdm

from monai_mvfusion.progress import progress_bar


def test_ctrl_c_while_a_bar_is_being_made_prints_no_traceback(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    printed = []
    monkeypatch.setattr(sys, "unraisablehook", printed.append)
    monkeypatch.setattr(tqdm, "_get_free_pos", interrupt)
    with pytest.raises(KeyboardInterrupt):
        progress_bar("Epoch 2", total=1, unit="batch")
    gc.collect()
    assert printed == []
