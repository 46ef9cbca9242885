"""Stereo as a recipe, and its function of one block."""

import dataclasses
import functools
import numbers
from dataclasses import dataclass

import numpy as np

from volseg.apps.stereo.matching import CascadeMatcher
from volseg.apps.stereo.paper import BINS, MIN_SUPPORT, LabelCounts, PaperMatcher
from volseg.apps.stereo.settings import Settings
from volseg.apps.stereo.views import Exposure
from volseg.core import regions
from volseg.core.colours import ramp
from volseg.engine import sample
from volseg.engine.block import Block
from volseg.engine.job import Job, JobOutline, Output
from volseg.engine.passes import Cells, Pass
from volseg.engine.runner import Runner
from volseg.engine.steps import Reduce, Results, Solve, Step
from volseg.errors import InputError
from volseg.io.output.workspace import Record
from volseg.run import Recipe
from volseg.stats.histogram import MAX_CHANNELS

OUTPUTS = (
    Output("disparity", np.dtype("float32"), "image", main=True),
    Output("confidence", np.dtype("float32"), "fraction"),
    Output("occlusion", np.dtype("uint8"), "label", classes=(1,)),
    Output("preview", np.dtype("uint8"), "image", ("red", "green", "blue")),
)
MAX_DISPARITIES = {"auto": 1024, "paper": 256}
SAMPLE_BYTES = 2**26
PAPER_BLOCK = 512  # the paper's method holds all of a block's layers, several times over
PAPER_COPIES = 7


@dataclass(frozen=True)
class StereoModel:
    exposure: Exposure
    matcher: CascadeMatcher | PaperMatcher


