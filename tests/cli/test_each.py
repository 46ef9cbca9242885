"""--each on every command: each image's result is what the command gives for it alone."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import noisy

import volseg
from volseg.cli import app

SHAPE = 40, 56


@pytest.fixture
def scans(cli):
    """Two images, each with a mask, strokes, a right view and two layers; and a broken file."""
    for seed, stem in enumerate("ab"):
        image = noisy((1, *SHAPE), seed=seed)[0]
        share = (image - image.min()) / np.ptp(image)
        strokes = (1 + (share > 0.5)) * (np.arange(SHAPE[1]) % 7 == 0)
        files = {
            "scans": image,
            "masks": np.tri(*SHAPE, 10 + 9 * seed, np.uint8),
            "strokes": strokes.astype(np.uint8),
            "right": np.roll(image, -2 - seed, 1),
        }
        for folder, values in files.items():
            Path(folder).mkdir(exist_ok=True)
            tifffile.imwrite(f"{folder}/{stem}.tif", values)
        layers = np.array([1 - share, share], np.float32)
        Path("layers").mkdir(exist_ok=True)
        tifffile.imwrite(f"layers/{stem}.tif", layers, imagej=True, metadata={"axes": "CYX"})
    for folder in ("scans", "layers"):
        Path(folder, "a_broken.tif").write_bytes(b"II*\0")


def statuses(table):
    with Path("out", table).open(newline="") as file:
        return {Path(row["image"]).stem: row["status"][:4] for row in csv.DictReader(file)}


MASK = "--mask {folder}/../masks/{stem}.tif"


@pytest.mark.parametrize(
    ("command", "table"),
    [
        ("convert scans/*.tif", "jobs.csv"),
        (f"denoise scans/*.tif {MASK}", "jobs.csv"),
        ("stereo scans/*.tif right/{stem}.tif --max-disparity 6", "jobs.csv"),
        (
            f"decide layers/*.tif {MASK} --filter path:2,contrast=900 --guide scans/{{stem}}.tif",
            "volumes.csv",
        ),
        (f"segment scans/*.tif {MASK} --scribbles strokes/{{stem}}.tif", "volumes.csv"),
    ],
)
def test_each_image_gets_the_result_that_it_would_alone(cli, scans, command, table):
    assert "a_broken.tif" in cli(*command.split(), "--each", "-o", "out", status=2).err
    assert statuses(table) == {"a": "done", "a_broken": "fail", "b": "done"}
    for stem in "ab":
        alone = command.replace("*", stem).replace("{stem}", stem).replace("{folder}/../", "")
        cli(*alone.split(), "-o", f"{stem}.tif")
        np.testing.assert_array_equal(volseg.open(f"out/{stem}.tif"), volseg.open(f"{stem}.tif"))
    again = cli(*command.split(), "--each", "-o", "out", status=2)
    assert again.out.count("already finished") == 2


def test_fit_writes_a_model_an_image_and_keeps_one_that_would_differ(cli, scans):
    command = "fit", "scans/?.tif", "--each", "-o", "out", *MASK.split(), "--classes"
    cli(*command, 2)
    for stem in "ab":
        model = volseg.fit(f"scans/{stem}.tif", 2, mask=f"masks/{stem}.tif")
        assert Path(f"out/{stem}.json").read_text() == model.to_json()
    assert model.verdict in Path("out/jobs.csv").read_text()
    cli(*command, 2)
    assert "--overwrite" in cli(*command, 3, status=2).err
    assert Path("out/b.json").read_text() == model.to_json()


def test_info_describes_each_and_goes_on_past_a_failure(cli, refused, scans):
    lines = cli("info", "scans/*.tif", "--each", "--json", status=2).out.splitlines()
    found = {Path(facts["path"]).name: facts["shape"] for facts in map(json.loads, lines)}
    assert found == {"a.tif": [*SHAPE], "b.tif": [*SHAPE]}
    assert "--each" in refused("info", "scans/a.tif", "scans/b.tif")


def test_stereo_writes_floats_for_pictures_and_needs_a_right_view_for_each(cli, refused):
    scene = np.random.default_rng(0).integers(256, size=SHAPE, dtype=np.uint8)
    Image.fromarray(scene).save("a.png")
    Image.fromarray(np.roll(scene, -3, 1)).save("a_right.png")
    options = "--each", "-o", "out", "--max-disparity", 6
    assert "{stem}" in refused("stereo", "a.png", "a_right.png", *options)
    cli("stereo", "a.png", "{stem}_right.png", *options)
    assert np.median(volseg.open("out/a.tif").values).round() == 3


def test_a_wrong_option_is_refused_once_and_before_any_image(refused, scans):
    assert "coupling" in refused(
        "segment", "scans/*.tif", "--each", "-o", "out", "--classes", 2, "--coupling", 1000
    )


def test_every_command_that_takes_images_has_it(cli):
    commands = [name for name in app if name[0] != "-"]
    assert [name for name in commands if "--each " not in cli(name, "--help").out] == ["demo"]
