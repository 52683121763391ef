from monai_mvfusion.cohort.datalist import DataList
from monai_mvfusion.runs.training_data import first_difference


def listed(**more):
    breast = {"CC": "cc.dcm", "MLO": "mlo.dcm", "patient": "a", "laterality": "L", "label": 1}
    return DataList(".", {"training": [breast | more]})


def test_a_list_with_new_or_moved_boxes_is_another_training():
    boxed, moved = (listed(lesions={"CC": [[left, 1, 9, 9]]}) for left in (1, 2))
    assert first_difference(boxed, boxed) is None
    assert "lesions of patient a, side L" in first_difference(listed(), boxed)
    assert "lesions of patient a, side L" in first_difference(boxed, moved)
