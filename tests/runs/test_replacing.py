from itertools import count

import pytest

from monai_mvfusion.files import write_text
from monai_mvfusion.runs.folder import RunFolder
from tests.support import failing_rename, visible_files

NAMES = ("models/model.pt", "models/settings.json", "private/seen.json", "docs/README.md")
OLD = dict.fromkeys((*NAMES, "models/latest.pt", "private/datalist.json", "notes.txt"), "old")
NEW = dict.fromkeys(NAMES, "new") | {"docs/README.md": "old", "notes.txt": "old"}  # these two may be the user's


@pytest.mark.parametrize("killed", [False, True])
def test_a_run_is_the_old_one_or_the_new_one_wherever_its_replacement_stops(tmp_path, killed):
    for moment in count():
        run = tmp_path / str(moment)
        for name, text in OLD.items():
            write_text(run / name, text)
        with failing_rename(moment, killed=killed) as stops, RunFolder(run).replacing([]) as new:
            for name in NAMES:
                write_text(new.root / name, "new")
        assert visible_files(RunFolder(run).root) in (OLD, NEW)
        if not stops:
            break
    assert moment > 10 and visible_files(run) == NEW
