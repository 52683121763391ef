"""What trained models were fed stays as it is. If this fails, make the change a new setting instead."""

import json

import numpy as np
import pytest

from tests.imaging.golden import CROPS, IMAGES, RECORDS, record, write_image

ROUNDING = 2  # of 65,535 levels: OpenCV's builds round a resized pixel differently


@pytest.mark.parametrize("name", IMAGES)
def test_a_sound_image_is_prepared_as_it_always_was(name, tmp_path):
    records, path = json.loads(RECORDS.read_text()), write_image(name, tmp_path)
    for crop in CROPS:
        found, expected = record(path, crop), records[f"{name}, crop={crop}"]
        assert found["placement"] == expected["placement"], crop
        np.testing.assert_allclose(found["levels"], expected["levels"], rtol=0, atol=ROUNDING, err_msg=f"crop={crop}")
