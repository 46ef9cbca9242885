"""Stereo pairs with true disparity: Middlebury's, rescaled ones, and rendered ones."""

from dataclasses import dataclass

import numpy as np
from image_scores import DISPARITY_SCALES, read_array
from measure import data_folder
from PIL import Image
from scipy import ndimage
from skimage import data as samples

RANGES = {"tsukuba": 15, "venus": 19, "teddy": 59, "cones": 59}


@dataclass(frozen=True)
class Scene:
    name: str
    left: np.ndarray  # (y, x, 3) uint8
    right: np.ndarray
    truth: np.ndarray  # NaN where it is not known
    visible: np.ndarray  # known, and seen in both views
    highest: int

    def bad(self, disparity: np.ndarray, threshold: float = 1.0) -> tuple[float, float]:
        """The percentage of wrong pixels among the visible ones, and among all known ones."""
        wrong = ~(np.abs(disparity - self.truth) <= threshold)
        return 100 * wrong[self.visible].mean(), 100 * wrong[np.isfinite(self.truth)].mean()


def middlebury(name: str) -> Scene:
    left, right, truth, visible = (
        read_array(data_folder() / "middlebury" / name / f"{part}.png")
        for part in ("left", "right", "disparity", "nonocc")
    )
    disparity = np.where(truth > 0, truth / DISPARITY_SCALES[name], np.nan)
    return Scene(name, left, right, disparity, (visible == 255) & (truth > 0), RANGES[name])


def motorcycle() -> Scene:
    """From Middlebury's 2014 set, as scikit-image ships it. Occlusions follow from the truth."""
    left, right, truth = samples.stereo_motorcycle()
    truth = np.where(np.isfinite(truth), truth, np.nan)
    there = np.arange(truth.shape[1]) - truth
    nearest = np.fmin.accumulate(there[:, ::-1], axis=1)[:, ::-1]
    return Scene("motorcycle", left, right, truth, (there >= 0) & (there < nearest + 0.5), 63)


def enlarged(scene: Scene, factor: int) -> Scene:
    size = factor * scene.truth.shape[1], factor * scene.truth.shape[0]
    left, right = (
        np.asarray(Image.fromarray(view).resize(size, Image.Resampling.BICUBIC))
        for view in (scene.left, scene.right)
    )
    truth, visible = (a.repeat(factor, 0).repeat(factor, 1) for a in (scene.truth, scene.visible))
    name, highest = f"{scene.name} × {factor}", factor * (scene.highest + 1) - 1
    return Scene(name, left, right, factor * truth, visible, highest)


def rendered(
    name: str,
    seed: int,
    shape: tuple[int, int] = (360, 480),
    highest: int = 63,
    slant: float = 0.05,
    contrast: float = 1.0,
    noise: float = 1.5,
    exposure: float = 1.0,
) -> Scene:
    """A wall, a floor and ten slanted cards, papered with photographs at this much contrast."""
    random, (height, width) = np.random.default_rng(seed), shape
    photos = [samples.astronaut(), samples.coffee(), samples.chelsea(), samples.rocket()]
    photos += [np.dstack([grey()] * 3) for grey in (samples.brick, samples.gravel, samples.grass)]
    y, x = np.mgrid[:height, : 2 * width].astype(float)
    x = x / 2 - 0.25  # Two samples a pixel blend the edges, as a sensor does.
    views, depths = np.zeros((2, *x.shape, 3)), np.full((2, *x.shape), -np.inf)
    for card in range(12):
        centre, radii = random.uniform(0.1, 0.9, 2) * shape, random.uniform(0.06, 0.22, 2) * height
        level, turn = random.uniform(0.3, 0.85) * highest, random.uniform(0, np.pi)
        down, across = random.uniform(-1, 1, 2) * min(slant, 0.09 * highest / radii.max())
        if card == 0:
            centre, level = np.array(shape) / 2, 0.2 * highest
            down, across = 0, random.uniform(-1, 1) * min(slant, 0.3 * highest / width)
        elif card == 1:
            centre, level, across = (height, 0), 0.95 * highest, 0
            down = max(slant, 1.5 * highest / height)
        photo, tint = photos[random.integers(len(photos))], random.uniform(50, 200, 3)
        paper = tint + contrast * random.uniform(0.4, 1) * (photo - photo.mean((0, 1)))
        corner, power = random.uniform(0, 300, 2), random.choice([1.0, 2.0, 8.0])
        plane = level + down * (y - centre[0]) - across * centre[1]
        for view, depth, own in zip(views, depths, (x, (x + plane) / (1 - across)), strict=True):
            disparity = plane + across * own
            turned = (own - centre[1] + 1j * (y - centre[0])) * np.exp(1j * turn)
            outline = (
                np.abs(turned.real / radii[0]) ** power + np.abs(turned.imag / radii[1]) ** power
            )
            shown = (disparity > depth) & ((outline < 1) | (card < 2))
            places = y[shown] + corner[0], own[shown] + corner[1]
            for channel in range(3):
                colours = ndimage.map_coordinates(
                    paper[..., channel], places, order=1, mode="mirror"
                )
                view[shown, channel] = colours
            depth[shown] = disparity[shown]
    views = views.reshape(2, height, width, 2, 3).mean(3) * np.reshape([1, exposure], (2, 1, 1, 1))
    left, right = random.normal(views, noise).round().clip(0, 255).astype(np.uint8)
    truth = depths[0].reshape(height, width, 2).max(2)
    there = np.rint(2 * (np.arange(width) - truth) + 0.5).astype(int)
    front = np.take_along_axis(depths[1], there.clip(0, 2 * width - 1), 1)
    return Scene(name, left, right, truth, (there >= 0) & (front < truth + 1), highest)


def rendered_kinds(seed: int) -> list[Scene]:
    kinds: dict[str, dict] = {
        "slanted": {"slant": 0.5, "highest": 95},
        "plain": {"contrast": 0.15},
        "plain, slanted": {"contrast": 0.2, "slant": 0.35},
        "noisy, darker right": {"noise": 5, "exposure": 0.85},
        "wide": {"shape": (540, 800), "highest": 191, "slant": 0.2, "contrast": 0.5},
    }
    return [rendered(name, seed + n, **kind) for n, (name, kind) in enumerate(kinds.items())]
