"""Fitting one model to a whole image: screen a sample, find its classes, tune, and check."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.correction import corrected_sources
from volseg.apps.segment.fit import papers, photograph, simple_images, verdict
from volseg.apps.segment.fit.clustering import class_count, objects, start
from volseg.apps.segment.fit.clustering.start import Start
from volseg.apps.segment.fit.passes import Passes
from volseg.apps.segment.fit.sample import sampling
from volseg.apps.segment.fit.sample.mosaic import Mosaic
from volseg.apps.segment.fit.screened_sample import ScreenedSample
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.fit.simulation import image_check, rounds
from volseg.apps.segment.fit.simulation.constraints import Constraints
from volseg.apps.segment.fit.simulation.rounds import TunedModel
from volseg.apps.segment.fit.simulation.tuning import Trial
from volseg.apps.segment.model import MAX_CHANNELS, Model
from volseg.core import regions
from volseg.engine.runner import Runner, single_threaded_blas
from volseg.engine.sample import Tile
from volseg.errors import InputError, warn
from volseg.filters.base import Voxel
from volseg.filters.blur import Taps
from volseg.io.inputs import Inputs

TRIAL_VOXELS = 2**16, 2**18  # the least and the most, for three classes of one channel
MEASURED_VOXELS = 2**20
BLENDED = 0.5  # classes with a shallower valley between them
USUAL_CLASSES = 4  # the most that a field is fitted with, before they have been counted


def fit_model(inputs: Inputs, fitting: Fitting, voxel: Voxel, runner: Runner) -> Model:
    """`inputs` must have been cached."""
    channels = inputs.joined().source.channels
    if channels > MAX_CHANNELS:
        raise InputError(
            f"{inputs.name} has {channels} channels, and the limit is {MAX_CHANNELS}. "
            "Pick some with `volseg.open(channels=)`, or if that axis is z or t, say so with "
            "`axes=`."
        )
    runner.slots_for(sampling.SAMPLE_BYTES * runner.local, "fit a model")
    source, reach = corrected_sources(inputs)["image"], voxel.weights
    least = 1 if fitting.fixes_classes else fitting.count or 2
    tiles = sampling.draw_tiles(inputs, source, least, reach, fitting.seed, runner)
    with single_threaded_blas():
        model = simple_images.noise_free(tiles, channels, fitting) if not inputs.extras else None
        model = (
            model
            or _Fit(_screened_sample(inputs, tiles, fitting, reach, runner), fitting, voxel).model()
        )
    if model.doubts:
        warn(f"The fit to {inputs.name} is doubtful. {' '.join(model.doubts)}")
    return model if fitting.fixes_classes or inputs.extras else model.take(model.mixture.order)


def _screened_sample(
    inputs: Inputs, tiles: list[Tile], fitting: Fitting, reach: Taps, runner: Runner
) -> ScreenedSample:
    """Clipped air round a part looks like soft padding. It is a class if the part leaves one."""
    sample = ScreenedSample.of(inputs, tiles, reach, runner)
    soft = any(padding.rim for padding in sample.fills)
    if soft and start.find_start(sample.mosaic, fitting.count or 2).has_spare:
        return ScreenedSample.of(inputs, tiles, reach, runner, soft=False)
    return sample


@dataclass(frozen=True)
class _Fit:
    sample: ScreenedSample
    fitting: Fitting
    voxel: Voxel

    def model(self) -> Model:
        fitting = self.fitting
        count = fitting.count or len(self.sample.mosaic.priors)
        sample = self._levelled(count or USUAL_CLASSES)
        evidence = () if count else class_count.evidence(sample.mosaic)
        count = count or max(class_count.supported_count(evidence), 2)
        found = self._start(sample, count)
        if found.has_spare and (searched := sample.with_missed(found)):
            sample, found = searched, self._start(searched, count)
        if own_class := simple_images.padding_is_a_class(sample, found, fitting):
            found = self._start(sample, count - 1)
        model = _Fit(sample, fitting, self.voxel)._of_scan(found, count - own_class)
        return dataclasses.replace(sample.recorded_in(model, own_class, fitting), evidence=evidence)

    def _levelled(self, count: int) -> ScreenedSample:
        fitting, sample = self.fitting, self.sample
        if fitting.given and not fitting.bias:
            return sample.under(fitting.given.field)
        levelled = sample.levelled(fitting.bias, count)
        # A smooth rise is what the user's classes are to part, if there is nothing else.
        if fitting.fixes_classes and not fitting.bias and levelled.field:
            return (
                sample if simple_images.is_blank(start.find_start(levelled.mosaic, 2)) else levelled
            )
        return levelled

    def _start(self, sample: ScreenedSample, count: int) -> Start:
        fitting, mosaic, scale = self.fitting, sample.mosaic, sample.scale
        if fitting.thresholds:
            thresholds = (fitting.thresholds - scale.centre) / scale.spread
            return start.given_start(mosaic, start.means_between(mosaic, thresholds))
        if fitting.fixes_classes:
            means = fitting.given.means if fitting.given else np.array(fitting.means)
            return start.given_start(mosaic, (means - scale.centre) / scale.spread)
        if len(mosaic.priors):
            return start.from_priors(mosaic)
        if fitting.bias == "edges":  # which says that the classes blend
            return start.blended_start(mosaic, count)
        return start.find_start(mosaic, count)

    def _of_scan(self, found: Start, count: int) -> Model:
        """The classes of what the screening left."""
        fitting, scale, mosaic = self.fitting, self.sample.scale, self.sample.mosaic
        constraints = Constraints.of(fitting, mosaic, scale)
        if count == 1 or (simple_images.is_blank(found) and fitting.family != "histogram"):
            return self._with_settings(simple_images.one_class(self.sample, count), constraints)
        foreground, brightness = objects.Objects.of(found), None
        if fitting.wanted.name == "auto" and not fitting.every_voxel:
            brightness = fitting.given.brightness if fitting.given else None
            brightness = (
                foreground.own_brightness(scale) if foreground and foreground.varied else brightness
            )
        doubts = verdict.of_start(found, scale, bool(brightness))
        if brightness:
            mosaic = objects.evened(mosaic, scale, brightness)
            found = start.given_start(
                mosaic, foreground.levels if foreground else found.mixture.means
            )
        means = found.mixture.means if fitting.fixes_classes else None
        constraints = dataclasses.replace(
            constraints, means=means, deepest=foreground.deepest if foreground else None
        )
        # Where classes blend, one with a wider covariance would take all the mixed voxels.
        if constraints.tied is None and found.valley < BLENDED and not found.rough:
            constraints = dataclasses.replace(constraints, tied=True)
        mosaic, labels, first = rounds.first_round(mosaic, found, constraints)
        if fitting.preset == "photograph" or photograph.is_photograph(
            found, first.imaging, fitting
        ):
            model = self._with_settings(photograph.fit_regions(self.sample, count), constraints)
            return dataclasses.replace(model, doubts=doubts)
        model = self._tuned(mosaic, labels, first, found, constraints)
        return dataclasses.replace(
            model, brightness=brightness, doubts=(*doubts, *(model.doubts or ()))
        )

    def _with_settings(self, model: Model, constraints: Constraints) -> Model:
        """A model that needed no tuning, with what the user asked for."""
        method, scale = self.fitting.wanted.with_default_filter(self.voxel), self.sample.scale
        sweeps = model.sweeps and constraints.onto_sweeps(model.sweeps, self.sample.mosaic.reach)
        return dataclasses.replace(
            model,
            mixture=scale.undo(constraints.with_noise(scale.redo(model.mixture))),
            method=method,
            sweeps=sweeps if method.name == "auto" else None,
            blur=model.blur if constraints.blur is None else tuple(np.sqrt(constraints.blur)),
            correlation=model.correlation
            if constraints.correlation is None
            else tuple(constraints.correlation),
            degrees=papers.DEGREES[-1] if self.fitting.family == "student" else None,
        )

    def _tuned(
        self,
        mosaic: Mosaic,
        labels: np.ndarray,
        tuned: TunedModel,
        found: Start,
        constraints: Constraints,
    ) -> Model:
        fitting, sample, count = self.fitting, self.sample, len(found.mixture.means)
        cost = max(count * (1 + len(mosaic.values)) / 6 + len(mosaic.priors), 1)
        # Texture repeats less than noise does, so it takes more voxels to learn.
        share = 1 / 32 if tuned.imaging.textured else 1 / 8192
        voxels = np.clip(regions.size(sample.bounds) * share, *TRIAL_VOXELS) / cost
        planes = mosaic.typical(labels, MEASURED_VOXELS / cost)
        large, shares = mosaic.planes(planes), found.mixture.weights
        tuned, trial = rounds.refine(large, labels[planes], shares, voxels, tuned, constraints)
        tuned = image_check.checked_sweeps(tuned, large, found, planes, constraints)
        seen = large.with_values(sample.mosaic.values[:, planes])
        doubts = verdict.of_result(
            large.classify(tuned.classes, tuned.sweeps, "probability"), seen, found
        )
        passes = Passes(sample)
        if fitting.every_voxel and fitting.wanted.name != "gmm":
            tuned = passes.regressed(tuned)
        tuned = dataclasses.replace(tuned, imaging=constraints.onto(tuned.imaging))
        model = Model(sample.scale.undo(tuned.classes), sweeps=tuned.sweeps)
        if fitting.wanted.name != "auto":
            model = self._for_papers(tuned, large, trial, passes)
        given, mixture = fitting.given, model.mixture
        if given and fitting.noise is None:
            mixture = given.mixture
        elif fitting.means:  # to the last digit
            mixture = dataclasses.replace(mixture, means=fitting.means)
        return dataclasses.replace(
            model,
            mixture=mixture,
            blur=tuple(np.sqrt(tuned.imaging.blur).round(3)),
            correlation=tuple(tuned.imaging.correlation[0].round(3)),
            thresholds=given.thresholds if given else fitting.thresholds or (),
            doubts=doubts,
        )

    def _for_papers(self, tuned: TunedModel, large: Mosaic, trial: Trial, passes: Passes) -> Model:
        fitting, scale, voxel = self.fitting, self.sample.scale, self.voxel
        method, family = fitting.wanted.with_default_filter(voxel), fitting.family or "gaussian"
        refit = not fitting.fixes_classes and not fitting.noise
        model = Model(tuned.classes)
        if refit and method.name == "gmm":
            model = papers.plain_mixture(large, tuned.classes, tuned.tied, family)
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
