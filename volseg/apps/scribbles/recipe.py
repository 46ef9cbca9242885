"""Segmentation from strokes, or from a model that strokes have taught, as a recipe."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.scribbles import fused, image_summary, paper
from volseg.apps.scribbles.components import MAX_COMPONENTS
from volseg.apps.scribbles.distance import Interpolated
from volseg.apps.scribbles.files import Scribbles, describe_classes
from volseg.apps.scribbles.fused import EXAMPLES, FusedClassifier, Scorer
from volseg.apps.scribbles.image_summary import ImageSummary
from volseg.apps.scribbles.model import METHODS, ScribbleModel
from volseg.apps.scribbles.overview import Overview
from volseg.apps.scribbles.paper import PaperClassifier
from volseg.apps.scribbles.texture import Scales
from volseg.apps.scribbles.weighing import Examples
from volseg.apps.segment.fit.sample.sampling import SAMPLE_BYTES
from volseg.apps.segment.methods import Method, checked_count
from volseg.apps.segment.recipe import label_outputs, voxel_of, with_own_labels
from volseg.apps.stored_model import SCRIBBLES_KEY
from volseg.core import regions
from volseg.engine.block import Block
from volseg.engine.job import Job, JobOutline, Output
from volseg.engine.runner import Runner
from volseg.errors import InputError, warn
from volseg.filters.base import Filter, Surroundings, Voxel
from volseg.filters.membrane import Membrane
from volseg.filters.spec import as_filter
from volseg.io.inputs import Inputs, digest
from volseg.io.output.workspace import Record
from volseg.run import Recipe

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
class AppliedModel:
    """A model of scribbles, with what applies it to one image."""

    model: ScribbleModel
    scorer: Scorer | PaperClassifier
    near: Interpolated | None = None  # how near each class's strokes are


@dataclass(frozen=True)
class Scribbling(Recipe[AppliedModel]):
    teacher: Scribbles | ScribbleModel  # strokes on this image, or what others have taught
    asked: Settings
    slices: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.teacher, Scribbles):
            self.teacher.check()
        super().__post_init__()
        channels = self.inputs.joined().source.channels
        model = self.teacher if isinstance(self.teacher, ScribbleModel) else None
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
    def voxel(self) -> Voxel:
        return voxel_of(self.inputs.grid, self.slices)

    @property
    def labels(self) -> tuple[int, ...]:
        teacher = self.teacher
        return teacher.strokes.labels if isinstance(teacher, Scribbles) else teacher.labels

    @property
    def offered(self) -> tuple[Output, ...]:
        return label_outputs(self.labels)

    def request(self) -> Record:
        filter = self.asked.filter and str(self.asked.filter)
        asked = {**vars(self.asked), "filter": filter, "slices": self.slices}
        if isinstance(self.teacher, Scribbles):
            return {**asked, "scribbles": digest(self.teacher.strokes.fingerprint())}
        return {**asked, "model": digest(self.teacher.to_dict())}

    def fit(self, runner: Runner) -> AppliedModel:
        if isinstance(self.teacher, ScribbleModel):
            return self._applied(self.teacher, runner)
        lesson = Lesson(self.inputs, self.teacher, self.asked.seed)
        if self.asked.method == "msl":
            return lesson.by_paper(Scales.of(self.voxel), self._filter(None), runner)
        known = ImageSummary.of(self.inputs, self.voxel, self.asked.seed, runner)
        places = np.append(known.places, lesson.places)
        return lesson.by_default(known, known.texture_at(self.inputs, places, runner))

    def record(self, model: AppliedModel) -> Record:
        return {SCRIBBLES_KEY: model.model.to_dict(), "names": list(model.model.names)}

    def restore(self, record: Record, runner: Runner) -> AppliedModel:
        """The distances from the strokes are not stored, and are found again."""
        model = ScribbleModel.from_dict(record[SCRIBBLES_KEY])
        if not (isinstance(self.teacher, Scribbles) and isinstance(model.learnt, FusedClassifier)):
            return self._applied(model, runner)
        overview = image_summary.overview_of(self.inputs, model.learnt.pca, self.voxel, runner)
        return Lesson(self.inputs, self.teacher, self.asked.seed).guided(model.learnt, overview)

    def _applied(self, model: ScribbleModel, runner: Runner) -> AppliedModel:
        inputs, learnt = self.inputs, model.learnt
        values = image_summary.drawn(inputs, learnt.scales, self.asked.seed, runner, distinct=1)[1]
        if not learnt.pca.suits(values):
            warn(
                f"The values of {inputs.name} are far from those of the image that was painted. "
                "Bring them to the same scale, or paint this image."
            )
        if isinstance(learnt, FusedClassifier):
            return AppliedModel(model, learnt.unguided())
        return AppliedModel(model, dataclasses.replace(learnt, filter=self._filter(model)))

    def _filter(self, model: ScribbleModel | None) -> Filter:
        """Of the method msl."""
        if self.asked.filter is None and model and isinstance(model.learnt, PaperClassifier):
            return model.learnt.filter
        stiffness = tuple(paper.STIFFNESS * part**2 for part in Scales.of(self.voxel).aspect)
        return self.asked.filter or Membrane(stiffness)

    def outline(self) -> JobOutline:
        outline = self._outline(self.teacher if isinstance(self.teacher, ScribbleModel) else None)
        nearness = 0 if self.asked.method == "msl" else 4 * len(self.labels)  # not yet a source
        per_voxel = outline.workspace_per_voxel + nearness
        return dataclasses.replace(outline, workspace_per_voxel=per_voxel)

    def _outline(self, model: ScribbleModel | None) -> JobOutline:
        sources, voxel, count = self.inputs.sources(), self.voxel, len(self.labels)
        image, scales = sources["image"], model.learnt.scales if model else Scales.of(voxel)
        if isinstance(self.teacher, Scribbles):
            sources["strokes"] = self.teacher.strokes
        if self.asked.method == "msl":
            tensor = paper.FeatureSets.of(np.zeros((1, 1)), scales).halo
            halo = tuple(np.add(tensor, self._filter(model).checked_halo(voxel)).tolist())
            per_voxel = paper.VOXEL_BYTES + 16 * count
            fixed = 32 * count * paper.BINS ** min(image.channels, 3)
        else:
            halo, components = fused.widest_halo(scales, voxel), min(image.channels, MAX_COMPONENTS)
            per_voxel = fused.voxel_bytes(scales, count, components, image.shape)
            fixed = 2**18 * count
        return JobOutline(
            "segment",
            sources,
            self.outputs,
            halo=(0, *halo),
            masked=True,
            preparing=SAMPLE_BYTES,
            workspace=fixed,
            workspace_per_voxel=per_voxel,
        )

    def job(self, model: AppliedModel) -> Job:
        names = tuple(output.name for output in self.outputs)
        job = self._outline(model.model).job(
            Labelling(model.scorer, self.voxel, self.labels, names)
        )
        nearness = {"nearness": model.near} if model.near else {}
        return dataclasses.replace(job, sources={**job.sources, **nearness})


class Lesson:
    """A sample of the stroked voxels, and the models that can be learnt from it."""

    def __init__(self, inputs: Inputs, scribbles: Scribbles, seed: int) -> None:
        self.inputs, self.scribbles, self.seed = inputs, scribbles, seed
        self.labels = scribbles.strokes.labels
        most = min(EXAMPLES, ALL_EXAMPLES // len(self.labels))
        self.places, labels = scribbles.strokes.sample(most, seed)  # as rising flat indices
        self.classes = np.searchsorted(self.labels, labels)  # counted from 0
        self.points = np.stack(np.unravel_index(self.places, inputs.grid.shape)[1:], 1)

    def by_paper(self, scales: Scales, filter: Filter, runner: Runner) -> AppliedModel:
        sources = self.inputs.sources()
        features = paper.FeatureSets.of(
            image_summary.drawn(self.inputs, scales, self.seed, runner)[1], scales
        )
        found = image_summary.features_at(
            sources, self.places, features.at, features.halo, paper.VOXEL_BYTES, runner
        )
        examples, limits = self._examples(found), features.limits(sources, runner)
        learnt = PaperClassifier.learnt(
            features, limits, examples.features, examples.classes, filter
        )
        return AppliedModel(self._model(learnt), learnt)

    def by_default(self, known: ImageSummary, features: np.ndarray) -> AppliedModel:
        """From the features at the study's places, and then at our own."""
        sample, own = np.split(features, [len(known.places)])
        learnt = FusedClassifier.learnt(known, sample, self._examples(own), self.seed)
        return self.guided(learnt, known.overview)

    def guided(self, learnt: FusedClassifier, overview: Overview | None) -> AppliedModel:
        scorer, near = learnt.guided(overview, self.points, self.classes, self.inputs.grid.shape)
        return AppliedModel(self._model(learnt), scorer, near)

    def _examples(self, features: np.ndarray) -> Examples:
        usable, name = ~np.isnan(features[:, 0]), self.scribbles.name
        counts = np.bincount(self.classes[usable], minlength=len(self.labels))
        where = "outside the mask, or on" if self.inputs.mask else "on"
        if not counts.all():
            raise InputError(
                f"Every stroke of class {self.labels[counts.argmin()]} in {name} lies {where} "
                f"voxels of {self.inputs.name} that are not finite. Paint it elsewhere."
            )
        if usable.mean() < 0.5:
            warn(f"Most strokes in {name} lie {where} voxels that are not finite, and are ignored.")
        return Examples(self.points, self.classes, features)[usable]

    def _model(self, learnt: FusedClassifier | PaperClassifier) -> ScribbleModel:
        names = describe_classes(self.labels, self.scribbles.strokes.names)["names"]
        return ScribbleModel(self.labels, tuple(names), learnt)


@dataclass(frozen=True)
class Labelling:
    """The block function. Besides the image, it reads any "strokes" and their "nearness"."""

    scorer: Scorer | PaperClassifier
    voxel: Voxel
    labels: tuple[int, ...]
    names: tuple[str, ...]

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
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
        return with_own_labels(results, self.labels)
