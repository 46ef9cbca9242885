"""The image as the block functions see it: with its bias undone, and its priors as channels."""

from collections.abc import Sequence

import numpy as np

from volseg.core.regions import Region, Shape, extent
from volseg.engine.source import Source, View
from volseg.errors import InputError
from volseg.io.inputs import Inputs
from volseg.stats.bias_field import Field
from volseg.stats.padding import Padding
from volseg.stats.softmax import total

PRIOR_FLOOR = 0.01  # an atlas is never sure enough to overrule the image


def corrected_sources(
    inputs: Inputs,
    field: Field | None = None,
    fills: Sequence[Padding] = (),
    bar: tuple[int, ...] = (),
) -> dict[str, Source]:
    """The corrected image with the extras, which are priors, as further channels; and any mask."""
    found = inputs.sources()
    if field:
        check_field(field, inputs)
        found["image"] = Corrected(found["image"], field, fills)
    if inputs.extras:
        found["image"] = WithPriors(found["image"], *map(found.pop, inputs.extras))
    if bar:
        found["mask"] = WithoutRows(found.get("mask") or Everywhere(inputs.grid.shape), bar)
    return found


def check_field(field: Field, inputs: Inputs) -> None:
    frames, *shape = inputs.grid.shape
    if field.shape != tuple(shape) or (field.drift and field.frames != frames):
        raise InputError(
            f"The model's bias field belongs to an image of another shape than "
            f"{inputs.name}. Add `bias=True` to fit it a new one."
        )


class Corrected(View):
    """Padding keeps its value, by which the block function knows it."""

    def __init__(self, image: Source, field: Field, fills: Sequence[Padding]) -> None:
        super().__init__(image)
        self.field, self.dtype = field, np.dtype(np.float32)
        self.fills = [padding for padding in fills if not padding.corrected]

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        (image,) = blocks
        values = self.field.corrected(image, tuple(np.ogrid[region]))
        for padding in self.fills:
            np.copyto(values, image, "unsafe", padding.equals(image))
        return values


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
        values, places = np.ones((self.channels, *extent(region)), "f4"), tuple(np.ogrid[region])
        for channel in range(self.channels):
            values[channel] = self.field.at(places, channel) if self.field else 1
        return values


class Everywhere(Source):
    """The mask that leaves nothing out."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.channels, self.dtype = shape, 1, np.dtype(bool)

    def read(self, region: Region) -> np.ndarray:
        return np.broadcast_to(True, (1, *extent(region)))


class WithoutRows(View):
    """A mask without a range of rows in each slice."""

    def __init__(self, mask: Source, rows: tuple[int, ...]) -> None:
        super().__init__(mask)
        self.rows = rows

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        y = np.arange(region[2].start, region[2].stop)[:, None]
        return blocks[0] & ((y < self.rows[0]) | (y >= self.rows[1]))
