"""Denoising as a recipe, and its function of one block."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.denoise.estimate import estimate
from volseg.apps.denoise.levels import LEVELS, LevelDenoiser
from volseg.apps.denoise.noise import NoiseModel, NoiseSettings
from volseg.apps.denoise.patches import PatchDenoiser
from volseg.apps.denoise.settings import Settings
from volseg.apps.sampling import usable_tiles
from volseg.core import regions
from volseg.core.grid import Grid, axis_weights
from volseg.core.regions import Region, Shape
from volseg.engine.block import Block, valid_voxels
from volseg.engine.job import Job, JobOutline, Output
from volseg.engine.runner import Runner
from volseg.errors import InputError, warn
from volseg.io.output.workspace import Record
from volseg.io.volume import Volume
from volseg.run import Recipe

MAX_CHANNELS = 128
SAMPLE_BYTES = 2**27
PIECE_BYTES = 2**23  # for each channel
FAR = 1e7  # noise widths from the middle value, where float32 no longer resolves the noise
TAIL = 4  # noise widths by which a sample's extremes pass the true ones


@dataclass(frozen=True)
class Denoising(Recipe[NoiseModel]):
    settings: Settings

    def __post_init__(self) -> None:
        super().__post_init__()
        method, known = self.settings.method, self._known
        source, name = self.inputs.joined().source, self.inputs.name
        if method not in ("auto", "paper"):
            raise InputError(f"The method is auto or paper, not {method!r}.")
        if method == "paper" and known.kind != "gaussian":
            raise InputError("The paper's method is for Gaussian noise. Use `method='auto'`.")
        if source.dtype == bool:
            raise InputError(f"{name} is binary, so it has no grey levels to denoise.")
        if source.channels > MAX_CHANNELS:
            raise InputError(
                f"{name} has {source.channels} channels, and the limit is {MAX_CHANNELS}. "
                "Check `axes=`, or pick some with `volseg.open(channels=)`."
            )
        for given in (known.sigma, known.gain):
            if given and len(given) not in (1, source.channels):
                raise InputError(
                    f"{name} has {source.channels} channel(s), but the noise is given for "
                    f"{len(given)}. Give one value, or one a channel."
                )

    @property
    def _known(self) -> NoiseSettings:
        return NoiseSettings(self.settings.family, self.settings.sigma, self.settings.gain)  # type: ignore[arg-type]

    @property
    def _image(self) -> Volume:
        """The measurements, and after them any alpha channel, which is carried along."""
        first, *others = self.inputs.images
        return self.inputs.joined(bool(others) or first.grid.channel_names[-1:] != ("alpha",))

    @property
    def grid(self) -> Grid:
        grid = self._image.grid
        channel_axis = "c" in grid.dims or self._image.source.channels > 1
        return dataclasses.replace(grid, dims=grid.dims_with(channel_axis))

    @property
    def offered(self) -> tuple[Output, ...]:
        source, grid = self._image.source, self.grid
        channels = grid.channel_names or tuple(range(source.channels)) if "c" in grid.dims else None
        return (Output("image", source.dtype, "image", channels, main=True),)

    @property
    def _weights(self) -> tuple[float, ...]:
        return axis_weights(self.grid.shape[1:], self.grid.step[1:], self.settings.slices)

    @property
    def _patches(self) -> PatchDenoiser:
        return PatchDenoiser.of(self.grid.shape[1:], self._weights)

    @property
    def _method(self) -> PatchDenoiser | LevelDenoiser:
        return LevelDenoiser(self._weights) if self.settings.method == "paper" else self._patches

    def request(self) -> Record:
        asked = {name: vars(self.settings)[name] for name in ("method", "slices", "seed")}
        return dataclasses.asdict(self._known) | asked

    def fit(self, runner: Runner) -> NoiseModel:
        inputs, axes = self.inputs, self._patches.order[1:]
        weights = [float(axis in axes) for axis in range(3)]
        tiles = usable_tiles(inputs, inputs.source(), weights, self.settings.seed, runner)
        noise = estimate(tiles, self._known, axes, inputs.name)
        if not noise.noisy:
            warn(f"{inputs.name} shows no noise, so it is left as it is. Give `sigma=`.")
        return noise

    def record(self, model: NoiseModel) -> Record:
        return {"noise": dataclasses.asdict(model)}

    def restore(self, record: Record, runner: Runner) -> NoiseModel:
        return NoiseModel.from_dict(record["noise"])

    def outline(self) -> JobOutline:
        image = self._image.source
        per_voxel = 7 * 4 * len(LEVELS) if self.settings.method == "paper" else 0
        working = np.promote_types(image.dtype, np.float32).itemsize
        return JobOutline(
            "denoise",
            {**self.inputs.sources(), "image": image},
            self.outputs,
            halo=(0, *self._method.halo),
            preparing=SAMPLE_BYTES,
            workspace=PIECE_BYTES * (image.channels + 2),
            workspace_per_voxel=per_voxel + image.channels * (20 + working) + 5 * working,
        )

    def job(self, model: NoiseModel) -> Job:
        return self.outline().job(_Denoise(self._method, model))


@dataclass(frozen=True)
class _Denoise:
    """A voxel that is outside the mask, or not finite, keeps its value and affects no other."""

    method: PatchDenoiser | LevelDenoiser
    noise: NoiseModel

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        noise, keep = self.noise, block.keep
        result = block["image"][:, *keep].copy()
        image = block["image"][: len(noise.low)]
        inside = valid_voxels(image, block.mask)
        if not (noise.noisy and inside[keep].any()):
            return {"image": result}
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(self.method, LevelDenoiser):
                clean = [
                    self._by_levels(self.method, image[c], c, inside, keep) for c in noise.noisy
                ]
            else:
                white = noise.whitened(image)
                inside &= (np.abs(white) < FAR).all(0)
                np.copyto(white, np.nan, where=~inside)
                working = np.promote_types(image.dtype, np.float32)
                clean = list(noise.restored(self.method(white, keep), working))
            for channel, values in zip(noise.noisy, clean, strict=True):
                limits = noise.low[channel], noise.high[channel]
                if noise.kind == "rician":  # The true value lies below the noise's floor.
                    limits = min(limits[0], 0), limits[1]
                values = _within(values, limits, image[channel], inside, keep, self.method.halo)
                values = values if image.dtype.kind == "f" else np.rint(values)
                np.copyto(result[channel], values, "unsafe", inside[keep])
        return {"image": result}

    def _by_levels(
        self,
        levels: LevelDenoiser,
        values: np.ndarray,
        channel: int,
        inside: np.ndarray,
        keep: Region,
    ) -> np.ndarray:
        low, high = self.noise.low[channel], self.noise.high[channel]
        if values.dtype == np.uint8:
            low, high = 0, 255
        elif values.dtype.kind == "f":  # Nothing has clipped the noise's tails.
            tail = min(TAIL * self.noise.sigma[channel], (high - low) / 3)
            low, high = low + tail, high - tail
        span = high - low or 1
        return levels((values.astype(float) - low) / span, inside, keep).astype(float) * span + low


def _within(
    values: np.ndarray,
    limits: tuple[float, float],
    image: np.ndarray,
    inside: np.ndarray,
    keep: Region,
    halo: Shape,
) -> np.ndarray:
    """Clip to the sample's range, or where the image passes that, to the neighbours' range.

    So no result leaves the whole image's range, and no pass is needed to find it.
    """
    from scipy import ndimage

    radius = np.minimum(halo, 2)
    near = regions.widen(keep, radius.tolist(), image.shape)
    for limit, beyond, extreme, clip in (
        (limits[0], np.less, ndimage.minimum_filter, np.maximum),
        (limits[1], np.greater, ndimage.maximum_filter, np.minimum),
    ):
        bound: Any = values.dtype.type(limit)
        if beyond(values, bound).any():
            if (outliers := beyond(image[near], bound) & inside[near]).any():
                local = np.where(outliers, image[near], bound)
                bound = extreme(local, 2 * radius + 1)[regions.within(keep, near)]
            values = clip(values, bound)
    return values
