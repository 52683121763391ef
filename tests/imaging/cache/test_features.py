import os

import numpy as np
import pytest

from monai_mvfusion.cli.clear_cache import clear_cache
from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging.cache.features import LIMIT_VARIABLE, FeatureCache

KEYS = [digit * 40 for digit in "abcdef"]
MAP, SUMMARY = (np.random.default_rng(0).normal(size=shape).astype(np.float16) for shape in ((9, 5, 10), (4, 10)))
ENTRY_BYTES = 1000


@pytest.fixture(autouse=True)
def room_for_three(own_cache, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, str(3.5 * ENTRY_BYTES / 1e9))


def held(folder):
    return {file.stem: file for file in sorted(folder.rglob("*.entry"))}


def left_by_an_earlier_training(folder, keys):
    """In order of age, the oldest first."""
    cache = FeatureCache()
    for second, key in enumerate(keys):
        cache.write(key, MAP, SUMMARY)
        os.utime(held(folder)[key], (second, second))


def test_the_entries_that_were_used_longest_ago_go_first(own_cache):
    a, b, c, d, e, _ = KEYS
    left_by_an_earlier_training(own_cache, [c, b, a])
    cache = FeatureCache()
    np.testing.assert_equal(cache.read(c), (MAP, SUMMARY))
    cache.write(d, MAP, SUMMARY)
    assert list(held(own_cache)) == [a, c, d]
    cache.write(e, MAP, SUMMARY)
    assert list(held(own_cache)) == [c, d, e] and not cache.is_full


def test_a_cohort_that_does_not_fit_keeps_its_first_part_and_says_so_once(own_cache, caplog):
    left_by_an_earlier_training(own_cache, KEYS[:1])
    cache = FeatureCache()
    cache.write(KEYS[1], MAP, SUMMARY)
    assert cache.read(KEYS[0])
    for key in KEYS[2:]:
        cache.write(key, MAP, SUMMARY)
    assert list(held(own_cache)) == KEYS[:3] and cache.is_full
    assert caplog.text.count(f"raise {LIMIT_VARIABLE}") == 1


def test_a_limit_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "100 GB")
    with pytest.raises(InputError, match=f"{LIMIT_VARIABLE} must be a number"):
        FeatureCache()


def test_clear_cache_deletes_features_and_nothing_of_the_users(own_cache):
    left_by_an_earlier_training(own_cache, KEYS[:2])
    mine = held(own_cache)[KEYS[0]].with_name("mine.entry")
    mine.touch()
    clear_cache()
    assert list(held(own_cache).values()) == [mine]
