import re
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from tests.cli.helpers import IMAGE, TABLE, rewrite
from tests.heads import head, image, lesion, moved


def test_check_describes_a_sound_cohort(stroke, run):
    rewrite(lambda t: t.assign(side=["L", "left", "R"] * 16, stage=["I", "II"] * 24))
    features = "sex,poor_outcome,side,stage"
    output = run(f"check {TABLE} --target mrs --features {features} {IMAGE}")
    assert "'side' has the levels 'L' and 'left', which" in output
    assert output.count("has the levels") == 1 and "is ready" not in output
    assert f"M ({(stroke['sex'] == 'M').sum()})" in output
    assert "8x8x8" in output
    assert "'poor_outcome' nearly determines the outcome" in output


def test_check_lists_every_fault(stroke, fail):
    rewrite(lambda t: t.assign(lab=["<5", *range(47)], onset="03/04/2021"))
    shutil.copy(stroke["dwi"].iloc[0], stroke["dwi"].iloc[1])
    line = f"check {TABLE} --target mrs --features lab,onset {IMAGE}"
    output = fail(line)
    assert f"'lab' holds '<5' in row {stroke.index[0]}" in output
    assert "'onset' holds '03/04/2021'" in output
    assert f"belong to {stroke.index[0]} and {stroke.index[1]}" in output
    Path(stroke["dwi"].iloc[2]).write_bytes(b"")
    assert f"'dwi' of {stroke.index[2]}" in fail(line)


LINE = "check slides.csv --target poor --features a,b,c"


@pytest.fixture
def slides(tmp_path, monkeypatch):
    patient = np.arange(90) % 60
    values = np.random.default_rng(0).normal(size=(60, 3))[patient]
    table = pd.DataFrame(values, columns=list("abc")).assign(
        slide=[f"s{row}" for row in range(90)],
        case=[f"p{number}" for number in patient],
        hospital=[f"h{number % 3}" for number in patient],
        poor=patient % 2,
    )
    monkeypatch.chdir(tmp_path)
    table.to_csv("slides.csv", index=False)


def test_repeated_values_are_named(slides, run):
    output = run(f"{LINE} --id slide")
    assert "belong to 60 patients" in output
    assert "too detailed for chance, belong to s0 and s60" in output


def test_repeats_under_one_id_raise_no_doubt(slides, run):
    output = run(f"{LINE} --id case --repeated")
    assert "belong to 60 patients" in output
    assert "Look into" not in output


def test_hospitals_are_not_called_patients(slides, run):
    output = run(f"{LINE} --id slide --group hospital")
    assert "belong to 3 groups" in output
    assert "patients" not in output


@pytest.fixture
def lesions(tmp_path, monkeypatch):
    """Thirty heads with lesions in MNI space, and a way to replace a scan."""
    rng = np.random.default_rng(0)
    monkeypatch.chdir(tmp_path)
    ids = [f"p{i}" for i in range(29)] + ["<b>&"]
    for name in ids:
        image(head(rng)).to_filename(f"{name}_t1.nii")
        image(lesion(rng, rng.uniform(0.2, 0.3))).to_filename(f"{name}_lesion.nii")
    table = pd.DataFrame({"participant_id": ids, "age": rng.normal(68, 12, 30).round()})
    table.to_csv(TABLE, sep="\t", index=False)
    return rng


MASKS = f"check {TABLE} --features age --image 'lesion={{participant_id}}_lesion.nii'"
BOTH = f"{MASKS} --image 't1={{participant_id}}_t1.nii'"


def test_a_sound_cohort_is_ready_without_a_target(lesions, run):
    output = run(BOTH)
    assert "Scans in MNI space" in output
    assert output.endswith("The cohort is ready.\n")


def test_odd_patients_are_named_and_come_first_on_the_page(lesions, fail):
    image(~lesion(lesions)).to_filename("p3_lesion.nii")
    image(lesion(lesions, 0.3)[..., ::-1]).to_filename("p7_lesion.nii")
    image(lesion(lesions), moved((0, 100, 0))).to_filename("p11_lesion.nii")
    Path("p20_lesion.nii").write_bytes(b"")
    rewrite(lambda t: t.assign(age=t["age"].mask(t.index == 15, 768)))
    output = fail(f"{MASKS} --out qc")
    for line in ("p3: .*inverted", "p7: .*upside", "p11: .*100 mm", "p15: is 768"):
        assert re.search(line, output)
    page = Path("qc/check.html").read_text("utf-8")
    order = re.findall("<h3>(.*?)</h3>", page)
    assert set(order[:5]) == {"p3", "p7", "p11", "p15", "p20"}
    assert len(order) == 30 and "&lt;b&gt;&amp;" in order
    assert page.count('src="data:image/jpeg') == 29 + 1
    assert "shows patients" in page and "http" not in page.replace("http-equiv", "")
    volume = nib.load("p0_lesion.nii").get_fdata().sum() * 0.512
    assert (
        f"lesion: {volume:.0f} mL" in page.partition("<h3>p0<")[2].partition("<h3>")[0]
    )


def test_an_upside_down_scan_is_not_called_ready(lesions, run):
    image(head(lesions)[..., ::-1]).to_filename("p4_t1.nii")
    output = run(BOTH)
    assert "'t1' of p4: looks upside down" in output
    assert "ready" not in output


def test_scans_from_the_scanner_do_not_share_a_space(lesions, run):
    for path in Path().glob("*_t1.nii"):
        affine = moved(lesions.normal(0, 15, 3), lesions.normal(0, 8))
        image(head(lesions), affine, "scanner").to_filename(path)
    output = run(f"check {TABLE} --image 't1={{participant_id}}_t1.nii'")
    assert "do not share a space" in output
    assert "'t1' of" not in output
