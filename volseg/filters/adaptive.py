"""Spatially adapting windows: their weights follow a guide (MSL eq. 21 to 23, 33 and 34).

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from volseg.core.frame import Frame, steps_within
from volseg.errors import InputError
from volseg.filters.base import BuiltinFilter, Halo, Size, Surroundings, Voxel
from volseg.filters.windows import GAUSSIAN_TRUNCATE, Gaussian, check_window, scaled_steps
from volseg.stats.softmax import softmax

RADIUS_WIDTHS = 2  # a window's radius, unless it is given
NOISE_CONTRAST = 3  # a contrast that is not given is this many times the image's noise
LIKELIHOOD_CONTRAST = 0.5
_PAIRS = np.triu_indices(3)


class GuidedFilter(BuiltinFilter):
    """A filter that reads the image, whose differences count in units of `contrast`."""

    contrast: float | None

    @property
    def uses_guide(self) -> bool:
        return True

    def check(self, guide: bool, noise: bool) -> None:
        if not self.uses_guide:
            return
        if not guide:
            raise InputError(f"The filter {self} follows an image. Give one as the guide.")
        if self.contrast is None and not noise:
            raise InputError(f"With no model of the noise, the filter {self} needs a contrast.")

    def _image(self, around: Surroundings) -> np.ndarray:
        self.check(around.image is not None, around.noise is not None)
        assert around.image is not None
        scale = np.reshape(self.contrast or np.multiply(around.noise or 1, NOISE_CONTRAST), -1)
        with np.errstate(over="ignore", invalid="ignore"):
            image = np.multiply(around.image, 1 / scale[:, None, None, None], dtype=np.float32)
        return np.nan_to_num(image, copy=False).clip(-1e15, 1e15, out=image)


class _AdaptiveWindow(GuidedFilter):
    width: Size
    radius: Size | None

    def halo(self, voxel: Voxel) -> Halo:
        return self._radius(voxel)

    def _radius(self, voxel: Voxel) -> Halo:
        if self.radius is not None:
            return check_window(tuple(map(int, voxel.count(self.radius))), self)
        widths = voxel.count(self.width)
        return check_window(tuple(math.ceil(RADIUS_WIDTHS * w - 1e-6) for w in widths), self)

    def _mean(
        self,
        layers: np.ndarray,
        around: Surroundings,
        guides: list[np.ndarray],
        tensor: np.ndarray | None = None,
    ) -> np.ndarray:
        """Weights are ``exp(-(|step / width|² + |Δ guides|² + stepᵀ tensor step) / 2)``."""
        from volseg.filters.adaptive_kernel import weighted_mean

        radius = self._radius(around.voxel)
        frame, steps = Frame.for_window(around.inside.shape, radius), steps_within(radius)
        distances = scaled_steps(steps, around.voxel.count(self.width))
        near = frame.allows(steps) & (distances <= GAUSSIAN_TRUNCATE**2 + 1e-9)
        steps, distances = steps[near], distances[near].astype(np.float32)
        guide = frame.holding(guides or [np.zeros(1)], np.nan)
        np.copyto(frame.voxels(guide[0]), np.nan, where=~around.inside)
        products = steps[:, _PAIRS[0]] * steps[:, _PAIRS[1]] * (2 - np.eye(3))[_PAIRS]
        result = frame.new(len(layers))
        weighted_mean(
            frame.holding(layers),
            guide,
            frame.new(0) if tensor is None else frame.holding(tensor),
            steps @ frame.strides,
            distances,
            np.ascontiguousarray(products, np.float32),
            frame.start,
            frame.stop,
            result,
        )
        return frame.voxels(result)


def _likelihoods(layers: np.ndarray, around: Surroundings) -> np.ndarray:
    return softmax(layers) if around.logarithmic else layers


@dataclass(frozen=True)
class Bilateral(_AdaptiveWindow):
    """Eq. 22 and 23: a Gaussian window that discounts neighbours whose guide differs.

    Parameters
    ----------
    width : size
        The spatial standard deviation.
    contrast : float, optional
        The standard deviation in the guide's units. By default three times the noise of an image,
        or 0.5 for likelihoods.
    guide : {"image", "likelihood", "layer"}
        The image, the vector of normalised likelihoods, or for each layer its own likelihood.
    radius : size, optional
        Of the window's box; by default two widths. Corners past three widths are left out.
    """

    width: Size = 2.0
    contrast: float | None = None
    _: KW_ONLY
    guide: Literal["image", "likelihood", "layer"] = "image"
    radius: Size | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.guide not in ("image", "likelihood", "layer"):
            raise InputError(f"A guide is image, likelihood or layer, not {self.guide!r}.")

    @property
    def uses_guide(self) -> bool:
        return self.guide == "image"

    def __call__(self, layers: np.ndarray, around: Surroundings) -> np.ndarray:
        if self.guide == "image":
            return self._mean(layers, around, list(self._image(around)))
        guides = _likelihoods(layers, around) / np.float32(self.contrast or LIKELIHOOD_CONTRAST)
        if self.guide == "likelihood":
            return self._mean(layers, around, list(guides))
        pairs = zip(layers, guides, strict=True)
        return np.stack([self._mean(layer[None], around, [guide])[0] for layer, guide in pairs])


@dataclass(frozen=True)
class Trilateral(_AdaptiveWindow):
    """Eq. 33 and 34: a bilateral filter guided by the image and the likelihoods at once.

    Parameters
    ----------
    width, contrast, radius
        As for `Bilateral` with the image as guide: the paper's γ1 and γ2.
    agreement : float
        The standard deviation of the distance between normalised likelihoods, γ3.
    """

    width: Size = 2.0
    contrast: float | None = None
    agreement: float = LIKELIHOOD_CONTRAST
    _: KW_ONLY
    radius: Size | None = None

    def __call__(self, layers: np.ndarray, around: Surroundings) -> np.ndarray:
        likelihoods = _likelihoods(layers, around) / np.float32(self.agreement)
        return self._mean(layers, around, [*self._image(around), *likelihoods])


@dataclass(frozen=True)
class Structure(_AdaptiveWindow):
    """Eq. 21: a Gaussian window that narrows across the image's edges and stays long along them.

    Its inverse covariance is ``I / width² + structure tensor / contrast²``.

    Parameters
    ----------
    width, contrast, radius
        As for `Bilateral` with the image as guide.
    scale : size
        The width of the Gaussian that averages the gradient's products.
    """

    width: Size = 2.0
    contrast: float | None = None
    scale: Size = 2.0
    _: KW_ONLY
    radius: Size | None = None

    def halo(self, voxel: Voxel) -> Halo:
        pairs = zip(
            self._radius(voxel), Gaussian(self.scale).halo(voxel), voxel.linked, strict=True
        )
        return tuple(max(window, spread + 1) * linked for window, spread, linked in pairs)

    def __call__(self, layers: np.ndarray, around: Surroundings) -> np.ndarray:
        tensor = structure_tensor(self._image(around), around, self.scale)
        return self._mean(layers, around, [], tensor)


def structure_tensor(image: np.ndarray, around: Surroundings, scale: Size) -> np.ndarray:
    """The upper triangle (6, z, y, x) over (z, y, x), summed over channels, per voxel squared."""
    tensor = np.zeros((6, *image.shape[1:]), np.float32)
    for channel in image:
        slopes = np.zeros((3, *channel.shape), np.float32)
        for axis in np.flatnonzero(around.voxel.linked):
            lines, inside, slope = (
                np.moveaxis(array, axis, 0) for array in (channel, around.inside, slopes[axis])
            )
            half = np.where(inside[1:] & inside[:-1], (lines[1:] - lines[:-1]) / 2, 0)
            slope[1:] += half
            slope[:-1] += half
        for product, first, second in zip(tensor, *_PAIRS, strict=True):
            product += slopes[first] * slopes[second]
    return Gaussian(scale).apply(tensor, around)
