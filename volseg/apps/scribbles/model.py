"""A classifier that was fitted to strokes, which can be saved and applied to other images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from volseg.apps.scribbles.fused import FusedClassifier
from volseg.apps.scribbles.paper import PaperClassifier
from volseg.apps.scribbles.strokes import MAX_LABEL
from volseg.apps.stored_model import SCRIBBLES_FORMAT, StoredModel
from volseg.errors import InputError

METHODS: dict[str, Any] = {"auto": FusedClassifier, "msl": PaperClassifier}


@dataclass(frozen=True)
class ScribbleModel(StoredModel):
    """The appearance and texture of painted classes, from ``volseg.fit(image, scribbles=...)``.

    Attributes
    ----------
    labels : tuple of int
        The strokes' values.
    names : tuple of str
        One for each label; empty where a class has none.
    """

    format = SCRIBBLES_FORMAT
    labels: tuple[int, ...]
    names: tuple[str, ...]
    learnt: FusedClassifier | PaperClassifier

    @property
    def method(self) -> str:
        return "msl" if isinstance(self.learnt, PaperClassifier) else "auto"

    @property
    def channels(self) -> int:
        return len(self.learnt.pca.centre)

    @property
    def weights(self) -> dict[str, float]:
        """Each cue's share on the painted image. For msl, the paper's confidence factors."""
        if isinstance(self.learnt, PaperClassifier):
            return dict(zip(self.learnt.sources.names, self.learnt.confidences, strict=True))
        weights = self.learnt.skills.weights
        return {name: weight / sum(weights.values()) for name, weight in weights.items()}

    def with_confidences(self, confidences: Mapping[str, float]) -> ScribbleModel:
        """For msl: with other `weights`, which are 0 where not given. ``{"colour": 1}`` is one."""
        if not isinstance(self.learnt, PaperClassifier):
            raise InputError("Only a model of the method msl has confidences to set.")
        given = [float(confidences.get(name, 0)) for name in self.weights]
        if set(confidences) - set(self.weights) or min(given) < 0 or not 0 < sum(given) < math.inf:
            raise InputError(f"Confidences are numbers from 0, for {', '.join(self.weights)}.")
        learnt = replace(self.learnt, confidences=tuple(each / sum(given) for each in given))
        return replace(self, learnt=learnt)

    def __repr__(self) -> str:
        weights = ", ".join(f"{name} {share:.0%}" for name, share in self.weights.items())
        return f"<ScribbleModel {self.method} of the labels {list(self.labels)}: {weights}>"

    def _fields(self) -> dict[str, Any]:
        classes = {"labels": self.labels, "names": self.names}
        return {"method": self.method, **classes, **self.learnt.to_dict()}

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> ScribbleModel:
        labels, names = tuple(map(int, fields["labels"])), tuple(map(str, fields["names"]))
        rising = list(labels) == sorted(set(labels)) and 2 <= len(labels) == len(names) <= 255
        if not (rising and labels[0] > 0 and labels[-1] <= MAX_LABEL):
            raise ValueError("its labels are out of range")
        return cls(labels, names, METHODS[fields["method"]].from_dict(fields, len(labels)))
