import numpy as np
import pytest
import tifffile
from painting import grains, labels_of, twins
from PIL import Image
from support import labels_at, write_zarr

import volseg
from volseg.io.output.shards import ShardSink

RUN = "segment", "scan.zarr", "--scribbles", "strokes.tif"


@pytest.fixture
def scene(tmp_path):
    image, truth, strokes = grains()
    write_zarr(tmp_path / "scan.zarr", image, (4, 32, 32))
    tifffile.imwrite(tmp_path / "strokes.tif", strokes * 10)
    return image, truth * 10, strokes * 10


@pytest.mark.parametrize("method", ["auto", "msl"])
def test_segment_save_the_model_and_apply_it(cli, scene, tmp_path, method):
    image, _, strokes = scene
    options = "--method", method, "--save-model", "model.json", "--block", 29, "--probabilities"
    printed = cli(*RUN, "-o", "out.zarr", *options).out
    assert ("Confidence" if method == "msl" else "held-out") in printed and "\n30 " in printed
    assert np.array_equal(labels_at("out.zarr"), labels_of(image, strokes, method=method))
    cli("fit", *RUN[1:], "-o", "fitted.json", "--method", method)
    text = (tmp_path / "model.json").read_text()
    assert (tmp_path / "fitted.json").read_text() == text
    other = grains(seed=1)[0]
    tifffile.imwrite("other.tif", other)
    expected = volseg.segment(other, volseg.ScribbleModel.from_json(text)).label
    for model in ("model.json", "out.zarr"):
        cli("segment", "other.tif", "--model", model, "-o", "again.zarr", "--overwrite")
        assert np.array_equal(labels_at("again.zarr"), expected)
    assert cli("info", "out.zarr").out


def test_each_photograph_with_its_own_layer_or_one_model(cli, tmp_path):
    for seed in range(2):
        image, truth, strokes = twins(seed)
        Image.fromarray(image).save(f"{seed}.png")
        paints = np.uint8([[0, 0, 0, 0], [0, 0, 255, 255], [255, 0, 0, 255]])
        Image.fromarray(paints[strokes]).save(f"{seed}_strokes.png")
    cli("segment", "0.png", "1.png", "--each", "--scribbles", "{stem}_strokes.png", "-o", "own")
    assert (np.asarray(Image.open("own/1.png")) == truth).mean() > 0.99
    assert "#ff0000" in cli("segment", "1.png", "--model", "own/0.png", "-o", "one.png").out
    cli("segment", "0.png", "1.png", "--each", "--model", "own/0.png", "-o", "shared")
    assert np.asarray(Image.open("shared/1.png"))[48, [40, 80, 120]].tolist() == [2, 1, 2]


def test_a_run_resumes_with_its_model_but_not_with_other_strokes(cli, scene, monkeypatch):
    image, _, strokes = scene
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr(ShardSink, "write", lambda *arguments: 1 / 0)
        volseg.save(volseg.segment("scan.zarr", scribbles="strokes.tif"), "out.zarr")
    tifffile.imwrite("more.tif", np.roll(strokes, 1, 0))
    assert "scribbles" in cli(*RUN[:3], "more.tif", "-o", "out.zarr", status=2).err
    expected = labels_of(image, strokes)
    monkeypatch.delattr("volseg.apps.scribbles.fused.FusedClassifier.learnt")
    assert "unfinished" in cli(*RUN, "-o", "out.zarr").out
    assert np.array_equal(labels_at("out.zarr"), expected)


def test_a_cluster_gives_the_same_labels(scene, tmp_path, request):
    expected = labels_of(scene[0], scene[2])
    request.getfixturevalue("client")
    result = volseg.segment(tmp_path / "scan.zarr", scribbles=tmp_path / "strokes.tif", block=30)
    volseg.save(result, tmp_path / "out.zarr")
    assert np.array_equal(labels_at(tmp_path / "out.zarr"), expected)
    assert np.array_equal(result.label, expected)


def test_a_dry_run_plans_within_the_budget(cli, scene, tmp_path):
    assert "Halo" in cli(*RUN, "-o", "out.zarr", "--dry-run", "--memory", "1GB").out
    assert not (tmp_path / "out.zarr").exists()


def test_refusals(refused, scene):
    strokes = scene[2]
    files = {
        "none": 0 * strokes,
        "one": strokes == 20,
        "small": strokes[:, :30],
        "mask": strokes != 20,
    }
    for name, values in files.items():
        tifffile.imwrite(f"{name}.tif", values.astype("uint8"))
    for name, cause in {
        "none.tif": "no strokes in none.tif",
        "one.tif": "only one class in one.tif",
        "small.tif": "small.tif is 10 × 30 × 56",
        "gone.tif": "gone.tif",
        "gone.json": "gone.json does not exist",
    }.items():
        assert cause in refused(*RUN[:3], name, "-o", "out.zarr")
    for options, cause in {
        ("--classes", 3): "Give exactly one of",
        ("--method", "gmm"): "auto or msl",
        ("--filter", "box:1"): "goes with --method msl",
        ("--noise", 3): "--noise goes with --classes",
        ("--report", "page.html"): "--report goes with --classes",
        ("--mask", "mask.tif"): "class 20 in strokes.tif lies outside the mask",
        ("--save-model", "strokes.tif"): "strokes.tif",
    }.items():
        assert cause in refused(*RUN, "-o", "out.zarr", *options)
    assert "{stem}" in refused(*RUN, "-o", "folder", "--each")
    assert "strokes.tif" in refused(*RUN, "-o", "strokes.tif", "--overwrite")
    with pytest.raises(volseg.InputError, match="exactly one of"):
        volseg.segment(scene[0], scribbles=strokes, classes=3)
