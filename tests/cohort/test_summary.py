from monai_mvfusion.cohort.datalist import DataList
from monai_mvfusion.cohort.summary import summarise


def test_a_summary_stays_short_and_its_counts_add_up(tmp_path):
    breast = {"CC": "cc", "MLO": None, "laterality": "L", "label": 1, "flags": ["odd: CC", "odd: MLO"]}
    items = [breast | {"patient": str(number)} for number in range(500)]
    skipped = [{"path": "x", "reason": f"kind {number % 100}: detail {number}"} for number in range(1000)]
    text = summarise(DataList(tmp_path, {"test": items}, skipped, unmatched_rows=["row 2"]))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert len(lines) < 45
    assert {"500 odd", "10 kind 0", "890 other reasons", "test 500 500 0 500 500 0"} <= set(lines)
    assert "and 488 more" in text
    assert "match no image: 1" in text
