"""The parts of the Label app that need no MONAI Label."""

import shutil
import socket
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import dcmread

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.errors import InputError
from monai_mvfusion.integrations.label import command, host
from monai_mvfusion.integrations.label.pictures import write_picture
from monai_mvfusion.integrations.label.rounds import extend_split, round_stats, train_round
from monai_mvfusion.integrations.label.served import ServedModel, most_uncertain
from monai_mvfusion.integrations.label.store import LabelStore, read_label
from monai_mvfusion.integrations.label.workspace import for_reply, open_workspace
from monai_mvfusion.runs.seen import Seen
from tests.integrations import host_cases as cases
from tests.support import read_rows


@pytest.fixture
def studies(tmp_path):
    write_phantoms(tmp_path / "new", patients=7, seed=3)
    return tmp_path / "new" / "images"


@pytest.fixture
def workspace(trained_run, studies, tmp_path):
    with open_workspace(tmp_path / "labelling", trained_run, studies) as opened:
        yield opened


def label_all(workspace):
    table = read_rows(workspace.studies.parent / "labels.csv")
    truth = {(row["patient"], row["laterality"]): int(row["label"]) for row in table}
    for name, breast in workspace.breasts.items():
        workspace.labels.save(name, breast, truth[breast["patient"], breast["laterality"]])
    return truth


def breast(patient, side, label):
    return {"patient": f"P{patient}", "study": "", "laterality": side, "label": label}


def patients(items):
    return {item["patient"] for item in items}


@pytest.mark.parametrize(
    ("text", "encoding", "label"),
    [('{"label": 0}', "utf-8", 0), ('{"label": "Suspicious"}\r\n', "utf-8-sig", 1), ('{"label": 1}', "utf-16", 1)],
)
def test_a_label_is_a_class_name_or_number(tmp_path, text, encoding, label):
    (tmp_path / "label").write_text(text, encoding=encoding)
    assert read_label(tmp_path / "label") == label


@pytest.mark.parametrize(
    "content",
    [b"", b"1", b"[1]", b"{}", b"[" * 4000, b"\x1f\x8b\x08\xff", b'{"label": 1}' + b" " * 5000]
    + [b'{"label": %s}' % value for value in (b"2", b"true", b"0.5", b"null", b'"maybe"', b"[1]")],
    ids=lambda content: repr(content[:20]),
)
def test_anything_else_is_no_label(tmp_path, content):
    (tmp_path / "label").write_bytes(content)
    with pytest.raises(InputError, match="A label is a small JSON file"):
        read_label(tmp_path / "label")


def test_labels_are_changed_removed_and_kept(tmp_path):
    store = LabelStore(tmp_path)
    for name, label in (("a", 0), ("b", 0), ("a", 1)):
        store.save(name, breast(name, "L", None), label)
    store.remove("b")
    assert LabelStore(tmp_path).rows == {"a": breast("a", "L", 1)}
    assert read_rows(store.table) == [breast("a", "L", "1")]
    with pytest.raises(InputError, match="has no label"):
        store.remove("b")
    store.path("a").write_text("{}")
    with pytest.raises(InputError, match=r"a\.json is not a stored label"):
        LabelStore(tmp_path)


@pytest.mark.parametrize("options", [{}, {"patient_key": "folder:1", "study_key": "patient"}, {"patient_key": "study"}])
def test_the_table_gives_the_index_the_same_labels(trained_run, studies, tmp_path, options):
    with open_workspace(tmp_path / "labelling", trained_run, studies, **options) as workspace:
        for place, (name, item) in enumerate(workspace.breasts.items()):
            workspace.labels.save(name, item, place % 3 % 2)
    items = find_breasts(studies, labels=workspace.labels.table, **options).items()
    assert [item["label"] for item in items] == [place % 3 % 2 for place in range(14)]


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientID": "-007"},
        {"PatientID": "00123", "StudyInstanceUID": "", "AccessionNumber": "A1"},
        {"StudyInstanceUID": "", "AccessionNumber": "", "StudyDate": "20200304"},
    ],
    ids=str,
)
def test_the_table_matches_odd_ids_too(trained_run, studies, tmp_path, tags):
    for path in (studies / "PHANTOM-3-0000").iterdir():
        image = dcmread(path)
        image.update(tags)
        image.save_as(path)
    with open_workspace(tmp_path / "labelling", trained_run, studies) as workspace:
        for name, item in workspace.breasts.items():
            workspace.labels.save(name, item, 1)
    assert [item.get("label") for item in find_breasts(studies, labels=workspace.labels.table).items()] == [1] * 14


