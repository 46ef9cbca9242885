import json

import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import volseg
from volseg import InputError
from volseg.apps.stereo.paper import PaperMatcher
from volseg.io.arrays import origin_of


def texture(shape, seed):
    noise = np.random.default_rng(seed).normal(size=(*shape, 3))
    return (128 + 200 * ndimage.gaussian_filter(noise, (1.2, 1.2, 0))).clip(0, 255)


def scene(shape=(70, 160), back=3.0, front=12, seed=0):
    """A card before a wall: the views, and the left one's disparity."""
    wall, card = texture(shape, seed), texture(shape, seed + 1) * (1, 0.5, 0.4)
    right, truth = ndimage.shift(wall, (0, -back, 0), mode="mirror"), np.full(shape, float(back))
    rows, start, stop = slice(shape[0] // 4, -shape[0] // 4), shape[1] // 2, 3 * shape[1] // 4
    wall[rows, start:stop] = right[rows, start - front : stop - front] = card[rows, start:stop]
    truth[rows, start:stop] = front
    return wall.round().astype(np.uint8), right.round().clip(0, 255).astype(np.uint8), truth


def wrong(result, truth):
    return (~(np.abs(result.disparity.values - truth) <= 1)).mean()


@settings(max_examples=10)
@given(
    lowest=st.integers(-20, 10),
    count=st.integers(2, 24),
    block=st.tuples(st.integers(25, 70), st.integers(90, 200)),
    seed=st.integers(0, 9),
)
def test_blocks_equal_the_whole(lowest, count, block, seed):
    # Plain, noisy views leave long gaps, where the answer depends on distant pixels.
    random = np.random.default_rng(seed)
    views = np.array(scene((110, 640), seed=seed)[:2]) * (texture((110, 640), 7)[..., :1] > 140)
    views = random.normal(views, 3)
    views[0, 50, 200:204] = views[1, 30:33, 300] = np.nan
    whole, cut = (
        volseg.stereo(*views, lowest + count, min_disparity=lowest, axes="yxc", block=size)
        for size in (999, block)
    )
    xr.testing.assert_identical(cut.compute(), whole := whole.compute())
    np.testing.assert_array_equal(np.isnan(whole.disparity), np.isnan(views[0, ..., 0]))


def test_the_maps_of_a_card_before_a_wall():
    left, right, truth = scene(back=3.4)
    result = volseg.stereo(left, right, 20).compute()
    assert result.disparity.dtype == np.float32 and wrong(result, truth) < 0.01
    # The fit between layers leans towards whole pixels: it finds 3.2. With no fit, 0.4 is left.
    assert np.median(np.abs(result.disparity.values - truth)[truth < 4]) < 0.22
    hidden = np.s_[20:50, 73:78]
    assert result.occlusion[hidden].mean() > 0.9 and result.occlusion[:, 85:].mean() < 0.01
    assert result.confidence[hidden].mean() < 0.1 and result.confidence[:, 85:].mean() > 0.5
    assert result.confidence.min() >= 0 and result.confidence.max() <= 1
    assert result.preview.dims == ("y", "x", "c")
    assert result.preview[35, 100, 0] > result.preview[5, 100, 0]


@pytest.mark.parametrize("back", [3, 3.5])
def test_whole_and_half_pixels_are_found_closely(back):
    left, right, truth = scene(back=back)
    found = volseg.stereo(left, right, 20).disparity.values
    assert np.median(np.abs(found - truth)[truth < 4]) < 0.15


def test_negative_disparities_and_a_narrow_range():
    left, right, truth = scene(back=-6, front=4)
    assert wrong(volseg.stereo(left, right, 5, min_disparity=-8), truth) < 0.01
    left, right, truth = scene(back=20, front=27)
    assert wrong(volseg.stereo(left, right, 28, min_disparity=19), truth) < 0.01


@pytest.mark.parametrize(
    "change",
    [
        lambda left, right: (left * np.uint16(16), right * np.uint16(16)),
        lambda left, right: (left / 1e6 - 1, right / 1e6 - 1),
        lambda left, right: (left, right * np.uint16(257)),
        lambda left, right: (left, right // 2 + 9),
        lambda left, right: (left, right.mean(2, keepdims=True)),
    ],
)
def test_depth_exposure_and_colour_may_differ(change):
    left, right, truth = scene()
    assert wrong(volseg.stereo(*change(left, right), 20, axes="yxc"), truth) < 0.015


def test_a_stack_of_dask_arrays_is_matched_plane_by_plane(tmp_path):
    views = np.stack([scene(back=n)[:2] for n in (2, 6)], 1)[..., 0]
    left, right = (da.from_array(view, (1, 30, 70)) for view in views)
    truth = np.stack([scene(back=n)[2] for n in (2, 6)])
    result = volseg.stereo(left, right, 15, outputs="disparity")
    assert list(result) == ["disparity"] and wrong(result, truth) < 0.02
    volseg.save(result, tmp_path / "out.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), result.disparity)


@pytest.mark.parametrize("shape", [(1, 9), (9, 3), (2, 2)])
def test_tiny_views(shape):
    view = np.random.default_rng(0).random(shape)
    assert (volseg.stereo(view, view, 1).disparity == 0).all()


@pytest.mark.parametrize("refine", [False, True])
def test_the_papers_method_prunes_and_is_the_same_in_blocks(refine, monkeypatch):
    left, right, truth = scene((36, 200), back=1, front=4)
    left[:5, 150:156] = right[:5, 148:154]  # A third surface, too small to keep its layer.
    options = {"method": "paper", "refine": refine, "axes": "yxc"}
    whole = volseg.stereo(left, right, 5, **options).compute()
    assert set(np.unique(whole.disparity)) == {1, 4} and wrong(whole, truth) < 0.03
    monkeypatch.setattr("volseg.apps.stereo.recipe.PAPER_BLOCK", 100)
    xr.testing.assert_identical(volseg.stereo(left, right, 5, **options), whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"right": np.ones((20, 31))}, "the left view is 20 × 30, and the right view is 20 × 31"),
        ({"max_disparity": 30}, "30 pixels wide"),
        ({"min_disparity": -30}, "30 pixels wide"),
        ({"min_disparity": 5}, "no range"),
        ({"max_disparity": 4.5}, "whole numbers"),
        ({"left": np.eye(2, 3000), "right": np.eye(2, 3000), "max_disparity": 2000}, "1,024"),
        ({"right": np.ones((20, 30))}, "right view is constant"),
        ({"right": np.full((20, 30), np.nan)}, "no finite pixel"),
        ({"method": "best"}, "auto or paper"),
        ({"method": "paper", "outputs": "occlusion"}, "must be among"),
    ],
)
def test_bad_input(options, message):
    view = texture((20, 30), 0)[..., 0]
    with pytest.raises(InputError, match=message):
        volseg.stereo(**{"left": view, "right": view, "max_disparity": 5} | options)


