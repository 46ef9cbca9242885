"""Stereo as a recipe, and its function of one block."""

import dataclasses
import functools
import numbers
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from volseg.apps.stereo.matching import Matching
from volseg.apps.stereo.paper import BINS, MIN_SUPPORT, Layered, Tally
from volseg.apps.stereo.views import Exposure
from volseg.core import regions
from volseg.core.colours import ramp
from volseg.core.grid import Grid
from volseg.engine import sample
from volseg.engine.block import Block
from volseg.engine.job import Job, Output, check_names
from volseg.engine.passes import Cells
from volseg.engine.runner import Runner
from volseg.errors import InputError
from volseg.io.inputs import Inputs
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
class Stereo:
    inputs: Inputs  # from `open_pair`
    lowest: int
    highest: int
    method: Literal["auto", "paper"] = "auto"
    refine: bool = True
    names: tuple[str, ...] | None = None  # by default, every output that the method has
    seed: int = 0
    exposure: Exposure | None = None  # these two are None until the views have been read
    layered: Layered | None = None

    def __post_init__(self) -> None:
        if self.method not in MAX_DISPARITIES:
            raise InputError(f"The method is auto or paper, not {self.method!r}.")
        if self.names is not None:
            check_names(self.names, self._offered)
        if self.method == "paper" and self._channels > MAX_CHANNELS:
            raise InputError(
                f"The paper's method takes up to {MAX_CHANNELS} channels, and {self.inputs.name} "
                f"have {self._channels}. Pick some with `volseg.open(channels=)`."
            )
        self._check_range()

    def _check_range(self) -> None:
        lowest, highest, width = self.lowest, self.highest, self.grid.shape[3]
        if not all(isinstance(end, numbers.Integral) for end in (lowest, highest)):
            problem = "do not end in whole numbers. Round the range outwards"
        elif lowest >= highest:
            problem = "are no range. Make `max_disparity=` greater than `min_disparity=`"
        elif max(highest, -lowest) >= width:
            problem = (
                f"are impossible: {self.inputs.name} are {width} pixels wide. "
                "Give the least and the most by which a point shifts between them"
            )
        elif highest - lowest >= MAX_DISPARITIES[self.method]:
            problem = (
                f"pass this method's limit of {MAX_DISPARITIES[self.method]:,}. "
                "Narrow the range, or shrink the views"
            )
        else:
            return
        raise InputError(f"Disparities from {lowest} to {highest} {problem}.")

    @property
    def _offered(self) -> list[str]:
        return [out.name for out in OUTPUTS if (self.method, out.name) != ("paper", "occlusion")]

    @property
    def _channels(self) -> int:
        return self.inputs.images[0].measurements().source.channels

    @property
    def block(self) -> int | None:
        """The block to use unless the user names one."""
        return PAPER_BLOCK if self.method == "paper" else None

    @property
    def grid(self) -> Grid:
        return self.inputs.grid.without_channels()

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(out for out in OUTPUTS if out.name in (self.names or self._offered))

    def settings(self) -> dict[str, Any]:
        asked = {"method": self.method, "refine": self.refine, "seed": self.seed}
        return {"disparities": [int(self.lowest), int(self.highest)], **asked}

    def details(self) -> dict[str, Any]:
        assert self.exposure is not None
        kept = {"layers": self.layered.disparities} if self.layered else {}
        return {"exposure": dataclasses.asdict(self.exposure), **kept}

    def resumed(self, record: dict[str, Any]) -> Stereo:
        """The paper's histograms are too large to store, and are counted again."""
        return dataclasses.replace(self, exposure=Exposure(**record["exposure"]))

    def prepared(self, inputs: Inputs, runner: Runner) -> Stereo:
        ready = dataclasses.replace(self, inputs=inputs)
        if ready.exposure is None:
            tiles = sample.draw(inputs.sources(), runner, self.seed, (0, 1, 1))
            if not tiles:
                raise InputError(f"{inputs.name} have no finite pixel in common. Check the files.")
            names = [view.name for view in inputs.images]
            ready = dataclasses.replace(ready, exposure=Exposure.of(tiles, self._channels, names))
        if self.method == "paper" and self.layered is None:
            layered = self._every_layer.pruned(ready._tally(runner))
            if self.refine:
                tally = dataclasses.replace(ready, layered=layered)._tally(runner)
                layered = layered.refining(tally)
            ready = dataclasses.replace(ready, layered=layered)
        return ready

    @property
    def _every_layer(self) -> Layered:
        return Layered(tuple(range(self.lowest, self.highest + 1)))

    def _tally(self, runner: Runner) -> Tally:
        """A pass over the whole pair. Counts are the same however it is cut."""
        assert self.exposure is not None
        tally = functools.partial(_tally_of, self.layered or self._every_layer, self.exposure)
        counting = self.job().as_pass("count", tally)
        for edge in (PAPER_BLOCK >> halvings for halvings in range(4)):
            cell = (1, 1, edge, edge)
            if counting.block_bytes(cell) <= runner.task_memory(1):
                break
        return counting.reduce(runner, Cells(regions.whole(counting.shape), cell))

    def job(self) -> Job:
        """Before the views have been read, the job serves only to plan with."""
        sources, count = self.inputs.sources(), int(self.highest - self.lowest) + 1
        per_voxel = 8 * sources["image"].channels + sources["image"].voxel_bytes
        method: Matching | Layered
        if self.method == "paper":
            method = self.layered or self._every_layer
            layers = len(method.disparities)
            workspace = 36 * min(layers, round(1 / MIN_SUPPORT)) * BINS**self._channels
            per_voxel += 4 * PAPER_COPIES * layers + 100 * self._channels
            # The filters pad their copies.
            workspace += 40 * min(self.grid.shape[3], 2 * PAPER_BLOCK) * per_voxel
        else:
            method = Matching(int(self.lowest), count)
            workspace = method.workspace(self.grid.shape[3], self._channels)
            per_voxel += method.workspace_per_pixel(self.grid.shape[3], self._channels)
        names = tuple(output.name for output in self.outputs)
        return Job(
            "match",
            sources,
            _Match(method, self.exposure, (self.lowest, self.highest), names),
            self.outputs,
            halo=(0, 0, *method.halo),
            preparing=0 if self.exposure else SAMPLE_BYTES,
            workspace=workspace,
            workspace_per_voxel=per_voxel,
        )


def _tally_of(method: Layered, exposure: Exposure, block: Block) -> Tally:
    left, right = exposure.views(block["image"][:, 0])
    return method.tally(left, right, block.keep[1:])


@dataclass(frozen=True)
class _Match:
    """Each plane of a stack is a pair of its own."""

    method: Matching | Layered
    exposure: Exposure | None
    span: tuple[int, int]
    names: tuple[str, ...]

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        assert self.exposure is not None
        keep, extent = block.keep, regions.extent(block.keep)
        outputs = [out for out in OUTPUTS if out.name in self.names]
        results = {out.name: np.empty((out.layers, *extent), out.dtype) for out in outputs}
        for plane in range(extent[0]):
            left, right = self.exposure.views(block["image"][:, keep[0].start + plane])
            maps = self.method(left, right, keep[1:])
            if "preview" in results:
                maps["preview"] = ramp(maps["disparity"], *self.span)
            for name, result in results.items():
                result[:, plane] = maps[name]
        return results
