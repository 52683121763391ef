import json
import shutil
import stat
from itertools import count

import pytest

from monai_mvfusion.errors import InputError
from monai_mvfusion.files import write_text
from monai_mvfusion.runs.outputs import Outputs
from tests.support import failing_rename, visible_files

PREDICT = Outputs("predict", "predictions.csv", "skipped.csv", "heatmaps/*_CC.png")
FIRST = {"predictions.csv": "1", "skipped.csv": "", "heatmaps/a_CC.png": "a1", "heatmaps/b_CC.png": "b1"}
SECOND = {"predictions.csv": "2", "skipped.csv": "", "heatmaps/a_CC.png": "a2", "heatmaps/c_CC.png": "c2"}


def publish(out, files, outputs=PREDICT):
    with outputs.writing(out) as draft:
        for name, text in files.items():
            write_text(draft / name, text)


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def test_the_same_result_again_replaces_itself_and_another_keeps_the_earlier_one(tmp_path):
    mine = {"heatmaps/mine.png": "mine", "earlier-1": "mine too"}
    put(tmp_path, mine)
    publish(tmp_path, FIRST)
    publish(tmp_path, FIRST)
    assert visible_files(tmp_path) == FIRST | mine
    publish(tmp_path, SECOND)
    assert visible_files(tmp_path) == SECOND | under("earlier-2", FIRST) | mine


def test_pictures_alone_are_replaced_and_commands_share_a_folder(tmp_path):
    preview = Outputs("preview", "preview-*.png")
    publish(tmp_path, {"preview-1.png": "old", "preview-2.png": "old"}, preview)
    publish(tmp_path, FIRST)
    publish(tmp_path, {"preview-1.png": "new"}, preview)
    assert visible_files(tmp_path) == FIRST | {"preview-1.png": "new"}
    with pytest.raises(InputError, match="another command's results"):
        Outputs("evaluate", "metrics.json", "predictions.csv").check(tmp_path)


@pytest.mark.parametrize("name", ["predictions.csv", "skipped.csv", "heatmaps/z_CC.png", "heatmaps"])
def test_a_users_file_stops_the_command_before_any_work(tmp_path, name):
    put(tmp_path, {name: "mine"})
    with pytest.raises(InputError, match=f"{name} is "), PREDICT.writing(tmp_path):
        pytest.fail("the work began")
    assert [path.name for path in tmp_path.iterdir()] == [name.split("/")[0]]


def test_a_file_that_was_not_declared_is_as_safe(tmp_path):
    put(tmp_path, {"exams.csv": "mine"})
    with pytest.raises(InputError, match=r"exams\.csv is in the way"):
        publish(tmp_path, FIRST | {"exams.csv": "ours"})
    assert visible_files(tmp_path) == {"exams.csv": "mine"}


def test_an_edited_result_is_refused_and_a_deleted_one_is_not(tmp_path):
    publish(tmp_path, FIRST)
    put(tmp_path, {"predictions.csv": "with my notes"})
    with pytest.raises(InputError, match=r"predictions\.csv has been edited"), PREDICT.writing(tmp_path):
        pytest.fail("the work began")
    (tmp_path / "predictions.csv").unlink()
    publish(tmp_path, FIRST)
    assert visible_files(tmp_path) == FIRST


def test_a_second_process_is_refused_and_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="Another process"), PREDICT.writing(tmp_path / "out") as draft:
        put(draft, FIRST)
        publish(tmp_path / "out", SECOND)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("killed", [False, True])
def test_a_stop_at_any_moment_never_mixes_or_loses_a_result(tmp_path, killed):
    both = SECOND | under("earlier-1", FIRST)
    for moment in count():
        out = tmp_path / str(moment)
        publish(out, FIRST)
        with failing_rename(moment, killed=killed) as stops:
            publish(out, SECOND)
        if not stops:
            break
        found = {name: text for name, text in visible_files(out).items() if not name.startswith("earlier")}
        assert found.items() <= FIRST.items() or found.items() <= SECOND.items()
        if "predictions.csv" in found or not killed:
            assert found in (FIRST, SECOND)
        PREDICT.check(out)
        assert visible_files(out) in (FIRST, both)
    assert moment > 10 and visible_files(out) == both


def test_a_folder_from_before_the_record_is_taken_over_and_nothing_in_it_is_lost(tmp_path):
    bookkeeping = {"NOT_FOR_SHARING.txt": "", ".pictures": "heatmaps/a_CC.png\nheatmaps/b_CC.png\n"}
    put(tmp_path, FIRST | bookkeeping | {"heatmaps/mine.png": "mine"})
    with pytest.raises(InputError, match="another command's results"):
        Outputs("evaluate", "metrics.json", "predictions.csv").check(tmp_path)
    publish(tmp_path, SECOND)
    assert visible_files(tmp_path) == SECOND | under("earlier-1", FIRST) | {"heatmaps/mine.png": "mine"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("swap.json", {"leaving": {"../outside": "inside"}, "arriving": {}}),
        ("written.json", {"files": {"../outside": {"command": "predict"}}}),
    ],
)
def test_a_received_folders_records_reach_nothing_outside_it(tmp_path, name, content):
    put(tmp_path, {"outside": "mine", f"out/.mvfusion/{name}": json.dumps(content)})
    with pytest.raises(InputError, match="outside"):
        publish(tmp_path / "out", FIRST)
    assert (tmp_path / "outside").read_text() == "mine"


def test_a_moved_folder_is_still_ours(tmp_path):
    publish(tmp_path / "here", FIRST)
    publish(shutil.copytree(tmp_path / "here", tmp_path / "there"), FIRST)
    assert visible_files(tmp_path / "there") == FIRST


def test_what_we_make_is_private_and_the_users_folder_keeps_its_mode(tmp_path):
    tmp_path.chmod(0o755)
    for files in (FIRST, SECOND):
        publish(tmp_path / "new" / "out", files)
        publish(tmp_path, files)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
