import json
import re
import shlex

import pytest

from monai_mvfusion import cli, console
from monai_mvfusion.cli.commands import COMMANDS
from monai_mvfusion.errors import InputError
from tests.support import python, read_rows


@pytest.fixture
def mvfusion(monkeypatch):
    monkeypatch.setattr(console, "set_up", lambda: None)  # it would take over this process's logging and signals
    return lambda *words: cli.main(list(map(str, words)))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_that_parses(name, capsys):
    with pytest.raises(SystemExit):
        cli.parse([name, "--help"])
    example = capsys.readouterr().out.partition("Example:")[2]
    assert cli.parse(shlex.split(example)[1:])[0] == name


@pytest.mark.parametrize("name", COMMANDS)
def test_each_argument_is_explained_and_the_next_step_names_only_what_is_given(name):
    command = COMMANDS[name]
    assert [argument for argument, keywords in command.names.items() if not keywords.get("help")] == []
    given = cli.parse([name, *shlex.split(command.example)])[1]
    assert set(re.findall(r"{(\w+)}", command.next_step)) <= {*given, "result"}


def test_help_lists_the_settings_that_a_command_takes(capsys):
    def listed(name):
        with pytest.raises(SystemExit):
            cli.parse([name, "--help"])
        return set(re.findall(r"--[\w-]+", capsys.readouterr().out))

    assert {"--fusion-point", "--batch-size", "--device", "--start-from"} <= listed("train")
    assert {"--bundle-root", "--datalist", "--optimizer"}.isdisjoint(listed("train"))
    assert "--precision" in listed("predict") and {"--epochs", "--breasts"}.isdisjoint(listed("predict"))
    assert "--crop" in listed("preview") and "--epochs" not in listed("preview")
    assert "--start-from" not in listed("crossval")


@pytest.mark.parametrize(
    "words",
    [
        "--image_size 64,32",
        "--image-size [64,32]",
        "--image_size=64,32",
        "--image-size 64 32",
        "--image_size '[64, 32]'",
    ],
)
def test_ids_are_read_however_they_are_spelled(words):
    _, options = cli.parse(["train", "2024", "--out", "my_run", "--dataset_dir=a_b", *shlex.split(words), "--crop"])
    assert tuple(options.pop("image_size")) == (64, 32)
    assert options == {"datalist": "2024", "out": "my_run", "dataset_dir": "a_b", "crop": True}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train list.json", "--out"),
        ("train my list.json --out run", "one argument too many"),
        ("index dir --out a.json --label t.csv", "Did you mean '--labels'"),
        ("index dir --out labels.csv", r"\.json file"),
        ("verify absent.zip", "absent.zip: no such run or exported zip"),
        ("predict run absent --out out", "no such folder"),
    ],
)
def test_mistakes(mvfusion, words, message):
    with pytest.raises(InputError, match=message):
        mvfusion(*words.split())


def test_a_mistake_is_one_line_and_a_failure(tmp_path):
    done = python("-m", "monai_mvfusion", "index", tmp_path / "absent", "--out", tmp_path / "list.json")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert done.stderr.startswith("Error: ") and "absent" in done.stderr


def test_only_a_users_mistake_or_an_interruption_loses_its_traceback():
    wrapped = RuntimeError("Failed to evaluate")
    wrapped.__cause__ = InputError("bad")
    assert console.explain(wrapped) == "Error: bad"
    assert "carries on" in console.explain(KeyboardInterrupt())
    assert console.explain(KeyError("ours")) is None


def test_from_a_folder_to_predictions(mvfusion, phantoms, trained_run, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MVFUSION_CACHE", "cache")
    (tmp_path / "mine.json").write_text("{}")
    with pytest.raises(InputError, match="not a data list"):
        mvfusion("index", phantoms / "images", "--out", "mine.json")

    mvfusion(
        "index", phantoms / "images", "--labels", phantoms / "labels.csv", "--out", "my list.json", "--split", "50:50:0"
    )
    assert "mvfusion train 'my list.json'" in capsys.readouterr().out
    assert len(json.loads((tmp_path / "my list.json").read_text())["validation"]) == 30
    mvfusion("preview", "my list.json", "--out", "preview", "--image_size", "64,32")
    assert list(tmp_path.glob("preview/*.png"))
    mvfusion("predict", trained_run, phantoms / "images", "--labels", phantoms / "labels.csv", "--out", "out")
    assert {row["label"] for row in read_rows(tmp_path / "out" / "predictions.csv")} == {"0", "1"}
    with pytest.raises(InputError, match="applies to a folder"):
        mvfusion("predict", trained_run, "my list.json", "--labels", "labels.csv", "--out", "out")

    assert list(tmp_path.glob("cache/**/*.entry"))
    mvfusion("clear-cache")
    assert not list(tmp_path.glob("cache/**/*.entry"))
