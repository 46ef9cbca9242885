"""The sample as the fit sees it: screened once, and with its shading undone."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.correction import corrected_sources
from volseg.apps.segment.fit.bias import choice
from volseg.apps.segment.fit.clustering.rare_class import missed_tiles
from volseg.apps.segment.fit.clustering.start import Start
from volseg.apps.segment.fit.sample import outliers, plateaus
from volseg.apps.segment.fit.sample.bar import find_bar, without_bar
from volseg.apps.segment.fit.sample.mosaic import Mosaic, Scale
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.model import Model
from volseg.core.regions import Region
from volseg.engine.block import Sources
from volseg.engine.runner import Runner
from volseg.engine.sample import Tile, fingerprint, is_sampled_whole
from volseg.filters.blur import Taps
from volseg.io.inputs import Inputs
from volseg.stats.bias_field import Field
from volseg.stats.mixture import Mixture
from volseg.stats.padding import Padding

NEVER = -1e4
FOREIGN = 3  # widths of the noise
UNUSED = 1e-4  # the share of a class that is as good as empty


@dataclass(frozen=True)
class ScreenedSample:
    inputs: Inputs
    runner: Runner
    tiles: list[Tile]  # in which padding and the bar are not valid
    scale: Scale
    mosaic: Mosaic
    fills: tuple[Padding, ...]
    padded: float  # the share of the sample that is padding
    bar: tuple[int, ...]
    field: Field | None = None

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        tiles: list[Tile],
        reach: Taps,
        runner: Runner,
        bar: bool = True,
        soft: bool = True,
    ) -> ScreenedSample:
        image = inputs.joined().source
        rows = find_bar(image, runner) if bar else ()
        tiles = without_bar(tiles, rows) or tiles
        scanned, fills = plateaus.without_padding(tiles, image.channels, soft)
        padded = 1 - plateaus.valid_count(scanned) / plateaus.valid_count(tiles)
        return cls(
            inputs, runner, scanned, *_screened(scanned, image.channels, reach), fills, padded, rows
        )

    @property
    def bounds(self) -> Region:
        return self.tiles[0].bounds

    @property
    def sources(self) -> Sources:
        """The whole image as the mosaic shows it, but for its padding."""
        return corrected_sources(self.inputs, self.field, self.fills, self.bar)

    def levelled(self, kind: str | bool | None, classes: int) -> ScreenedSample:
        """With the kind of bias field that was asked for, or any that the image shows."""
        if kind == "none":
            return self
        return self.under(
            choice.choose_field(
                kind, self.mosaic, self.scale, classes, self.inputs, self.bounds, self.runner
            )
        )

    def under(self, field: Field | None) -> ScreenedSample:
        mosaic, scale = self.mosaic, self.scale
        if field:
            mosaic = mosaic.with_values(
                scale.apply(field.corrected(scale.restored(mosaic.values), mosaic.places()))
            )
        return dataclasses.replace(self, mosaic=mosaic, field=field)

    def with_missed(self, start: Start) -> ScreenedSample | None:
        """With tiles of a class that the sample missed, if the image has one."""
        if is_sampled_whole(self.bounds, len(self.tiles[0].values)):
            return None
        raw = corrected_sources(self.inputs, bar=self.bar)
        more = missed_tiles(
            self.sources, raw, self.fills, self.tiles, start, self.scale, self.runner
        )
        for padding in self.fills:
            more = plateaus.without(more, padding)
        if not more:
            return None
        scale, mosaic = _screened(more + self.tiles, len(self.scale.centre), self.mosaic.reach)
        return dataclasses.replace(self, tiles=more + self.tiles, scale=scale, mosaic=mosaic).under(
            self.field
        )

    def fills_beside(self, model: Model) -> tuple[Padding, ...]:
        """The model's padding, and any other here that none of its classes could hold."""
        known = {padding.value for padding in model.fills}
        widths = np.array(model.noise)
        new = (
            padding
            for padding in self.fills
            if padding.value not in known
            and (abs(model.means - padding.value) > FOREIGN * widths).any(1).all()
        )
        return *model.fills, *new

    def recorded_in(self, model: Model, own_class: bool, fitting: Fitting) -> Model:
        """The model with what was found about this image. Padding may be a class of its own."""
        fills = []
        for rank, padding in enumerate(self.fills):
            # One of the user's classes that nothing else is in is meant for the padding.
            unused = model.mixture.weights[model.nearest_class(padding.value)] < UNUSED
            labelled = (
                fitting.label_padding
                or (own_class and not rank)
                or (fitting.fixes_classes and unused)
            )
            fills.append(dataclasses.replace(padding, labelled=bool(labelled)))
        if fitting.given and not fitting.label_padding:
            known = {padding.value: padding for padding in fitting.given.fills}
            fills = list(({padding.value: padding for padding in fills} | known).values())
        if own_class:
            model = _with_class(model, fills[0].value, self.padded)
        bar = () if fitting.label_padding else self.bar
        asked = fitting.bias or (fitting.given and not fitting.given.fingerprint)
        unasked = bar or (self.field and not asked)
        mark = fingerprint(self.inputs.joined().source) if unasked else None
        return dataclasses.replace(
            model, field=self.field, fills=tuple(fills), bar=bar, fingerprint=mark
        )


def _with_class(model: Model, value: tuple[float, ...], share: float) -> Model:
    old, sweeps = model.mixture, model.sweeps
    weights, means = np.append(share, old.weights * (1 - share)), np.vstack([value, old.means])
    mixture = Mixture(weights, means, np.vstack([old.covariances[:1], old.covariances]))
    if sweeps:  # No voxel of the scan takes the padding's class, however near its value.
        shifts = sweeps.shifts or (0,) * model.classes
        sweeps = dataclasses.replace(sweeps, shifts=(NEVER, *shifts))
    return dataclasses.replace(model, mixture=mixture, sweeps=sweeps)


def _screened(tiles: list[Tile], channels: int, reach: Taps) -> tuple[Scale, Mosaic]:
    """The mosaic without its hot pixels, on a scale that they have not stretched."""
    scale = Scale.of(tiles, channels)
    whole = Mosaic.of(tiles, scale, reach)
    mosaic = outliers.without_spikes(whole)
    if mosaic is whole:
        return scale, mosaic
    rest = Scale.of_values(mosaic.flat(mosaic.values))
    if rest.spread.min() > 0.5:
        return scale, mosaic
    centre, limits = (part * scale.spread + scale.centre for part in (rest.centre, rest.limits))
    scale = Scale(centre, rest.spread * scale.spread, limits)
    return scale, Mosaic.of(tiles, scale, reach).without(np.isnan(mosaic.values[0]))
