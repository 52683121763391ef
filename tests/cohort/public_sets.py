"""Small made-up trees in the layouts of the public data sets."""

from openpyxl import Workbook

from tests.cohort.archive import dicom, study, table

NO_VIEW = {"ViewPosition": None, "ImageLaterality": None, "PatientOrientation": None}


def write_vindr(root):
    rows = ["study_id,series_id,image_id,laterality,view_position,height,width,breast_birads,breast_density,split"]
    grades = {"a0": "24", "b1": "25", "c2": "13", "d3": "42", "e4": "22"}
    for name, own in grades.items():
        for side, grade in zip("LR", own, strict=True):
            for number, view in enumerate(("CC", "CC" if (name, side) == ("e4", "R") else "MLO")):
                image, part = f"{name}{side}{number}", "test" if name == "d3" else "training"
                tags = NO_VIEW | dict.fromkeys(("SOPClassUID", "PatientID", "ImageType"))
                tags |= {"StudyInstanceUID": name, "SOPInstanceUID": image}
                dicom(root / f"images/{name}/{image}.dicom", "x", side, view, **tags)
                rows.append(f"{name},s,{image},{side},{view},96,80,BI-RADS {grade},DENSITY C,{part}")
    table(root, *rows, name="breast-level_annotations.csv")
    findings = [
        "study_id,series_id,image_id,laterality,view_position,finding_categories,finding_birads,xmin,ymin,xmax,ymax",
        "a0,s,a0L0,L,CC,['No Finding'],,,,,",
        "a0,s,a0R0,R,CC,\"['Mass', 'Suspicious Calcification']\",BI-RADS 4,50.1289978,20.5,70.0,40.0",
        "a0,s,a0R1,R,MLO,['Mass'],BI-RADS 4,60.0,-6.5,84.0,30.0",  # Some real boxes reach past the edge too.
    ]
    table(root, *findings, name="finding_annotations.csv")
    return grades


def write_rsna(root):
    images = [(10, 1, "L", "CC", 1), (10, 2, "L", "MLO", 1), (10, 3, "L", "AT", 1), (10, 4, "R", "MLO", 0)]
    images += [(11, 1, "R", "CC", 0), (11, 6, "R", "MLO", 0), (11, 7, "R", "MLO", 0)]
    for patient, image, side, view, _ in images:
        dicom(root / f"train_images/{patient}/{image}.dcm", str(patient), side, view, InstanceNumber=image, **NO_VIEW)
    dicom(root / "test_images/12/9.dcm", "12", **NO_VIEW)
    rows = (",".join(map(str, (2, *image, 0))) for image in images)
    table(root, "site_id,patient_id,image_id,laterality,view,cancer,BIRADS", *rows, name="train.csv")
    table(root, "site_id,patient_id,image_id,laterality,view,prediction_id", "1,12,9,L,CC,12_L", name="test.csv")


def cbis_image(root, name, patient_id=None, **tags):
    side, view = name.split("_")[3:5]
    film = {"Modality": "MG", "SOPClassUID": "1.2.840.10008.5.1.4.1.1.7", "WindowCenter": None, "WindowWidth": None}
    tags = NO_VIEW | film | {"PatientOrientation": view} | tags
    return dicom(root / f"CBIS-DDSM/{name}/1/2/1-1.dcm", patient_id or name, side[0], view, **tags)


def write_cbis_ddsm(root, tables):
    lesions = {
        "calc_case_description_test_set.csv": [("Calc-Test_P_90001_LEFT", "BENIGN")],
        "mass_case_description_train_set.csv": [
            ("Mass-Training_P_90001_RIGHT", "MALIGNANT"),
            ("Mass-Training_P_90002_LEFT", "MALIGNANT"),
            ("Mass-Training_P_90002_LEFT", "BENIGN"),
            ("Mass-Training_P_90003_LEFT", "BENIGN_WITHOUT_CALLBACK"),
        ],
    }
    for file, own in lesions.items():
        rows = ["patient_id,breast density,left or right breast,image view,assessment,pathology,image file path"]
        for name, pathology in own:
            for view in ("CC", "MLO"):
                cbis_image(root, f"{name}_{view}", f"P_90001_LEFT_{view}.dcm" if "Test" in name else None)
                cbis_image(root, f"{name}_{view}_1")
                rows.append(f"P_{name.split('_')[2]},2,{name.split('_')[3]},{view},4,{pathology},{name}_{view}/0.dcm")
        table(tables, *rows, name=file)


def write_cmmd(root):
    book = Workbook()
    book.active.append(["ID1", "LeftRight", "classification"])
    for number in range(6):
        study(root / "CMMD" / f"D1-{number:04}", f"D1-{number:04}")
        book.active.append([f"D1-{number:04}", "L", "Malignant" if number % 2 else "Benign"])
    book.save(root / "CMMD_clinicaldata_revision.xlsx")
