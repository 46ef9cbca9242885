"""The block function that gives every map of a brain."""

from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.model import Model
from volseg.core import regions
from volseg.engine.block import Block
from volseg.engine.job import BlockFunction
from volseg.filters.blur import blur
from volseg.stats.softmax import total

TISSUES = "csf", "grey", "white"
FREEDOM = 0.3  # how far a mixed voxel's fractions may stray from what its neighbours suggest


@dataclass(frozen=True)
class Maps:
    """Reads the corrected "image", the "bias" field and the mask."""

    classify: BlockFunction
    model: Model

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        image, field, keep = block["image"], block["bias"], block.keep
        shape, model = regions.extent(keep), self.model
        inside = block.valid()
        maps = {"label": np.zeros((1, *shape), np.uint8)}
        names = [f"{kind}_{tissue}" for kind in ("probability", "fraction") for tissue in TISSUES]
        maps |= {name: np.zeros((1, *shape), np.float32) for name in names}
        maps["corrected"] = np.where(inside[keep], image[: model.channels, *keep], np.float32(0))
        maps["bias"] = np.where(inside[keep], field[:, *keep], np.float32(0))
        # Most of a head's field of view is empty.
        lines = [np.flatnonzero(inside[keep].any(axes)) for axes in ((1, 2), (0, 2), (0, 1))]
        if not lines[0].size:
            return maps
        place = tuple(slice(int(line[0]), int(line[-1]) + 1) for line in lines)
        box = regions.shift(place, regions.corner(keep))
        wide = regions.widen(box, (1, 1, 1), inside.shape)
        found, within = self.classify(block.keeping(wide)), regions.within(box, wide)
        expected = blur(np.where(inside[wide], found["probability"], np.nan), self._taps)
        fractions = _fractions(expected[:, *within], image[0][box], model)
        maps["label"][0][place] = found["label"][0][within]
        for name, layer in zip(names, [*found["probability"][:, *within], *fractions], strict=True):
            np.copyto(maps[name][0][place], layer, where=inside[box])
        return maps

    @property
    def _taps(self) -> np.ndarray:
        return np.minimum(np.square(self.model.blur) / 2, 0.25)


def _fractions(expected: np.ndarray, values: np.ndarray, model: Model) -> np.ndarray:
    """Move the blurred probabilities towards the fractions that explain each voxel's value."""
    means = model.means[:, 0].astype(np.float32)[:, None, None, None]
    level = total(expected * means)
    change = expected * (means - level)
    variance = total(change * (means - level)) + np.float32(model.noise[0] ** 2 / FREEDOM)
    fractions = np.maximum(expected + change * ((values - level) / variance), 0)
    return fractions / total(fractions)
