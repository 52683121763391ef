import datetime

import openpyxl
import pytest

from monai_mvfusion.cohort.rules import Rules
from monai_mvfusion.cohort.tables import reading as tables
from monai_mvfusion.cohort.tables.rows import read_rows
from monai_mvfusion.errors import InputError
from tests.cohort.archive import table

CLEAN = "patient,laterality,label\n007,L,0\nNA,R,1\n"
EXPECTED = [("007", "L", "0"), ("NA", "R", "1")]


def read(path, **options):
    return [(row.patient, row.laterality, row.label) for row in read_rows(path, Rules.parse(options, {}))]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,,\n", ",\n")),
        "\ufeff" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Biopsies, by patient, 2020, final, v2\n\nPatient;;\n" + CLEAN.replace(",", ";"),
        "MRN,Breast Side,PATHOLOGY\n007,Left,Benign\u00a0\nNA,RIGHT,malignant\n",
        'Patient ID,side,cancer,note\n"007",l,0.0,"one\ntwo, three, four, five"\nNA,r,"1,0"\n,,,a remark\n',
        "id,patient,laterality,label\n1,007,L,no\nid,patient,laterality,label\n2,NA,R,TRUE\n",
        "patient,side,label\n007,\uff2c,0E+00\nNA,R.,\uff11\n",
        "patient,view,label,class\n007,L-CC,0,0\nNA,RMLO,1,1\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert read(tmp_path / "labels.csv") == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    (tmp_path / "labels.csv").write_text("Étude\n" + CLEAN, encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path / "labels.csv")
    assert read(tmp_path / "labels.csv", encoding=encoding) == EXPECTED


