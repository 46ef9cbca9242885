"""Fitting one model to a whole image, from a spread sample."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.blocks import regions
from volseg.blocks.runner import Runner, single_threaded_blas
from volseg.blocks.sample import Tile
from volseg.errors import InputError, warn
from volseg.filters.base import Voxel
from volseg.filters.sweeps import Sweeps
from volseg.fitting import bias, papers, photograph, rounds, sampling, screening, start
from volseg.fitting.fields import FieldChoice
from volseg.fitting.imaging import Imaging
from volseg.fitting.mosaic import Mosaic, Scale
from volseg.fitting.passes import Passes
from volseg.fitting.rounds import Held, Tuned
from volseg.fitting.settings import Fitting
from volseg.fitting.tuning import Trial
from volseg.io.inputs import Inputs
from volseg.methods import reach_of
from volseg.model import MAX_CHANNELS, Model
from volseg.models import em
from volseg.models.field import Field
from volseg.models.gaussian import Mixture

TRIAL_VOXELS = 2**16, 2**18  # the least and the most, for three classes of one channel
MEASURED_VOXELS = 2**20
APART = 4  # a plateau this many widths from every class is no part of one


def fit_model(inputs: Inputs, fitting: Fitting, voxel: Voxel, runner: Runner) -> Model:
    """`inputs` must have been staged."""
    channels = inputs.joined().source.channels
    if channels > MAX_CHANNELS:
        raise InputError(
            f"{inputs.name} has {channels} channels, and the limit is {MAX_CHANNELS}. "
            "Pick some with --channels, or if that axis is z or t, say so with --axes."
        )
    runner.slots_for(sampling.SAMPLE_BYTES * runner.local, "fit a model")
    given, reach = fitting.given, reach_of(voxel)
    field = given.field if given and not fitting.bias else None
    least = 1 if given else fitting.classes if isinstance(fitting.classes, int) else 2
    source = inputs.with_priors(field)[0]
    tiles = sampling.draw(inputs, source, least, reach, fitting.seed, runner)
    with single_threaded_blas():
        model = _Fit(inputs, fitting, voxel, runner, tiles, Scale.of(tiles, channels)).model()
    if not given and not inputs.others:
        model = _in_order(model)
    if (apart := int((model.mixture.weights >= 1e-7).sum())) < model.classes:
        warn(f"Only {apart} of the {model.classes} classes stand apart in {inputs.name}.")
    return dataclasses.replace(model, field=model.field or field)


def _in_order(model: Model) -> Model:
    order, found = np.lexsort(model.means.T[::-1]), model.histogram
    found = found and dataclasses.replace(found, counts=found.counts[order])
    return dataclasses.replace(model, mixture=model.mixture.take(order), histogram=found)


def _with_class(model: Model, value: tuple[float, ...], share: float) -> Model:
    old = model.mixture
    weights, means = [share, *old.weights * (1 - share)], [value, *old.means]
    mixture = Mixture(*map(np.array, (weights, means, [old.covariances[0], *old.covariances])))
    return dataclasses.replace(model, mixture=mixture)


@dataclass(frozen=True)
class _Fit:
    inputs: Inputs
    fitting: Fitting
    voxel: Voxel
    runner: Runner
    tiles: list[Tile]
    scale: Scale

    def model(self) -> Model:
        fitting, scale = self.fitting, self.scale
        mosaic = Mosaic.of(self.tiles, scale, reach_of(self.voxel))
        if exact := self._noise_free(mosaic):
            return exact
        mosaic = screening.without_spikes(mosaic)
        plateau = screening.find_plateau(mosaic)
        mosaic, field = plateau.rest if plateau else mosaic, None
        if fitting.bias:
            choice = FieldChoice(mosaic, scale, self._count(mosaic)[0], fitting.seed)
            field = choice.of_kind(
                str(fitting.bias), self.inputs, self.tiles[0].bounds, self.runner
            )
            mosaic = bias.corrected(mosaic, scale, field)
        count, evidence = self._count(mosaic)
        begun = self._begin(mosaic, count)
        if self._is_photograph(mosaic, begun[1].imaging):
            model = self._of_photograph(mosaic, count)
            return dataclasses.replace(model, field=field, evidence=tuple(evidence))
        padding = self._padding(plateau, begun[1].imaging.classes)
        spare = bool(padding) and self._has_spare(mosaic, count)
        if spare and count == 2:
            model = Model(
                scale.undo(em.fit_mixture(mosaic.flat(mosaic.values), 1, True, 0).mixture),
                sweeps=Sweeps(),
            )
        else:
            model = self._tuned(
                mosaic, *(self._begin(mosaic, count - 1) if spare else begun), field
            )
        if plateau and spare:
            model = _with_class(model, padding, plateau.share)
        elif plateau and padding and not fitting.given:
            warn(
                f"{plateau.share:.0%} of {self.inputs.name} is a flat {padding[0]:g}, which was "
                "left out of the fit and joins the nearest class. A mask would leave it out."
            )
        return dataclasses.replace(model, field=field, evidence=tuple(evidence), padding=padding)

    def _tuned(
        self, mosaic: Mosaic, labels: np.ndarray, tuned: Tuned, field: Field | None
    ) -> Model:
        fitting, scale, count = self.fitting, self.scale, len(tuned.classes.means)
        cost = max(count * (1 + len(mosaic.values)) / 6 + len(mosaic.priors), 1)
        # Texture repeats less than noise does, so it takes more voxels to learn.
        share = 1 / 32 if tuned.imaging.textured else 1 / 8192
        voxels = np.clip(regions.size(self.tiles[0].bounds) * share, *TRIAL_VOXELS) / cost
        planes = mosaic.typical(labels, MEASURED_VOXELS / cost)
        large = mosaic.planes(planes)
        tuned, trial = rounds.refine(large, voxels, tuned, self._held, fitting.seed)
        sources = self.inputs.with_priors(field or (fitting.given.field if fitting.given else None))
        passes = Passes(sources, self.tiles[0].bounds, scale, mosaic.reach, self.runner)
        if fitting.every_voxel and fitting.wanted.name != "gmm":
            tuned = passes.regressed(tuned)
        imaging = self._held.onto(tuned.imaging)
        tuned = dataclasses.replace(tuned, imaging=imaging)
        model = Model(scale.undo(tuned.classes), sweeps=tuned.sweeps)
        if fitting.wanted.name != "auto":
            model = self._for_papers(tuned, large, trial, passes)
        if fitting.given and fitting.noise is None:
            model = dataclasses.replace(model, mixture=fitting.given.mixture)
        blur, correlation = np.sqrt(imaging.blur).round(3), imaging.correlation[0].round(3)
        return dataclasses.replace(model, blur=tuple(blur), correlation=correlation)

    @property
    def _held(self) -> Held:
        fitting, linked = self.fitting, np.ceil(reach_of(self.voxel))
        given, noise = fitting.given, fitting.noise

        def per_axis(values: Any) -> Any:
            return values and np.array([values[0]] * 2 + list(values))[-3:] * linked

        if noise and np.size(noise) not in (1, len(self.scale.spread)):
            raise InputError("The noise has one value, or one for each channel.")
        own = fitting.wanted.name == "auto"
        return Held(
            self.scale.redo(given.mixture) if given else None,
            np.divide(noise, self.scale.spread) if noise else None,
            np.square(per_axis(fitting.blur)) if fitting.blur else None,
            per_axis(fitting.correlation),
            given.mixture.tied
            if given
            else {"tied": True, "free": False}.get(fitting.covariance or ""),
            fitting.coupling if own else None,
            fitting.sweeps if own else rounds.FIRST_COUNT,
        )

    def _noise_free(self, mosaic: Mosaic) -> Model | None:
        """An image with no more values than classes is its own answer."""
        fitting, channels = self.fitting, len(mosaic.values)
        most = start.MAX_AUTO_CLASSES if fitting.classes == "auto" else fitting.classes
        asked = fitting.noise or fitting.sweeps or fitting.wanted.name != "auto"
        if not isinstance(most, int) or asked or len(mosaic.priors):
            return None
        levels = np.array(sampling.distinct(self.tiles, channels, most + 1), float)
        if len(levels) > most:
            return None
        unit = np.diag(np.square(levels.std(0) + (levels.std(0) == 0)))
        mixture = Mixture(np.ones(len(levels)), levels, [unit] * len(levels))  # type: ignore[arg-type]
        narrowing = max(min(gap for _, _, gap in mixture.neighbours()) / 20, 1e-6) ** 2
        mixture = dataclasses.replace(mixture, covariances=mixture.covariances * narrowing)
        winners = self.scale.redo(mixture).winners(mosaic.flat(mosaic.values))
        shares = np.bincount(winners, minlength=len(levels)) + 1
        return Model(dataclasses.replace(mixture, weights=shares / shares.sum()), sweeps=Sweeps())

    def _is_photograph(self, mosaic: Mosaic, imaging: Imaging) -> bool:
        """A flat, textured, 8-bit colour picture, whose settings the user has left open."""
        values, held = self.tiles[0].values, self._held
        flat_colour = values.dtype == np.uint8 and len(values) == 3 and not mosaic.reach[0]
        settings = (value for name, value in vars(held).items() if name != "count")
        free = all(value is None for value in (*settings, self.fitting.sweeps, self.fitting.family))
        suited = self.fitting.wanted.name in ("auto", "bf-gmm") and not self.fitting.every_voxel
        return (
            flat_colour
            and free
            and suited
            and imaging.textured
            and imaging.classes.typical_gap() < 10
        )

    def _of_photograph(self, mosaic: Mosaic, count: int) -> Model:
        model = photograph.fit_regions(mosaic, count, self.fitting.seed)
        method = self.fitting.wanted.with_default_filter(self.voxel)
        sweeps = model.sweeps if method.name == "auto" else None
        return Model(self.scale.undo(model.mixture), method, sweeps)

    def _count(self, mosaic: Mosaic) -> tuple[int, list[float]]:
        classes = self.fitting.classes
        if classes != "auto":
            return classes.classes if isinstance(classes, Model) else int(classes), []
        if len(mosaic.priors):
            return len(mosaic.priors), []
        depths = start.valleys(mosaic, self.fitting.seed)
        return max(start.supported(depths), 2), np.round(depths, 3).tolist()

    def _begin(self, mosaic: Mosaic, count: int) -> tuple[np.ndarray, Tuned]:
        held, inside, rough = self._held, np.isfinite(mosaic.values[0]), False
        channels = len(mosaic.values)
        if held.classes or len(mosaic.priors):
            level = next(start.ladder(mosaic, mosaic.values, first=1))
            found = start.Start(level, held.classes or start.from_priors(mosaic, level))
        elif self.fitting.bias == "edges":  # which says that the classes blend
            found = start.blended(
                mosaic, next(start.ladder(mosaic, mosaic.values, 1)), count, self.fitting.seed
            )
        else:
            found = start.find_start(mosaic, count, self.fitting.seed)
            rough = len(found.level.features) > channels
        labels = found.labels() * inside
        planes = mosaic.typical(labels, MEASURED_VOXELS / 2)
        means = found.mixture.means[:, :channels]
        imaging = rounds.first_imaging(mosaic.planes(planes), labels[planes], means, held)
        return labels, rounds.guessed(imaging, mosaic, held, rough, found.level.variance)

    def _padding(self, plateau: screening.Plateau | None, classes: Mixture) -> tuple[float, ...]:
        """The plateau's value, if it is too far from every class to be a clipped part of one."""
        if plateau is None:
            return ()
        (tile, z), (y, x) = divmod(plateau.place[0], plateau.rest.depth), plateau.place[1:]
        value = self.tiles[tile].values[: len(self.scale.centre), z, y, x].astype(float)
        squared = self.scale.undo(classes).log_joint(value[:, None], None)[1]
        return tuple(value.tolist()) if squared.min() > APART**2 else ()

    def _has_spare(self, mosaic: Mosaic, count: int) -> bool:
        """Whether the voxels besides the padding cannot fill the count of classes."""
        fitting = self.fitting
        if (
            not isinstance(fitting.classes, int)
            or len(mosaic.priors)
            or fitting.family == "histogram"
        ):
            return False
        return start.supported(start.valleys(mosaic, fitting.seed, count)) < count

    def _for_papers(self, tuned: Tuned, large: Mosaic, trial: Trial, passes: Passes) -> Model:
        fitting, scale, voxel = self.fitting, self.scale, self.voxel
        method, family = fitting.wanted.with_default_filter(voxel), fitting.family or "gaussian"
        refit = not fitting.given and not fitting.noise
        model = Model(tuned.classes)
        if refit and method.name == "gmm":
            model = papers.plain_mixture(large, tuned.classes, tuned.tied, family, fitting.seed)
            if fitting.every_voxel:
                model = Model(passes.climbed(model.mixture, model.degrees), degrees=model.degrees)
        elif family == "student":
            model = papers.with_tails(large, tuned.labels(large), tuned.classes, tuned.tied)
        model = dataclasses.replace(model, mixture=scale.undo(model.mixture), method=method)
        if family == "histogram":
            found = papers.histograms(large, tuned.labels(large), model.classes, scale)
            model = dataclasses.replace(model, histogram=found)
        if given := fitting.given:
            model = dataclasses.replace(model, degrees=given.degrees, histogram=given.histogram)
        if method.name == "bf-gmm" and refit and family == "gaussian":
            small = large.planes(large.typical(tuned.labels(large), TRIAL_VOXELS[0]))
            return papers.filtered_em(model, small, scale, voxel)
        if method.name in ("msl", "gmmf"):
            return papers.calibrated(model, trial, scale, voxel)
        return model
