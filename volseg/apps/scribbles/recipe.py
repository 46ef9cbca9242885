"""Segmentation from strokes, or from a model that strokes have taught, as a recipe."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.scribbles import fused, paper, study
from volseg.apps.scribbles.distance import Interpolated
from volseg.apps.scribbles.files import Scribbles, describe_classes
from volseg.apps.scribbles.fused import EXAMPLES, Fused, Scorer
from volseg.apps.scribbles.mixing import MAX_COMPONENTS
from volseg.apps.scribbles.model import KEY, METHODS, ScribbleModel
from volseg.apps.scribbles.paper import Paper
from volseg.apps.scribbles.study import Study
from volseg.apps.scribbles.texture import Scales
from volseg.apps.scribbles.weighing import Examples
from volseg.apps.segment.fit.sampling import SAMPLE_BYTES
from volseg.apps.segment.methods import Method, checked_count
from volseg.apps.segment.recipe import label_outputs, voxel_of
from volseg.core import regions
from volseg.core.grid import Grid
from volseg.engine.block import Block
from volseg.engine.job import Job, Output
from volseg.engine.runner import Runner
from volseg.errors import InputError, warn
from volseg.filters.base import Filter, Surroundings, Voxel
from volseg.filters.membrane import Membrane
from volseg.filters.spec import as_filter
from volseg.io.inputs import Inputs, digest

CERTAIN = 1e4  # the lead of a stroked voxel's own class
ALL_EXAMPLES = 2**18


@dataclass(frozen=True)
class Settings:
    method: str = "auto"
    filter: Filter | None = None
    seed: int = 0

    @classmethod
    def of(cls, given: Mapping[str, Any], model: ScribbleModel | None) -> Settings:
        """From any of the settings of a fit, which are None or False where they are not given."""
        given = {
            key: value for key, value in given.items() if value is not None and value is not False
        }
        method = given.pop("method", model.method if model else "auto")
        filter, seed = (
            given.pop("filter", None),
            checked_count("seed", given.pop("seed", 0), 0, 2**63),
        )
        if given:
            keyword = next(iter(given))
            raise InputError(
                f"`{keyword}=` goes with `classes=`, not with scribbles. Leave it out."
            )
        if method not in METHODS or (model and model.method != method):
            choice = model.method if model else " or ".join(METHODS)
            raise InputError(f"The method of these scribbles must be {choice}, not {method}.")
        if filter is not None and method != "msl":
            raise InputError("With scribbles, a filter goes with `method='msl'`.")
        if filter is not None:
            filter = as_filter(filter)
            filter.check(guide=True, noise=False)
        return cls(method, filter, seed)


@dataclass(frozen=True)
class Scribbling:
    inputs: Inputs
    scribbles: Scribbles | None
    model: ScribbleModel | None = None
    asked: Settings = dataclasses.field(default_factory=Settings)
    names: tuple[str, ...] = ("label",)
    slices: bool = False
    scorer: Scorer | Paper | None = None
    near: Interpolated | None = None

    def __post_init__(self) -> None:
        if self.scribbles:
            self.scribbles.check()
        label_outputs(self.labels, self.names)
        channels, model = self.inputs.joined().source.channels, self.model
        if self.asked.method == "msl":
            paper.check_size(len(self.labels), channels)
        if model and model.channels != channels:
            raise InputError(
                f"The model is for {model.channels} channel(s), but {self.inputs.name} has "
                f"{channels}. Pick the matching ones with `volseg.open(channels=)`, or paint this "
                "image."
            )
        if model and model.learnt.scales.aspect[0] and not self.voxel.linked[0]:
            raise InputError(
                f"The model learnt the texture of a volume, and {self.inputs.name} is taken as "
                "2-D. Paint this image, or fit the model with `slices=True`."
            )

    @property
    def grid(self) -> Grid:
        return self.inputs.grid.without_channels()

    @property
    def voxel(self) -> Voxel:
        return voxel_of(self.inputs.grid, self.slices)

    @property
    def labels(self) -> tuple[int, ...]:
        if self.model:
            return self.model.labels
        assert self.scribbles is not None
        return self.scribbles.strokes.labels

    @property
    def outputs(self) -> tuple[Output, ...]:
        return label_outputs(self.labels, self.names)

    def settings(self) -> dict[str, Any]:
        asked = {**vars(self.asked), "filter": self.asked.filter and str(self.asked.filter)}
        if self.scribbles:
            return {
                **asked,
                "slices": self.slices,
                "scribbles": digest(self.scribbles.strokes.stamp()),
            }
        assert self.model is not None
        return {**asked, "slices": self.slices, "model": digest(self.model.to_dict())}

    def details(self) -> dict[str, Any]:
        assert self.model is not None
        return {KEY: self.model.to_dict(), "names": list(self.model.names)}

    def resumed(self, record: dict[str, Any]) -> Scribbling:
        model = ScribbleModel.from_dict(record[KEY])
        if model == self.model:
            return self
        return dataclasses.replace(self, model=model, scorer=None, near=None)

    def prepared(self, inputs: Inputs, runner: Runner) -> Scribbling:
        ready = dataclasses.replace(self, inputs=inputs)
        if self.scorer:
            return ready
        if self.scribbles is None:
            return ready._applied(runner)
        return ready._by_paper(runner) if self.asked.method == "msl" else ready._by_default(runner)

    def _applied(self, runner: Runner) -> Scribbling:
        assert self.model is not None
        inputs, learnt = self.inputs, self.model.learnt
        values = study.drawn(inputs, learnt.scales, self.asked.seed, runner, distinct=1)[1]
        if not learnt.mixing.suits(values):
            warn(
                f"The values of {inputs.name} are far from those of the image that was painted. "
                "Bring them to the same scale, or paint this image."
            )
        if isinstance(learnt, Fused):
            return dataclasses.replace(self, scorer=learnt.unguided())
        learnt = dataclasses.replace(learnt, filter=self.asked.filter or learnt.filter)
        return dataclasses.replace(self, scorer=learnt)

    def _by_paper(self, runner: Runner) -> Scribbling:
        if self.model:
            return self._applied(runner)
        scales, sources = Scales.of(self.voxel), self.inputs.sources()
        values = study.drawn(self.inputs, scales, self.asked.seed, runner)[1]
        features, places = paper.Sources.of(values, scales), self.places()
        found = study.features_at(
            sources, places[0], features.at, features.halo, paper.VOXEL_BYTES, runner
        )
        examples, limits = self._examples(*places, found), features.limits(sources, runner)
        learnt = Paper.learnt(features, limits, examples.features, examples.classes, self._filter)
        return dataclasses.replace(self, model=self._model(learnt), scorer=learnt)

    @property
    def _filter(self) -> Filter:
        if self.asked.filter is None and self.model and isinstance(self.model.learnt, Paper):
            return self.model.learnt.filter
        stiffness = tuple(paper.STIFFNESS * part**2 for part in Scales.of(self.voxel).aspect)
        return self.asked.filter or Membrane(stiffness)

    def _by_default(self, runner: Runner) -> Scribbling:
        inputs, places = self.inputs, self.places()
        if self.model:  # Resuming keeps the model, and finds the distances again.
            learnt = self.model.learnt
            assert isinstance(learnt, Fused)
            return self._guided(
                learnt, study.overview_of(inputs, learnt.mixing, self.voxel, runner), *places
            )
        known = Study.of(inputs, self.voxel, self.asked.seed, runner)
        found = known.texture_at(inputs, np.append(known.places, places[0]), runner)
        return self.taught(known, *places, found)

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The stroked voxels to learn from, as rising flat indices, and their classes from 0."""
        assert self.scribbles is not None
        most = min(EXAMPLES, ALL_EXAMPLES // len(self.labels))
        places, labels = self.scribbles.strokes.sample(most, self.asked.seed)
        return places, np.searchsorted(self.labels, labels)

    def taught(
        self, known: Study, places: np.ndarray, classes: np.ndarray, features: np.ndarray
    ) -> Scribbling:
        """Prepared by the default method, from the features at the study's places and at ours."""
        sample, own = np.split(features, [len(known.places)])
        learnt = Fused.learnt(known, sample, self._examples(places, classes, own), self.asked.seed)
        return self._guided(learnt, known.overview, places, classes)

    def _guided(
        self, learnt: Fused, overview: Any, places: np.ndarray, classes: np.ndarray
    ) -> Scribbling:
        scorer, near = learnt.guided(overview, self._points(places), classes, self.grid.shape)
        return dataclasses.replace(self, model=self._model(learnt), scorer=scorer, near=near)

    def _points(self, places: np.ndarray) -> np.ndarray:
        return np.stack(np.unravel_index(places, self.grid.shape)[1:], 1)

    def _examples(self, places: np.ndarray, classes: np.ndarray, features: np.ndarray) -> Examples:
        assert self.scribbles is not None
        usable, name = ~np.isnan(features[:, 0]), self.scribbles.name
        counts = np.bincount(classes[usable], minlength=len(self.labels))
        where = "outside the mask, or on" * (self.inputs.mask is not None) or "on"
        if not counts.all():
            raise InputError(
                f"Every stroke of class {self.labels[counts.argmin()]} in {name} lies {where} "
                f"voxels of {self.inputs.name} that are not finite. Paint it elsewhere."
            )
        if usable.mean() < 0.5:
            warn(f"Most strokes in {name} lie {where} voxels that are not finite, and are ignored.")
        return Examples(self._points(places), classes, features)[usable]

    def _model(self, learnt: Fused | Paper) -> ScribbleModel:
        assert self.scribbles is not None
        names = describe_classes(self.labels, self.scribbles.strokes.names)["names"]
        return ScribbleModel(self.labels, tuple(names), learnt)

    def job(self) -> Job:
        """Before it is prepared, the job serves only to plan with."""
        sources, voxel, count = self.inputs.sources(), self.voxel, len(self.labels)
        image = sources["image"]
        scales = self.model.learnt.scales if self.model else Scales.of(voxel)
        if self.scribbles:
            sources["strokes"] = self.scribbles.strokes
        if self.near:
            sources["nearness"] = self.near
        if self.asked.method == "msl":
            tensor = paper.Sources.of(np.zeros((1, 1)), scales).halo
            halo = tuple(np.add(tensor, self._filter.checked_halo(voxel)).tolist())
            per_voxel, fixed = (
                paper.VOXEL_BYTES + 16 * count,
                32 * count * paper.BINS ** min(image.channels, 3),
            )
        else:
            halo, components = fused.widest_halo(scales, voxel), min(image.channels, MAX_COMPONENTS)
            per_voxel = fused.voxel_bytes(scales, count, components, image.shape)
            per_voxel, fixed = per_voxel + 4 * count * (self.scorer is None), 2**18 * count
        function = Labelling(self.scorer, voxel, self.labels, self.names)
        return Job(
            "segment",
            sources,
            function,
            self.outputs,
            halo=(0, *halo),
            masked=True,
            preparing=0 if self.scorer else SAMPLE_BYTES,
            workspace=fixed,
            workspace_per_voxel=per_voxel,
        )


@dataclass(frozen=True)
class Labelling:
    """The block function. Besides the image, it reads any "strokes" and their "nearness"."""

    scorer: Scorer | Paper | None
    voxel: Voxel
    labels: tuple[int, ...]
    names: tuple[str, ...]

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        assert self.scorer is not None
        inside, keep, strokes = block.valid(), block.keep, block.get("strokes")
        around = Surroundings(inside, self.voxel)
        layers = self.scorer(block["image"], around, keep, block.get("nearness"))
        return self.decided(layers, inside[keep], None if strokes is None else strokes[0][keep])

    def decided(
        self, layers: np.ndarray, inside: np.ndarray, strokes: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        if strokes is not None and strokes.any():
            at = np.nonzero(strokes)
            layers[np.searchsorted(self.labels, strokes[at]), *at] = CERTAIN
        whole = regions.whole(inside.shape)
        results = Method().decided(layers, Surroundings(inside), whole, self.names)
        if "label" in results and self.labels[-1] != len(self.labels):
            values = np.array([0, *self.labels], np.min_scalar_type(self.labels[-1]))
            results["label"] = values.take(results["label"])
        return results