def test_a_file_name_that_is_not_utf8_fits_a_reply():
    assert for_reply({"CC": "caf\udce9.dcm", "MLO": None, "extra": {}}) == {"CC": "caf?.dcm", "MLO": None}


def test_labels_stay_with_their_breasts_when_files_are_renamed(trained_run, studies, tmp_path):
    with open_workspace(tmp_path / "labelling", trained_run, studies) as workspace:
        truth = label_all(workspace)
    for number, path in enumerate(sorted(studies.rglob("*.dcm"), reverse=True)):
        path.rename(studies / f"IM{number}")
    with open_workspace(tmp_path / "labelling", trained_run, studies) as again:
        rows = again.labels.rows
        assert {
            (item["patient"], item["laterality"]): rows[key]["label"] for key, item in again.breasts.items()
        } == truth


def test_a_workspace_takes_no_folder_that_is_in_use(workspace, trained_run, studies, tmp_path):
    before = cases.fingerprint(studies.parent)
    for out, cause in ((studies / "x", "is inside"), (studies.parent, "not an empty"), (workspace.folder, "Another")):
        with pytest.raises(InputError, match=cause), open_workspace(out, trained_run, studies):
            pass
    assert cases.fingerprint(studies.parent) == before


def test_edited_configs_are_served_only_when_trusted(trained_run, studies, tmp_path):
    model, out = cases.with_edited_config(trained_run, tmp_path / "edited"), tmp_path / "labelling"
    with pytest.raises(InputError, match="--trust"), open_workspace(out, model, studies):
        pass
    assert not out.exists()
    with open_workspace(out, model, studies, trust=True) as workspace, closing(ServedModel(workspace)) as served:
        assert served.describe()["model"] == str(model)


def test_a_picture_shows_both_views_or_why_not(workspace, tmp_path):
    item = next(iter(workspace.breasts.values()))
    (bad := tmp_path / "bad.dcm").write_text("no image")
    means = []
    for other in (item["MLO"], None, bad):
        write_picture(tmp_path / "breast.png", item | {"MLO": other})
        cc, mlo = np.hsplit(np.asarray(Image.open(tmp_path / "breast.png")), 2)
        assert cc[:, :100].mean() > cc[:, -100:].mean() and mlo[-40:].max() >= 253  # OpenCV 4 smooths text
        means.append(mlo[:-100].mean())
    assert means[0] > 20 and means[1:] == [0, 0]


def test_uncertainty_is_measured_from_the_threshold():
    scores = {name: {"probability": p, "threshold": 0.2} for name, p in {"a": 0.5, "b": 0.1, "c": None}.items()}
    assert (most_uncertain(scores), most_uncertain({"c": scores["c"]})) == ("b", None)