def test_a_workbook_reads_as_it_looks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the patient list"])
    sheet = book.create_sheet("2020")
    day = datetime.datetime(2020, 2, 1)
    for row in (["Biopsies"], [], ["Patient", "Side", "Label", "Exam date"], [7, "L", 0, day], [None, "R", 1.0]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    sheet.merge_cells("A4:A5")
    sheet["Z1048576"].number_format = "0"
    book.save(path := tmp_path / "labels.xlsx")
    rows = read_rows(path, Rules())
    assert [(row.number, row.date) for row in rows] == [(4, "2020-02-01"), (5, "")]
    assert read(path) == [("007", "L", "0"), ("007", "R", "1")]

    other = book.create_sheet("2021")
    other.append(["patient", "label"])
    other.append([12345678901234567, 1])
    book.save(path)
    assert len(read(path, sheet=2020)) == 2
    for sheet, message in ((None, "several sheets: 2020, 2021"), ("2021", "has rounded"), ("x", "no sheet 'x'")):
        with pytest.raises(InputError, match=message):
            read(path, sheet=sheet)


@pytest.mark.parametrize(("text", "meaning"), [("false", False), ("no", False), ("0", False), ("True", True)])
def test_a_switch_given_as_text_means_what_it_says(text, meaning):
    assert Rules.parse({"any_lesion": text}, {}).any_lesion is meaning


def test_birads_is_mapped_only_as_the_user_says(tmp_path):
    path = table(tmp_path, "Code,BI-RADS", "a,1", "b,BI-RADS 2", "c,4A", "d,5.0", "e,")
    found = read(path, columns={"patient": "code"}, label_map="1=skip, 2=benign,4=1,5=1")
    assert [label for _, _, label in found] == ["skip", "0", "1", "1", ""]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("patient,label\na,0\n\nb,maybe", {}, "row 4: the label 'maybe'"),
        ("patient,label\na,-1", {}, "the label '-1'"),
        ("patient,label\na,NA", {}, "the label 'NA'"),
        ("patient,birads\na,1\nb,0", {}, "1 does not mean suspicious"),
        ("patient,benign\na,yes", {"columns": "label=benign"}, "1 does not mean suspicious"),
        ("patient,label\na,1\nb,4", {"label_map": {2: 0, 4: 1}}, "row 2: the label '1'"),
        ("patient,label\na,x", {"label_map": "x=2"}, "must map to 0, 1 or skip"),
        ("patient,label,pathology\na,0,malignant", {}, "'label', 'pathology'. Choose with --columns label="),
        ("patient,label,label\na,0,1", {}, "Rename all but one"),
        ("patient,side,label\na,1,0", {}, "row 2: '1' is not a laterality"),
        ("patient,side,view,label\na,R,LCC,0", {}, "not of the side R"),
        ("patient,label\n1.23457E+11,0", {}, "has rounded"),
        ("patient,label\na,0\n,1", {}, "row 3 has a label but no patient"),
        ("patient,label\nDoe, J,0", {}, "row 2 has more cells"),
        ('patient,label,note\na,0,"5 mm\nb,1,x', {}, "row 2 has a quote that is not closed"),
        ("a,L,0\nb,R,1", {}, "no patient, study, accession or path column"),
        ("patient,verdict\na,0", {}, "no label column. Its columns are: patient, verdict"),
        ("patient,verdict\na,0", {"columns": "label=verdikt"}, "Did you mean 'verdict'"),
        ("patient,label", {}, "no rows"),
        ("", {}, "no rows"),
        (CLEAN, {"encoding": "klingon"}, "not an encoding"),
        (CLEAN, {"columns": "patient"}, "NAME=VALUE"),
        (CLEAN, {"label_map": "2=0,2=1"}, "each name once"),
        (CLEAN, {"columns": "lable=x"}, "Did you mean 'label'"),
        (CLEAN, {"patient_kee": "study"}, "Did you mean '--patient-key'"),
        (CLEAN, {"patient_key": "folder:0"}, "N is a level"),
        (CLEAN, {"any_lesion": "maybe"}, "--any-lesion cannot be 'maybe'"),
    ],
)
def test_a_doubt_is_an_error_that_names_its_cause(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        read(table(tmp_path, text), **options)


def test_a_file_that_is_no_table_is_refused(tmp_path, monkeypatch):
    for name, message in (("a.xls", "Save the table as .xlsx"), ("a.xlsx", "not an xlsx workbook")):
        with pytest.raises(InputError, match=message):
            read(table(tmp_path, CLEAN, name=name))
    with pytest.raises(InputError, match="No such file"):
        read(tmp_path / "missing.csv")
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 10)
    with pytest.raises(InputError, match="limit for a table"):
        read(table(tmp_path, CLEAN))


def test_a_side_under_an_unknown_name_is_not_ignored(tmp_path):
    path = table(tmp_path, "patient,Tumour side,label", "a,Right,1")
    with pytest.raises(InputError, match="--columns 'laterality=Tumour side'"):
        read(path)
    assert read(path, columns="laterality=Tumour side") == [("a", "R", "1")]
    assert read(path, columns="laterality=none") == [("a", "", "1")]


def test_a_map_of_grades_is_not_applied_to_the_label_beside_them(tmp_path):
    path = table(tmp_path, "patient,birads,label,diagnosis", "a,4a,0,cyst", "b,2,1,DCIS")
    grades = "0=skip,1=0,2=0,4=1"
    assert read(path) == [("a", "", "0"), ("b", "", "1")]
    assert read(path, label_map=grades, columns="label=birads") == [("a", "", "1"), ("b", "", "0")]
    with pytest.raises(InputError, match="fits the column 'birads'"):
        read(table(tmp_path, "patient,birads,label", "a,4a,0", "b,2,1"), label_map=grades)


def test_a_table_may_have_no_label(tmp_path):
    assert read(table(tmp_path, "patient,side,site", "a,L,North"), columns="label=none") == [("a", "L", "")]


def test_an_extra_value_takes_its_commonest_spelling(tmp_path):
    sites = ["NORTH", "North", "North.", "North", "South", "1.5", "15"]
    rows = read_rows(table(tmp_path, "patient,label,site", *(f"a,0,{site}" for site in sites)), Rules())
    assert [row.extra["site"] for row in rows] == ["North"] * 4 + ["South", "1.5", "15"]