def test_the_command(cli, refused, tmp_path):
    left, right, _ = scene()
    for name, view in {"left": left, "right": right, "small": right[1:]}.items():
        Image.fromarray(view).save(tmp_path / f"{name}.png")
    expected = volseg.stereo(left, right, 15, min_disparity=-2).compute()
    command = "stereo", "left.png", "right.png", "--max-disparity", 15, "--min-disparity", -2
    cli(*command, "-o", "out.tif", "--block", 50)
    cli(*command, "-o", "out.zarr", "--precision", "float32")
    for name, values in expected.items():
        beside = "out.tif" if name == "disparity" else f"out_{name}.tif"
        for path in (beside, "out.zarr" if name == "disparity" else f"out.zarr/{name}"):
            stored = volseg.open(tmp_path / path).transpose(*values.dims)
            np.testing.assert_array_equal(stored, values)
    assert "Use .tif" in refused(*command, "-o", "new.png")
    assert "small.png" in refused("stereo", "left.png", "small.png", *command[3:], "-o", "new.tif")
    assert "--memory" in refused(*command, "-o", "new.tif", "--memory", "20MB")


def test_middlebury_reaches_its_figures(data):
    scores = []
    for name, scale, highest in (
        ("tsukuba", 16, 15),
        ("venus", 8, 19),
        ("teddy", 4, 59),
        ("cones", 4, 59),
    ):
        folder = data / "middlebury" / name
        truth, visible = (
            np.asarray(Image.open(folder / f"{n}.png")) for n in ("disparity", "nonocc")
        )
        result = volseg.stereo(folder / "left.png", folder / "right.png", highest)
        bad = np.abs(result.disparity.values - truth / scale) > 1
        scores.append((bad[visible > 0].mean(), bad[truth > 0].mean()))
    assert (np.mean(scores, 0) < (0.025, 0.053)).all()


def test_a_resumed_run_counts_only_what_was_left(cli, tmp_path, monkeypatch):
    views = scene((20, 600))[:2]
    for name, view in zip(("left.png", "right.png"), views, strict=True):
        Image.fromarray(view).save(tmp_path / name)
    expected = volseg.stereo(*views, 13, method="paper", axes="yxc")
    counted, count = [], PaperMatcher.count

    def stopping(matcher, *arguments):
        counted.append(bool(matcher.bins))
        if len(counted) == 4:
            raise KeyboardInterrupt
        return count(matcher, *arguments)

    monkeypatch.setattr(PaperMatcher, "count", stopping)
    options = "--max-disparity", 13, "--method", "paper", "--workers", 1
    command = "stereo", "left.png", "right.png", "-o", "out.zarr", *options
    cli(*command, status=130)
    cli(*command)
    # Each pass has two cells, and the first is not repeated.
    assert counted[:4] == [False, False, True, True] and all(counted[4:])
    stored = xr.open_zarr(tmp_path / "out.zarr")
    np.testing.assert_array_equal(stored.disparity, expected.disparity)
    layers = origin_of(expected.disparity).maker.fitted.model.matcher.disparities
    assert stored.attrs["volseg"]["layers"] == list(layers) and len(layers) < 14


def test_a_resumed_run_has_the_same_exposure():
    left, right, _ = scene()
    fitted = origin_of(volseg.stereo(left, right // 2, 9).disparity).maker.fitted
    stored = json.loads(json.dumps(fitted.record(), allow_nan=False))
    resumed = fitted.recipe.restore(stored, None).exposure
    joined = np.dstack([left, right]).transpose(2, 0, 1)
    np.testing.assert_array_equal(resumed.views(joined), fitted.model.exposure.views(joined))
