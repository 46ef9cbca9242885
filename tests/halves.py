"""The smallest application: a threshold, with a second output and a document."""

import dataclasses

import numpy as np

from volseg.core import regions
from volseg.engine.job import JobOutline, Output
from volseg.run import Recipe


@dataclasses.dataclass(frozen=True)
class Halves(Recipe):
    level: float = 0.5
    documents: tuple[str, ...] = ("notes.txt",)
    offered = (
        Output("label", np.dtype("uint8"), "label", classes=(1, 2), main=True),
        Output("share", np.dtype("float32"), "fraction"),
    )

    def request(self):
        return {"level": self.level}

    def fit(self, runner):
        return self.level

    def outline(self):
        return JobOutline("halve", self.inputs.sources(), self.outputs)

    def job(self, model):
        return self.outline().job(self.split)

    def split(self, block):
        return {"label": 1 + (block["image"] > self.level), "share": block["image"]}

    def compose(self, model, record, results, runner):
        share = results["share"].read(regions.whole(self.grid.shape))
        return dict.fromkeys(self.documents, f"{share.mean():.2f}")
