"""The smallest application: a threshold, with a second output and a document."""

import dataclasses

import numpy as np

from volseg.core import regions
from volseg.engine.job import Job, Output
from volseg.io.inputs import Inputs


@dataclasses.dataclass(frozen=True)
class Halves:
    inputs: Inputs
    level: float = 0.5
    documents: tuple[str, ...] = ("notes.txt",)
    outputs = (
        Output("label", np.dtype("uint8"), "label", classes=(1, 2), main=True),
        Output("share", np.dtype("float32"), "fraction"),
    )

    @property
    def grid(self):
        return self.inputs.grid

    def settings(self):
        return {"level": self.level}

    def details(self):
        return {}

    def resumed(self, record):
        return self

    def prepared(self, inputs, runner):
        return dataclasses.replace(self, inputs=inputs)

    def job(self):
        return Job("halve", self.inputs.sources(), self.split, self.outputs)

    def split(self, block):
        return {"label": 1 + (block["image"] > self.level), "share": block["image"]}

    def compose(self, record, results, runner):
        share = results["share"].read(regions.whole(self.grid.shape))
        return dict.fromkeys(self.documents, f"{share.mean():.2f}")