def test_breasts_are_offered_in_order_of_uncertainty(workspace, trained_run, studies, tmp_path):
    cases.cut_short(studies / "PHANTOM-3-0002" / "L-CC.dcm")
    expected = cases.predicted(trained_run, studies, tmp_path / "predicted")
    with closing(ServedModel(workspace)) as served:
        first = served.next_to_label(patience=0)  # from whatever is scored by then
        assert first["scored"] <= first["candidates"] == 14
        best = served.next_to_label(patience=300)["id"]
        assert served.next_to_label(skip=[best])["id"] != best
        distances = []
        while offer := served.next_to_label():
            distances.append(abs(expected[offer["patient"], offer["laterality"]] - offer["threshold"]))
            workspace.labels.save(offer["id"], offer, 0)
        assert len(distances) == 13 and distances == pytest.approx(sorted(distances), abs=0.005)
        assert served.score(*workspace.unlabelled())["status"].startswith("not scored: CC")
        with pytest.raises(InputError, match="no breast 'nobody'"):
            served.score("nobody")


@given(st.lists(st.lists(st.tuples(st.integers(0, 25), st.sampled_from("LR"), st.integers(0, 1))), max_size=6))
def test_a_patient_never_changes_sides_as_labels_are_added_or_corrected(additions):
    labels = {(patient, "L"): patient % 2 for patient in range(100, 110)}
    seen, trained, validated = Seen(), set(), set()
    for addition in [[], *additions]:
        labels |= {(patient, side): label for patient, side, label in addition}
        items = [breast(*key, label) for key, label in labels.items()]
        training, validation = extend_split(items, seen)
        trained |= patients(training)
        validated |= patients(validation)
        assert len(training) + len(validation) == len(items) and not trained & validated
        seen = seen.plus(trained=training, validated=validation)


def test_validation_keeps_its_share_when_patients_come_one_at_a_time():
    items, seen = [breast(patient, "L", patient % 2) for patient in range(100)], Seen()
    for count in range(10, 101):
        training, validation = extend_split(items[:count], seen)
        seen = seen.plus(trained=training, validated=validation)
    assert 15 <= len(validation) <= 25


def test_the_first_models_own_patients_never_validate():
    items = [breast(patient, "L", patient % 2) for patient in range(12)]
    assert patients(extend_split(items, Seen().plus(trained=items[:10]))[1]) == {"P10", "P11"}
    with pytest.raises(InputError, match="validation needs two classes"):
        extend_split(items, Seen().plus(trained=items[:11]))


def test_a_round_is_trained_on_the_labels_and_then_served(workspace, trained_run, studies, tmp_path):
    with pytest.raises(InputError, match="0 benign and 0 suspicious"):
        train_round(workspace, {})
    truth = label_all(workspace)
    with pytest.raises(InputError, match="Did you mean 'max_epochs'"):
        train_round(workspace, {"epochs": 1})
    with closing(ServedModel(workspace)) as served:
        assert (served.describe()["model"], round_stats(workspace)) == (str(trained_run), {})
        stats = train_round(workspace, {"max_epochs": 1})
        offer = served.score(next(iter(workspace.breasts)))
    assert (stats["round"], offer["model"]) == (1, stats["model"])
    expected = cases.predicted(stats["model"], studies, tmp_path / "predicted")
    assert offer["probability"] == pytest.approx(expected[offer["patient"], offer["laterality"]], abs=0.01)
    used = load_datalist(workspace.last_round() / "private" / "datalist.json").items()
    assert {(item["patient"], item["laterality"]): item["label"] for item in used} == truth

    stopped = shutil.copytree(workspace.last_round(), workspace.next_round()) / "models" / "settings.json"
    stopped.write_text(stopped.read_text().replace('"finished": true', '"finished": false'))
    assert (workspace.served_model().name, workspace.next_round().name) == ("0001", "0002")


def test_a_missing_host_names_the_command_that_installs_it(monkeypatch, tmp_path):
    monkeypatch.setattr(host, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install --no-deps monailabel"):
        command.serve("run", "studies", out=tmp_path)


def test_the_socket_is_on_loopback_and_a_taken_port_is_named():
    with command._listen(0) as first:
        address, port = first.getsockname()
        assert (first.family, address) == (socket.AF_INET, "127.0.0.1")
        with pytest.raises(InputError, match=f"port {port}"):
            command._listen(port)
