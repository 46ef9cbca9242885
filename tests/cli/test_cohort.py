import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
from support import noisy

import volseg
from volseg.cli import jobs
from volseg.cli.cohort_table import add_rows, read_rows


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


def rows_by_image():
    return [(Path(row["image"]).name, row["status"][:4], row["class"]) for row in table()]


def done(image, classes=2):
    return [(image, "done", str(label)) for label in range(1, classes + 1)]


def test_later_batches_keep_the_rows_of_earlier_ones(cli, tmp_path, monkeypatch):
    for seed, name in enumerate(["a.nii", "b.nii", "other/a.nii"]):
        save(name, noisy((4, 30, 41), seed=seed))
    cli("segment", "a.nii", "--each", "-o", "out", "--classes", 2)
    first = table()
    cli("segment", "b.nii", "--each", "-o", tmp_path / "out", "--classes", 2)
    assert table()[:2] == first and rows_by_image() == done("a.nii") + done("b.nii")
    with monkeypatch.context() as patch:
        patch.chdir("other")
        cli("segment", "../a.nii", "--each", "-o", "../out", "--classes", 3, "--overwrite")
    assert rows_by_image() == done("a.nii", 3) + done("b.nii")
    for _ in range(2):  # The name is taken, so the first image's result and rows stay.
        cli("segment", "other/a.nii", "--each", "-o", "out", "--classes", 3, status=2)
        assert rows_by_image() == [*done("a.nii", 3), ("a.nii", "fail", ""), *done("b.nii")]


def test_an_interrupted_batch_lists_what_it_finished(cli, monkeypatch):
    names = [save(name, noisy((4, 30, 41))) for name in ("a.nii", "b.nii")]
    carry_out = jobs.carry_out

    def stop_at_the_second(task, running):
        if Path("out/a.nii").exists():
            raise KeyboardInterrupt
        return carry_out(task, running)

    monkeypatch.setattr(jobs, "carry_out", stop_at_the_second)
    cli("segment", *names, "--each", "-o", "out", "--classes", 2, status=130)
    assert rows_by_image() == done("a.nii")


def test_batches_side_by_side_lose_no_row_and_no_column_of_the_user_s(tmp_path):
    path = tmp_path / "volumes.csv"
    path.write_text(f"image,output,status,group\nold,{tmp_path / 'old.nii'},done,control\n")

    def add(number):
        row = {"image": number, "output": str(tmp_path / f"{number}.nii"), "status": "done"}
        add_rows(path, list(row), [row])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(24)))
    rows = read_rows(path)
    assert {row["image"] for row in rows} == {"old", *map(str, range(24))}
    assert rows[0]["group"] == "control" and list(tmp_path.iterdir()) == [path]
