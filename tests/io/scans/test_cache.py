import os
import pickle
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

from skdtm import DTMClassifier
from skdtm.exceptions import ScanError
from skdtm.io import ScanLoader, scan_column
from skdtm.io._atomic import atomic_write
from skdtm.io.scans import _source as _scan_source
from skdtm.io.scans._cache import ArrayCache, clear_cache


@pytest.fixture
def paths(head, write_scan):
    return [write_scan(np.roll(head[0], i, axis=1), head[1]) for i in range(12)]


def test_files_are_decoded_once_for_all_folds_members_and_epochs(paths, decoded):
    X, y = pd.DataFrame({"scan": paths}), np.arange(12) % 2
    model = DTMClassifier(image="scan", backbone=(2,), n_members=2, max_epochs=2)
    for rows in slice(0, 8), slice(4, 12):
        model.fit(X[rows], y[rows]).predict(X)
    assert sorted(map(str, decoded)) == sorted(paths)


def test_folds_with_different_grids_share_one_decoding(
    head, write_scan, load_scans, decoded
):
    paths = [write_scan(head[0][: 14 + i], head[1]) for i in range(4)]
    digests = {_scan_source.scan_digest(path) for path in paths[:2]}
    grids = {load_scans(paths[:n], paths).grid for n in (2, 3, 4)}
    assert (len(digests), len(grids), len(decoded)) == (2, 3, 4)


def test_a_rewritten_file_is_not_served_from_the_cache(head, write_scan, load_scans):
    for gain in range(1, 6):
        path = write_scan(gain * head[0], head[1], "same.nii")
        os.utime(path, (0, 0))
        assert_array_equal(load_scans([path], normalize=None)[0][0], gain * head[0])


def test_a_loaded_image_follows_its_file(head, write_scan, load_scans):
    image = nib.load(write_scan(head[0], head[1], "same.nii"))
    assert_array_equal(load_scans([image], normalize=None)[0][0], head[0])
    write_scan(2 * head[0], head[1], "same.nii")
    assert_array_equal(load_scans([image], normalize=None)[0][0], 2 * head[0])


def test_an_array_changed_in_place_is_read_again(head, load_scans):
    voxels = head[0][None].copy()
    scans = scan_column(voxels)
    load_scans(scans, normalize=None)
    voxels *= 2
    assert_array_equal(load_scans(scans, normalize=None)[0], voxels)


def test_a_file_changed_during_training_is_named(head, write_scan, load_scans):
    stack = load_scans([write_scan(*head, "live.nii")])
    clear_cache()
    write_scan(2 * head[0], head[1], "live.nii")
    with pytest.raises(ScanError, match=r"live\.nii: changed"):
        stack[0]


def test_batches_touch_no_file_and_cannot_spoil_the_cache(paths, load_scans):
    stack = load_scans(paths)
    expected = stack[:].copy()
    for path in paths:
        Path(path).unlink()
    stack[:].fill(0)
    assert_array_equal(stack[np.array([3, 3, 0])], expected[[3, 3, 0]])


def test_pickles_are_light_and_the_loader_holds_no_path(paths, tmp_path):
    scans = pd.DataFrame({"scan": paths})
    loader = ScanLoader().fit(scans)
    assert tmp_path.name.encode() not in pickle.dumps(loader)
    stack = loader.load(scans)
    expected, data = stack[:], pickle.dumps(stack)
    assert len(data) < 2000 * len(paths) < expected.nbytes / 10
    clear_cache()
    assert_array_equal(pickle.loads(data)[:], expected)


def test_threads_do_not_change_the_result(paths, load_scans, monkeypatch):
    monkeypatch.setattr("skdtm.io.scans._patients._QUICK", 0)
    results = []
    for n_threads in 1, 2:
        clear_cache()
        with threadpool_limits(n_threads):
            results.append(load_scans(paths, image_shape=(9, 9, 9))[:])
    assert_array_equal(*results)


def test_missing_rows_are_zeros_when_allowed(paths):
    scans = pd.DataFrame({"scan": [paths[0], None, paths[1]]})
    loader = ScanLoader().fit(scans, allow_missing=True)
    stack = loader.load(scans, allow_missing=True)
    assert stack.present.tolist() == stack[:].any(axis=(1, 2, 3, 4)).tolist()
    assert stack.present.tolist() == [True, False, True]
    assert loader.load(scans[:0])[:].shape == (0, 1, 20, 24, 12)


@pytest.mark.parametrize("scans_on_disk", [20, 3, 0])
def test_a_cohort_larger_than_the_cache_trains_to_the_same_model(
    paths, head, monkeypatch, decoded, scans_on_disk
):
    X, y = pd.DataFrame({"scan": paths}), np.arange(12) % 2
    model = DTMClassifier(image="scan", backbone=(2,), max_epochs=2, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    size = head[0].nbytes
    small = ArrayCache(2 * size, scans_on_disk * size)
    monkeypatch.setattr(_scan_source, "RESAMPLED", small)
    decoded.clear()
    assert_array_equal(model.fit(X, y).predict_proba(X), expected)
    assert (len(decoded) == 12) == (scans_on_disk == 20)


def test_the_cache_keeps_its_bounds_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cache, rng = ArrayCache(1000, 5000), np.random.default_rng(0)
    arrays = [rng.random((2, n), np.float32) for n in rng.integers(1, 99, 200)]
    for key, array in enumerate(arrays):
        cache.put(key, array)
        kept = {k: found for k in range(key + 1) if (found := cache.get(k)) is not None}
        assert all(np.array_equal(found, arrays[k]) for k, found in kept.items())
        assert sum(found.nbytes for found in kept.values()) <= 6000
    assert sum(found.nbytes for found in kept.values()) > 4000
    assert not list(tmp_path.iterdir())


def test_an_unusable_temporary_folder_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    cache = ArrayCache(0, 5000)
    cache.put("key", np.ones(4, np.float32))
    assert cache.get("key") is None


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with atomic_write(tmp_path / "pipe"):
        pass
    assert (tmp_path / "pipe").is_fifo()


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "new" / "map.nii.gz"
    with atomic_write(path) as draft:
        assert draft.name.endswith(".nii.gz")
        draft.write_text("first")
    failing = pytest.raises(OSError, match=r"Cannot write .*map\.nii\.gz: No space")
    with failing, atomic_write(path) as draft:
        draft.write_text("sec")
        raise OSError(28, "No space left on device")
    assert path.read_text() == "first"
    assert list(path.parent.iterdir()) == [path]
