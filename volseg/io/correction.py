"""The image as the block functions see it: with its bias undone, and its priors as channels."""

import numpy as np

from volseg.blocks.regions import Region, Shape, extent
from volseg.blocks.source import Source, View
from volseg.models.field import Field
from volseg.models.softmax import total

PRIOR_FLOOR = 0.01  # an atlas is never sure enough to overrule the image


class Corrected(View):
    def __init__(self, image: Source, field: Field) -> None:
        super().__init__(image)
        self.field, self.dtype = field, np.dtype(np.float32)

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        z, y, x = np.ogrid[region[1:]]
        return self.field.corrected(blocks[0], (z, y, x))


class WithPriors(View):
    """An image's channels, then the logarithm of each class's prior. Maps may have any scale."""

    def __init__(self, image: Source, *priors: Source) -> None:
        super().__init__(image, *priors)
        self.dtype = np.result_type(image.dtype, np.float32)
        self.channels = sum(source.channels for source in self.parents)

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        image, *priors = blocks
        shares = np.nan_to_num(np.concatenate(priors, dtype=np.float32), posinf=0).clip(0, None)
        shares = shares / np.maximum(total(shares), np.float32(1e-30)) + np.float32(PRIOR_FLOOR)
        return np.concatenate([image, np.log(shares / total(shares))], dtype=self.dtype)


class FieldMap(Source):
    """A multiplicative field's values, which are 1 if there is none."""

    def __init__(self, field: Field | None, shape: Shape, channels: int) -> None:
        self.field, self.shape = field, shape
        self.channels, self.dtype = channels, np.dtype(np.float32)

    def read(self, region: Region) -> np.ndarray:
        values, (z, y, x) = np.ones((self.channels, *extent(region)), "f4"), np.ogrid[region[1:]]
        for channel in range(self.channels):
            values[channel] = self.field.at((z, y, x), channel) if self.field else 1
        return values
