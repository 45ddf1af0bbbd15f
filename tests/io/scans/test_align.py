import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from nibabel.affines import apply_affine, from_matvec
from nibabel.processing import resample_from_to
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from skdtm.exceptions import ScanError
from skdtm.io import ScanLoader, Source, scan_column, template, template_brain
from skdtm.io.scans import _align, _register

LESION = np.array([30.0, -20, 24])
TURN = Rotation.from_euler("xyz", [22, -8, 12], degrees=True).as_matrix()
TO_WORLD = from_matvec(TURN * [0.86, 0.93, 0.88], [120, -70, 60])
SHAPE, SIZE = (64, 76, 60), 3.0
AFFINE = from_matvec(SIZE * np.eye(3), [27, -200, -10])
GRID = (38, 46, 40)


def in_scanner(voxels, order=1):
    """Carry a volume on the template's grid to a known pose and size."""
    to_template = np.linalg.inv(TO_WORLD @ template().affine) @ AFFINE
    return ndimage.affine_transform(voxels, to_template, 0, SHAPE, order=order)


@pytest.fixture(scope="module")
def tissues():
    brain = template_brain().get_fdata() > 0
    depth = ndimage.distance_transform_edt(~brain, 2)
    points = apply_affine(template().affine, np.moveaxis(np.indices(brain.shape), 0, 3))
    lesion = np.linalg.norm(points - LESION, axis=3) < 12
    return template().get_fdata(), brain, depth, lesion


@pytest.fixture(scope="module")
def heads(tissues):
    t1, brain, depth, _ = tissues
    scalp = (depth > 8) & (depth < 14)
    hu = np.interp(t1, [0.35, 0.65, 0.9], [5, 38, 28])
    contrasts = {
        "t1": 900 * (t1 * brain + scalp),
        "stripped t2": 500 * (1.2 - t1) * brain,
        "large lesion": 900 * (np.where(np.indices(t1.shape)[0] > 64, 0.2, t1) * brain),
        "ct": np.select([brain, scalp, depth <= 8], [hu, 40, 1200], -1000) + 1000,
    }
    heads = {name: in_scanner(voxels) for name, voxels in contrasts.items()}
    heads["ct"] -= 1000
    return {name: nib.Nifti1Image(voxels, AFFINE) for name, voxels in heads.items()}


@pytest.fixture(scope="module")
def lesion(tissues):
    return nib.Nifti1Image(in_scanner(tissues[3].astype(np.uint8), 0), AFFINE)


def table(**columns):
    return pd.DataFrame(
        {name: pd.Series({"p1": x}, dtype=object) for name, x in columns.items()}
    )


def load(scans, align="mni", **options):
    return ScanLoader(GRID, align=align).fit(scans, **options).load(scans, **options)


def centre(values, affine):
    return apply_affine(affine, ndimage.center_of_mass(values))


@pytest.mark.parametrize("name", ["t1", "stripped t2", "large lesion", "ct"])
def test_a_planted_pose_is_found(heads, name):
    stack = load(table(scan=heads[name]))
    to_world = stack.affine(0) @ np.linalg.inv(stack.grid.space)
    points = np.random.default_rng(0).uniform([-50, -80, -30], [50, 40, 60], (99, 3))
    errors = apply_affine(to_world, points) - apply_affine(TO_WORLD, points)
    assert np.linalg.norm(errors, axis=1).mean() < 2.5
    assert stack.scalings[0].method == ("ct" if name == "ct" else "zscore")


@pytest.mark.parametrize("align", ["mni", "rigid"])
def test_a_mask_follows_and_maps_return_to_either_space(heads, lesion, align):
    stack = load(table(lesion=lesion, t1=heads["t1"]), align)
    assert stack.grid.in_mni
    covered = stack[0][0] ** 2
    assert_allclose(centre(covered, stack.template_affine(0)), LESION, atol=2)
    own, standard = stack.to_source(0, covered), stack.to_template(0, covered)
    assert (own.shape, standard.header["sform_code"]) == (SHAPE, 4)
    assert_allclose(
        centre(own.get_fdata(), own.affine),
        centre(lesion.get_fdata(), AFFINE),
        atol=0.5,
    )
    assert_allclose(centre(standard.get_fdata(), standard.affine), LESION, atol=2)
    growth = 1 if align == "rigid" else 1 / np.linalg.det(TO_WORLD)
    volume = covered.sum() * np.prod(stack.grid.voxel_size)
    assert volume == pytest.approx(lesion.get_fdata().sum() * SIZE**3 * growth, 0.06)

    brain = stack.onto_grid(0, template_brain(), mni=True) > 0
    assert not stack[0][1][~ndimage.binary_dilation(brain, iterations=2)].any()
    assert stack[0][1][ndimage.binary_erosion(brain)].std() == pytest.approx(0.9, 0.2)


def test_another_loader_s_scan_carries_a_mask(heads, lesion, write_scan):
    scans = table(lesion=write_scan(lesion), t1=write_scan(heads["t1"]))
    alone = load(scans[["lesion"]], anchor=scans)
    assert_array_equal(alone[0][0], load(scans)[0][0])
    with pytest.raises(ScanError, match="no intensity scan to align it by"):
        load(scans[["lesion"]])


def test_a_mask_in_mni_space_stays_there(heads, tissues):
    mask = nib.Nifti1Image(tissues[3].astype(np.uint8), template().affine)
    for scans in table(lesion=mask), table(lesion=mask, t1=heads["t1"]):
        stack = load(scans)
        assert_allclose(centre(stack[0][0] ** 2, stack.grid.space), LESION, atol=0.1)


