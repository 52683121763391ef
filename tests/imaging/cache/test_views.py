import errno
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import ViewCache, prepare, prepare_view, read_mammogram
from monai_mvfusion.imaging.cache import views as cache_module
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.workflows.bundle import requested_settings
from tests.imaging.samples import breast, write_dicom

SIZE = (32, 16)


@pytest.fixture
def source(tmp_path):
    return write_dicom(tmp_path / "é a.dcm")


@pytest.fixture
def cache(tmp_path):
    return ViewCache(tmp_path / "cache")


@pytest.fixture
def decodes(monkeypatch):
    """The paths that have been decoded."""
    paths = []
    for module in (prepare, cache_module):
        monkeypatch.setattr(module, "read_mammogram", lambda path: paths.append(path) or read_mammogram(path))
    return paths


def entries(cache):
    return [path for path in cache.folder.rglob("*") if path.is_file()]


def is_right(cache, source, size=SIZE, **options):
    expected = prepare_view(read_mammogram(source), size, **options).levels
    return np.array_equal(cache.levels(source, size, **options), expected)


def test_an_image_is_decoded_once(cache, source, decodes, monkeypatch):
    assert is_right(cache, source)
    monkeypatch.chdir(source.parent)
    assert is_right(pickle.loads(pickle.dumps(cache)), source.name)
    assert cache.levels(source, SIZE).flags.writeable
    assert len(decodes) == 1


def test_a_hit_keeps_the_placement_and_the_doubts(cache, tmp_path, decodes):
    path = write_dicom(tmp_path / "negative", 4095 - np.rot90(breast()[:, ::-1]))
    fresh, hit = cache.view(path, SIZE), cache.view(path, SIZE)
    assert (len(decodes), len(fresh.doubts)) == (1, 2)
    assert (hit.placement, hit.chest_wall, hit.doubts) == (fresh.placement, fresh.chest_wall, fresh.doubts)


def test_store_false_adds_nothing(cache, source):
    assert cache.levels(source, SIZE, store=False).shape == SIZE
    assert not cache.folder.exists()


def test_settings_and_version_make_new_entries(cache, source, monkeypatch):
    assert is_right(cache, source)
    assert is_right(cache, source, crop=False)
    assert is_right(cache, source, crop="tight")
    assert is_right(cache, source, SIZE[::-1])
    monkeypatch.setattr(prepare, "PREPROCESSING_VERSION", prepare.PREPROCESSING_VERSION + 1)
    assert is_right(cache, source)
    assert len(entries(cache)) == 5


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports no change time")
def test_a_file_replaced_with_the_same_size_and_date(cache, source):
    first, before = cache.facts(source), source.stat()
    assert is_right(cache, source)
    write_dicom(source, breast(seed=1))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert is_right(cache, source)
    assert cache.facts(source).digest != first.digest


def test_a_file_that_changes_during_decoding_is_not_stored(cache, source, monkeypatch):
    monkeypatch.setattr(prepare, "read_mammogram", lambda path: read_mammogram(write_dicom(path, breast(seed=1))))
    cache.levels(source, SIZE)
    assert entries(cache) == []


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-2], lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:]]
)
def test_a_damaged_entry_is_rebuilt(cache, source, damage):
    cache.levels(source, SIZE)
    (entry,) = entries(cache)
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert is_right(cache, source)
    assert entry.read_bytes() == whole


def test_facts_and_the_default_view_come_from_one_decode(cache, tmp_path, source, decodes):
    large = write_dicom(tmp_path / "large", breast((1000, 600))[:, ::-1])
    facts = cache.facts(large, keep_view=True)
    assert (facts.digest, facts.chest_wall, facts.doubts) == (read_mammogram(large).digest, "R", ())
    assert cache.facts(large) == facts
    trained_on = requested_settings("default", {"datalist": "list.json"}).preprocessing
    assert is_right(cache, large, trained_on.image_size, crop=trained_on.crop)
    assert len(decodes) == 1
    assert cache.facts(source, keep_view=True).chest_wall == "L"
    assert len(entries(cache)) == 3


def test_concurrent_users_and_a_clearing(cache, source):
    def use(number):
        own = ViewCache(cache.folder)
        if number % 5 == 0:
            own.clear()
        return is_right(own, source)

    assert all(thread_map(use, range(40), workers=6))


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_only_the_owner_can_read(cache, source):
    cache.levels(source, SIZE)
    assert [path.stat().st_mode & 0o077 for path in (cache.folder, *cache.folder.rglob("*"))] == [0] * 4


def test_clear_spares_other_files(tmp_path, source, monkeypatch):
    monkeypatch.setenv("MVFUSION_CACHE", str(tmp_path))
    cache = ViewCache()
    assert cache.clear() == 0
    cache.levels(source, SIZE)
    (entry,) = tmp_path.rglob("*.entry")
    size, others = entry.stat().st_size, [tmp_path / entry.name, entry.with_name("mine.entry")]
    for other in others:
        other.write_text("mine")
    assert cache.clear() == size
    assert set(entries(cache)) == {source, *others}


def test_a_full_disk_gives_one_warning_and_right_answers(cache, source, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert is_right(cache, source)
    assert is_right(cache, source, crop=False)
    (message,) = caplog.messages
    assert "No space left" in message
    assert "MVFUSION_CACHE" in message
    assert entries(cache) == []


def test_a_folder_that_cannot_be_made(source, caplog):
    assert is_right(ViewCache(source / "cache"), source)
    assert "Cannot write" in caplog.text


def test_a_deleted_source_is_not_served(cache, source):
    cache.levels(source, SIZE)
    source.unlink()
    with pytest.raises(ImageError, match="cannot be read"):
        cache.levels(source, SIZE)