@dataclass(frozen=True)
class Stereo(Recipe[StereoModel]):
    """Its inputs come from `open_pair`."""

    settings: Settings

    def __post_init__(self) -> None:
        if self.settings.method not in MAX_DISPARITIES:
            raise InputError(f"The method is auto or paper, not {self.settings.method!r}.")
        super().__post_init__()
        if self.settings.method == "paper" and self._channels > MAX_CHANNELS:
            raise InputError(
                f"The paper's method takes up to {MAX_CHANNELS} channels, and {self.inputs.name} "
                f"have {self._channels}. Pick some with `volseg.open(channels=)`."
            )
        self._check_range()

    def _check_range(self) -> None:
        (lowest, highest), width = self._span, self.grid.shape[3]
        if not all(isinstance(end, numbers.Integral) for end in (lowest, highest)):
            problem = "do not end in whole numbers. Round the range outwards"
        elif lowest >= highest:
            problem = "are no range. Make `max_disparity=` greater than `min_disparity=`"
        elif max(highest, -lowest) >= width:
            problem = (
                f"are impossible: {self.inputs.name} are {width} pixels wide. "
                "Give the least and the most by which a point shifts between them"
            )
        elif highest - lowest >= MAX_DISPARITIES[self.settings.method]:
            problem = (
                f"pass this method's limit of {MAX_DISPARITIES[self.settings.method]:,}. "
                "Narrow the range, or shrink the views"
            )
        else:
            return
        raise InputError(f"Disparities from {lowest} to {highest} {problem}.")

    @property
    def _span(self) -> tuple[int, int]:
        return self.settings.min_disparity, self.settings.max_disparity

    @property
    def offered(self) -> tuple[Output, ...]:
        return tuple(
            out for out in OUTPUTS if (self.settings.method, out.name) != ("paper", "occlusion")
        )

    @property
    def _channels(self) -> int:
        return self.inputs.images[0].measurements().source.channels

    @property
    def block(self) -> int | None:
        return PAPER_BLOCK if self.settings.method == "paper" else None

    def request(self) -> Record:
        asked = {name: vars(self.settings)[name] for name in ("method", "refine", "seed")}
        return {"disparities": list(map(int, self._span)), **asked}

    def fit(self, runner: Runner) -> StereoModel:
        tiles = sample.draw(self.inputs.sources(), runner, self.settings.seed, (0, 1, 1))
        if not tiles:
            raise InputError(f"{self.inputs.name} have no finite pixel in common. Check the files.")
        names = [view.name for view in self.inputs.images]
        return StereoModel(Exposure.of(tiles, self._channels, names), self._full_range)

    def record(self, model: StereoModel) -> Record:
        kept = (
            {"layers": model.matcher.disparities} if isinstance(model.matcher, PaperMatcher) else {}
        )
        return {"exposure": dataclasses.asdict(model.exposure), **kept}

    def restore(self, record: Record, runner: Runner) -> StereoModel:
        return StereoModel(Exposure(**record["exposure"]), self._full_range)

    def steps(self, model: StereoModel, runner: Runner) -> list[Step]:
        """The paper's method counts each layer's pixels, then the clues of the layers it keeps."""
        full = model.matcher
        if not isinstance(full, PaperMatcher) or full.bins:
            return []

        def pruned(results: Results) -> StereoModel:
            return StereoModel(model.exposure, full.pruned(results["layers"]))

        def refined(results: Results) -> StereoModel:
            return StereoModel(model.exposure, results["pruned"].matcher.refining(results["clues"]))

        pruning: list[Step] = [
            Reduce("layers", lambda results: self._count(model, runner), LabelCounts),
            Solve("pruned", pruned),
        ]
        refining: list[Step] = [
            Reduce("clues", lambda results: self._count(results["pruned"], runner), LabelCounts),
            Solve("refined", refined),
        ]
        return pruning + refining if self.settings.refine else pruning

    @property
    def _full_range(self) -> CascadeMatcher | PaperMatcher:
        """The matcher that tries every disparity."""
        lowest, highest = map(int, self._span)
        if self.settings.method == "paper":
            return PaperMatcher(tuple(range(lowest, highest + 1)))
        return CascadeMatcher(lowest, highest - lowest + 1)

    def _count(self, model: StereoModel, runner: Runner) -> tuple[Pass[LabelCounts], Cells]:
        """A pass over the whole pair. Counts are the same however it is cut."""
        counting = self.job(model).as_pass("count", functools.partial(_count_block, model))
        for edge in (PAPER_BLOCK >> halvings for halvings in range(4)):
            cell = (1, 1, edge, edge)
            if counting.block_bytes(cell) <= runner.task_memory(1):
                break
        return counting, Cells(regions.whole(counting.shape), cell)

    def outline(self) -> JobOutline:
        return self._outline(self._full_range)

    def _outline(self, matcher: CascadeMatcher | PaperMatcher) -> JobOutline:
        sources, width = self.inputs.sources(), self.grid.shape[3]
        per_voxel = 8 * sources["image"].channels + sources["image"].voxel_bytes
        if isinstance(matcher, PaperMatcher):
            layers = len(matcher.disparities)
            workspace = 36 * min(layers, round(1 / MIN_SUPPORT)) * BINS**self._channels
            per_voxel += 4 * PAPER_COPIES * layers + 100 * self._channels
            # The filters pad their copies.
            workspace += 40 * min(width, 2 * PAPER_BLOCK) * per_voxel
        else:
            workspace = matcher.workspace(width, self._channels)
            per_voxel += matcher.workspace_per_pixel(width, self._channels)
        return JobOutline(
            "match",
            sources,
            self.outputs,
            halo=(0, 0, *matcher.halo),
            preparing=SAMPLE_BYTES,
            workspace=workspace,
            workspace_per_voxel=per_voxel,
        )

    def job(self, model: StereoModel) -> Job:
        return self._outline(model.matcher).job(_Match(model, self._span, self.outputs))


def _count_block(model: StereoModel, block: Block) -> LabelCounts:
    assert isinstance(model.matcher, PaperMatcher)
    left, right = model.exposure.views(block["image"][:, 0])
    return model.matcher.count(left, right, block.keep[1:])


@dataclass(frozen=True)
class _Match:
    """Each plane of a stack is a pair of its own."""

    model: StereoModel
    span: tuple[int, int]
    outputs: tuple[Output, ...]

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        keep, extent = block.keep, regions.extent(block.keep)
        results = {out.name: np.empty((out.layers, *extent), out.dtype) for out in self.outputs}
        for plane in range(extent[0]):
            left, right = self.model.exposure.views(block["image"][:, keep[0].start + plane])
            maps = self.model.matcher(left, right, keep[1:])
            if "preview" in results:
                maps["preview"] = ramp(maps["disparity"], *self.span)
            for name, result in results.items():
                result[:, plane] = maps[name]
        return results
