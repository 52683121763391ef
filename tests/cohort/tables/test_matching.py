import pytest

from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.errors import InputError
from tests.cohort.archive import dicom, labels, pairs, png, reasons, study, table

HEADER = "path,patient,side,view"


@pytest.fixture
def root(tmp_path):
    for patient in ("é", "b"):
        for view in ("CC", "MLO"):
            png(tmp_path / "images" / patient / f"{view}.png")
    return tmp_path / "images"


@pytest.mark.parametrize(
    "form", ["é/{}.png", "images/é/{}.png", ".\\é\\{}.png", "{root}/é/{}.png", "E\u0301/{}.PNG", "{}.png", "{}"]
)
def test_a_table_describes_pictures_however_it_writes_their_paths(root, form):
    listing = table(root.parent, HEADER, *(f"{form.format(view, root=root)},é,L,{view}" for view in ("CC", "MLO")))
    datalist = find_breasts(root, labels=listing)
    assert pairs(datalist) == {("é/CC.png", "é/MLO.png")}
    assert (labels(datalist), datalist.items()[0]["study"]) == ({("é", "L"): None}, "")
    assert "neither its header nor a table" in reasons(datalist)["b/CC.png"]


def test_a_damaged_picture_gives_its_breast_a_status_and_a_missing_one_is_reported(root):
    (root / "b/CC.png").write_bytes(b"")
    listing = table(root, HEADER, "b/CC.png,b,L,CC", "b/MLO.png,b,L,MLO", "c/CC.png,c,L,CC")
    datalist = find_breasts(root, labels=listing)
    assert [item["status"] for item in datalist.items()] == [f"CC: {reasons(datalist)['b/CC.png']}"]
    assert datalist.unmatched_rows == ["labels.csv, row 4 (patient c, path c/CC.png, laterality L)"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["CC.png,x,L,CC"], "could be .*CC.png or .*CC.png"),
        (["b/CC.png,x,L,CC", "b/CC.png,x,R,CC"], "name one file, but differ in its laterality"),
        (["b/CC.png,x,both,CC"], "cannot be of both sides"),
        (["b/CC.png,x,L,CC", "b/MLO.png,X,L,MLO"], "Spell one patient one way"),
        (["elsewhere/CC.png,x,L,CC"], "No path in the table leads to a file"),
        (["b/CC.png,x,,CC"], "its side is in neither"),
    ],
)
def test_a_doubt_about_a_picture_stops_it(root, rows, message):
    with pytest.raises(InputError, match=message):
        find_breasts(root, labels=table(root, HEADER, *rows))


def test_a_slip_in_a_study_or_view_is_not_silent(root, caplog):
    with pytest.raises(InputError, match="Spell one study one way"):
        find_breasts(root, labels=table(root, f"{HEADER},study", "b/CC.png,b,L,CC,v1", "b/MLO.png,b,L,MLO,V1"))
    find_breasts(root, labels=table(root, HEADER, "b/CC.png,b,L,CC", "b/MLO.png,b,L,MLP"))
    assert "left out: 'MLP' (1)" in caplog.text


def test_an_accent_typed_two_ways_is_one_patient(root):
    listing = table(root, HEADER, "b/CC.png,e\u0301,L,CC", "b/MLO.png,\xe9,L,MLO")
    assert pairs(find_breasts(root, labels=listing)) == {("b/CC.png", "b/MLO.png")}


def test_pictures_need_a_table(root):
    with pytest.raises(InputError, match="--labels TABLE, with the columns path"):
        find_breasts(root)
    with pytest.raises(InputError, match="need a table"):
        find_breasts(root, columns="patient=MRN")
    with pytest.raises(InputError, match="is a folder"):
        find_breasts(root, labels=root)


@pytest.mark.parametrize(("row", "breast"), [("B,L,CC", ("B", "L")), ("A,R,CC", ("A", "R")), ("A,L,MLO", ("A", "L"))])
def test_a_row_overrules_a_header_only_on_request(tmp_path, caplog, row, breast):
    dicom(tmp_path / "one.dcm")
    listing = table(tmp_path, HEADER, f"one.dcm,{row}")
    with pytest.raises(InputError, match=r"row 2 gives the .* but the header .*--prefer-table"):
        find_breasts(tmp_path, labels=listing)
    assert list(labels(find_breasts(tmp_path, labels=listing, prefer_table=True))) == [breast]
    assert "overrules a header" in caplog.text


def test_the_label_of_one_image_is_its_breasts_and_joins_no_studies(tmp_path):
    study(tmp_path / "old", sides="LR", study="old")
    dicom(tmp_path / "new.dcm", study="new")
    datalist = find_breasts(tmp_path, labels=table(tmp_path, "file,visit,label", "old/LMLO.dcm,1,1", "new.dcm,1,0"))
    found = {item["CC"]: item.get("label") for item in datalist.items()}
    assert found == {"old/LCC.dcm": 1, "old/RCC.dcm": None, "new.dcm": 0}


def test_a_row_that_names_a_skipped_image_labels_its_breast_or_is_reported(tmp_path):
    study(tmp_path)
    dicom(tmp_path / "raw.dcm", PresentationIntentType="FOR PROCESSING")
    dicom(tmp_path / "lateral.dcm", side="R", view="ML")
    (tmp_path / "raw.json").write_text("{}")
    datalist = find_breasts(tmp_path, labels=table(tmp_path, "image,view,label", "raw,CC,1", "lateral,LM,0"))
    assert labels(datalist) == {("A", "L"): 1}
    assert datalist.unmatched_rows == ["labels.csv, row 3 (path lateral)"]
