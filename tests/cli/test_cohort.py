import csv
from pathlib import Path

import nibabel as nib
import numpy as np
from support import noisy

import volseg


def save(name, values):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(values, np.diag([2.0, 1, 1, 1]))
    image.header.set_xyzt_units("mm")
    nib.save(image, name)
    return name


def table():
    with Path("out/volumes.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_each_keeps_names_goes_on_past_a_failure_and_skips_finished_work(cli):
    names = [save(f"sub-0{n}/anat/sub-0{n}_T1w.nii.gz", noisy(seed=n)) for n in (1, 2, 3)]
    Path(names[1]).write_bytes(Path(names[1]).read_bytes()[:2000])
    command = "segment", *names, "--each", "-o", "out", "--classes", 3
    assert names[1] in cli(*command, status=2).err
    assert [row["status"][:6] for row in table()] == ["done"] * 3 + ["failed"] + ["done"] * 3
    first = Path("out/sub-01_T1w.nii.gz")
    written = first.stat().st_mtime_ns
    save(names[1], noisy(seed=2))
    assert "already finished" in cli(*command).out
    assert first.stat().st_mtime_ns == written and len(table()) == 9
    counts = np.bincount(np.asarray(nib.load(first).dataobj).ravel())[1:]
    assert [float(row["volume"]) for row in table()[:3]] == (2 * counts).tolist()
    assert table()[0]["unit"] == "mm^3"


def test_each_tells_equal_names_apart_and_shares_a_model_and_finds_masks(cli):
    names = [save(f"{folder}/t1.nii.gz", noisy(seed=n)) for n, folder in enumerate("ab")]
    for folder, edge in (("a", 3), ("b", 5)):
        inside = np.zeros(noisy().shape, np.uint8)
        inside[edge:] = 1
        save(f"{folder}/t1_mask.nii.gz", inside)
    cli("fit", names[0], "-o", "model.json", "--classes", 3)
    options = "--model", "model.json", "--mask", "{folder}/{stem}_mask.nii.gz", "--suffix", ".zarr"
    cli("segment", "*/t1.nii.gz", "--each", "-o", "out", *options)
    model = volseg.Model.from_json(Path("model.json").read_text())
    for folder in "ab":
        alone = volseg.segment(f"{folder}/t1.nii.gz", model, mask=f"{folder}/t1_mask.nii.gz")
        np.testing.assert_array_equal(volseg.open(f"out/{folder}/t1.zarr"), alone.label)


def test_a_file_name_is_no_formula_in_the_table(cli):
    cli("segment", save('=SUM(1,"2").nii', noisy()), "--each", "-o", "out", "--classes", 2)
    assert table()[0]["image"] == '\'=SUM(1,"2").nii'


def test_each_never_writes_over_its_inputs(cli, refused):
    name = save("scans/a.nii", noisy())
    options = "--each", "-o", "scans", "--classes", 2, "--overwrite"
    assert "input" in refused("segment", name, *options)