def test_pictures_are_not_aligned(head):
    slices = pd.DataFrame({"a": scan_column(head[0].T)})
    assert ScanLoader(align="mni").fit(slices).grid_ == ScanLoader().fit(slices).grid_
    with pytest.raises(ScanError, match="cannot be aligned"):
        load(pd.DataFrame({"a": scan_column([head[0]])}))
    with pytest.raises(ValueError, match="align must be"):
        ScanLoader(align=True).fit(slices)


def test_a_head_that_cannot_be_aligned_is_named(heads):
    voxels = heads["t1"].get_fdata()
    noise = np.random.default_rng(0).normal(100, 9, SHAPE)
    scans = scan_column([voxels, voxels[:, ::-1, ::-1], noise], AFFINE)
    with pytest.raises(ScanError, match="'t1' of b, c: could not be aligned") as caught:
        load(pd.DataFrame({"t1": scans}, index=list("abc")))
    assert list(caught.value.problems) == [1, 2]


def test_a_truncated_head_is_called_so(heads, tmp_path):
    heads["t1"].to_filename(path := tmp_path / "t1.nii.gz")
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(ScanError, match="truncated"):
        load(table(t1=path))


def test_a_bad_start_is_retried(heads, monkeypatch):
    starts, tried = _register._starts, []

    def bad_first(head):
        for view, pose in starts(head):
            tried.append(pose)
            yield view, pose @ np.diag([1, -1, -1, 1]) if len(tried) == 1 else pose

    monkeypatch.setattr(_register, "_starts", bad_first)
    found = _register.register(Source(heads["t1"]).decode(), SIZE * np.eye(3), False)
    assert_allclose(
        apply_affine(AFFINE @ found, LESION), apply_affine(TO_WORLD, LESION), atol=2
    )
    assert len(tried) == 2


@pytest.fixture
def registered(monkeypatch, tmp_path):
    """The registrations made, starting from an empty cache."""
    calls = []
    monkeypatch.setenv("SKDTM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(_align, "_known", {})
    monkeypatch.setattr(
        _align, "register", lambda *x: calls.append(x) or _register.register(*x)
    )
    return calls


def test_a_scan_is_registered_once_whatever_its_name_and_header(
    heads, write_scan, registered, tmp_path
):
    expected = load(table(t1=write_scan(heads["t1"])))[0]
    _align._known.clear()  # as in a later command
    moved = write_scan(heads["t1"].get_fdata(), from_matvec(TURN, [150, 0, 9]) @ AFFINE)
    assert_allclose(load(table(t1=moved))[0], expected, atol=1e-2)
    assert len(registered) == 1
    (entry,) = tmp_path.glob("cache/transforms/*.txt")
    assert np.loadtxt(entry).shape == (4, 4)

    _align._known.clear()
    entry.write_text("0.3 0.")
    assert_array_equal(load(table(t1=heads["t1"]))[0], expected)
    assert len(registered) == 2


def test_a_scan_that_another_worker_has_is_left_to_it(heads, registered, tmp_path):
    source = Source(heads["t1"])
    expected = _align.from_template(source)
    _align._known.clear()
    (entry,) = tmp_path.glob("cache/transforms/*.txt")
    with (
        FileLock(entry.with_name(f"{entry.name[:2]}.lock")),
        pytest.raises(_align.BusyError),
    ):
        _align.from_template(source, wait=False)
    assert_array_equal(_align.from_template(source), expected)


def test_threads_find_the_same_transforms(heads, registered, tmp_path, monkeypatch):
    scans, results = pd.DataFrame({"t1": pd.Series(heads, dtype=object)[:3]}), []
    for n_threads in 1, 3:
        _align._known.clear()
        monkeypatch.setenv("SKDTM_CACHE_DIR", str(tmp_path / str(n_threads)))
        with threadpool_limits(n_threads):
            stack = load(scans)
        results.append([stack.affine(row) for row in range(3)])
    assert len(registered) == 6
    assert_array_equal(*results)


def test_an_unusable_cache_only_costs_time(heads, registered, tmp_path):
    (tmp_path / "cache").touch()
    assert load(table(t1=heads["t1"]))[0].any()
    assert len(registered) == 1


def test_unaligned_scans_have_no_place_in_the_template(heads):
    with pytest.raises(ScanError, match="align='mni'"):
        load(table(t1=heads["t1"]), None).to_template(0, np.zeros(GRID))


def test_real_heads_cover_the_template_s_brain(shared_data):
    files = sorted((shared_data / "ixi" / "t1").iterdir())[:3]
    stack = load(pd.DataFrame({"t1": files}))
    expected = (
        resample_from_to(
            template_brain(), (GRID, np.array(stack.grid.space)), 0
        ).get_fdata()
        > 0
    )
    for row, file in enumerate(files):
        brain = stack.onto_grid(row, file.parents[1] / "labels" / file.name) > 0
        assert 2 * (brain & expected).sum() / (brain.sum() + expected.sum()) > 0.9


def test_real_sequences_of_one_patient_agree_on_the_pose(shared_data):
    files = sorted((shared_data / "isles22_cases").glob("*.nii.gz"))[:3]
    stack = load(pd.DataFrame({"scan": files}))
    places = [
        apply_affine(stack.affine(row), [[9, 12, 20], [28, 34, 24]]) for row in range(3)
    ]
    assert np.ptp(places, axis=0).max() < 4
