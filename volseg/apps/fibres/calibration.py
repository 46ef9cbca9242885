"""What is estimated once for a whole scan: its brightness, its noise and its response.

Every voxel takes part, through counts and rankings over tiles that follow from the shape alone. So
the estimates depend neither on memory and workers nor on the order in which the axes are stored.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.fibres import noise as noises
from volseg.apps.fibres.gradients import Gradients
from volseg.apps.fibres.log_histogram import LogHistogram
from volseg.apps.fibres.noise import RICIAN_LIFT, ScanNoise
from volseg.apps.fibres.response import Response, fit_floor, fit_response
from volseg.apps.fibres.scan import Scan
from volseg.apps.fibres.tensors import MOST, SingleFibres
from volseg.core import regions
from volseg.engine.block import Block, Sources
from volseg.engine.passes import Cells, Pass
from volseg.engine.runner import Runner
from volseg.engine.source import Channels, Source
from volseg.errors import InputError
from volseg.io.inputs import Inputs
from volseg.io.volume import FileSource

TILE_BYTES, TILE_VOXELS = 2**25, 2**19
HALO = (0, 2, 2, 2)
FEWEST = 10  # voxels to estimate from
QUIETEST = 1e-3  # of the typical signal: no model fits better, even where there is no noise
REAL_VALUED = 0.02  # the share of negative values past which a scan cannot be magnitudes
CORRELATED = 0.1


@dataclass(frozen=True)
class Calibration:
    level: float  # a typical voxel's unweighted signal, which is the unit of `noise`
    decayed: float  # its signal in the lowest shell, for the automatic mask
    noise: ScanNoise
    response: Response

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Calibration:
        noise, response = ScanNoise(**fields["noise"]), Response.from_dict(fields["response"])
        return cls(fields["level"], fields["decayed"], noise, response)


@dataclass(frozen=True)
class KnownValues:
    """What the user knows, and need not be estimated."""

    sigma: float | None = None
    rician: bool | None = None
    response: Response | None = None


@dataclass(frozen=True)
class Evidence:
    voxels: int
    negative: int  # values in the highest shell
    rician: LogHistogram  # each voxel's noise variance, if the scan holds magnitudes
    gaussian: LogHistogram  # and if it holds real values
    mapped: LogHistogram  # the noise map's values
    products: np.ndarray
    singles: SingleFibres

    def merge(self, other: Evidence) -> Evidence:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Evidence(*(a.merge(b) if hasattr(a, "merge") else a + b for a, b in pairs))


def _cells(image: Source) -> Cells:
    voxels = min(TILE_BYTES / 4 / image.channels, TILE_VOXELS)
    shape = regions.grow((1,) * 4, image.shape, voxels, (0, 2, 2, 1))
    return Cells(regions.whole(image.shape), shape)


def _pass[Result](name: str, sources: Sources, function: Callable[[Block], Result]) -> Pass[Result]:
    per_voxel = 16 * sources["image"].channels + 200
    return Pass(name, sources, function, halo=HALO, workspace_per_voxel=per_voxel)


def task_bytes(sources: Sources) -> int:
    """The memory that one task of `calibrate` needs."""
    return _pass("calibrate", sources, _brightness).block_bytes(_cells(sources["image"]).shape)


def calibrate(
    inputs: Inputs, gradients: Gradients, given: KnownValues, runner: Runner
) -> Calibration:
    sources, masked = inputs.sources(), inputs.mask is not None
    level = _typical(sources, int(np.argmin(gradients.b)), runner)
    decayed = 0.0 if masked else _typical(sources, int(gradients.shells[0][0]), runner)
    scan, mapped = Scan(gradients, level, decayed), "noise" in sources
    weighing = _pass("calibrate", sources, functools.partial(_weigh, scan))
    found = weighing.reduce(runner, _cells(sources["image"])) if level else None
    if found is None or found.voxels < FEWEST:
        raise InputError(
            f"The mask {inputs.mask.name} holds fewer than {FEWEST} voxels in which {inputs.name} "
            "has signal. Check the mask."
            if inputs.mask
            else f"Found no tissue in {inputs.name}: hardly any voxel is brighter at b = 0 than "
            "with diffusion weighting. Check the gradient table, or give `mask=`."
        )
    singles = found.singles.first(min(max(found.voxels // 30, FEWEST), MOST))
    if given.response is None and not len(singles.axes):
        raise InputError(
            f"No voxel of {inputs.name} looks like a fibre, so it gives no response. Check the "
            "gradient table and the mask, or give `response=`."
        )
    if mapped and not found.mapped.counts.any():
        raise InputError(
            f"The noise map {inputs.extras['noise'].name} has no value above 0 where there is "
            "tissue. Check the map, or leave `noise=` out."
        )
    noise = ScanNoise(*_rounded(dataclasses.astuple(_noise(found, singles, scan, given))))
    sigma = np.where(singles.sigma > 0, singles.sigma, noise.sigma)
    power = singles.signals.astype(float) ** 2 - (noise.lift or 1) * sigma[:, None] ** 2
    if given.response:
        return Calibration(level, decayed, noise, given.response)
    fitted = dataclasses.astuple(fit_response(power, singles.axes, gradients))
    return Calibration(level, decayed, noise, Response(*map(_rounded, fitted)))


def _rounded(values: Sequence[float]) -> tuple[float, ...]:
    """Without the last digits, which depend on the order of sums."""
    return tuple(float(f"{value:.4g}") for value in values)


def _noise(found: Evidence, singles: SingleFibres, scan: Scan, given: KnownValues) -> ScanNoise:
    rician = given.rician
    if rician is None:
        rician = found.negative < REAL_VALUED * found.voxels * len(scan.gradients.shells[-1])
    lift = RICIAN_LIFT * rician
    if found.mapped.counts.any() or given.sigma:
        return ScanNoise(
            given.sigma / scan.level if given.sigma else found.mapped.quantile(0.5), lift
        )
    sigma = max((found.rician if rician else found.gaussian).quantile(0.5) ** 0.5, QUIETEST)
    correlations = found.products[:, 0] / np.maximum(found.products[:, 1], 1)
    noise = ScanNoise(sigma, lift, noises.gain_of(correlations))
    if rician and correlations[0] > CORRELATED and len(singles.axes):
        # Smoothing shrinks the noise, but keeps the floor that the original noise made.
        power = singles.signals.astype(float) ** 2
        floor = fit_floor(power, singles.axes, scan.gradients, lift * sigma**2)
        return dataclasses.replace(noise, lift=floor / sigma**2)
    return noise


def _typical(sources: Sources, volume: int, runner: Runner) -> float:
    """The median of one volume, without its background."""
    image = sources["image"]
    if isinstance(image, FileSource):
        image = image.select(regions.whole(image.shape), [volume])
    else:
        image = Channels([image], [volume])
    histogram = _pass("survey", {**sources, "image": image}, _brightness).reduce(
        runner, _cells(image)
    )
    level = histogram.quantile(0.995)
    for _ in range(5):
        level = histogram.quantile(0.5, above=level / 4)
    return level


def _brightness(block: Block) -> LogHistogram:
    values = block["image"][0][block.keep]
    return LogHistogram.of(values if block.mask is None else values[block.mask[block.keep]])


def _weigh(scan: Scan, block: Block) -> Evidence | None:
    if block.masked_out:
        return None
    inside, sigma, keep = scan.inside(block), scan.sigma(block, 0.0), block.keep
    own = np.zeros_like(inside)
    own[keep] = inside[keep]
    if not own.any():
        return None
    image = np.zeros(block["image"].shape, np.float32)
    np.multiply(block["image"], scan.scale, image, where=inside, casting="unsafe")
    volumes, basis = noises.residual_basis(scan.gradients)
    residuals = np.tensordot(basis, image[volumes], 1)
    return Evidence(
        int(own.sum()),
        sum(int(np.sum((image[volume] < 0) & own)) for volume in scan.gradients.shells[-1]),
        LogHistogram.of(
            noises.rician_variance(image[volumes].reshape(len(volumes), -1), basis)[own.ravel()]
        ),
        LogHistogram.of(np.mean(residuals**2, 0)[own]),
        LogHistogram.of(sigma[own]),
        noises.residual_products(residuals, inside, own),
        SingleFibres.among(image, sigma, inside, own, scan.gradients),
    )
