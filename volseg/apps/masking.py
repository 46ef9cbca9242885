"""How every application opens its image and its mask."""

import dataclasses

from volseg.apps.segment.cylinder import CYLINDER, CylinderSearch
from volseg.io.inputs import Image, Inputs
from volseg.io.masks import ReaderWrapper
from volseg.io.selection import Selection


def open_inputs(image: Image, mask: Image | None, selection: Selection) -> Inputs:
    return with_mask(Inputs.open(image, selection), mask, selection)


def with_mask(
    inputs: Inputs, mask: Image | None, selection: Selection, *shown: ReaderWrapper
) -> Inputs:
    """A mask is an image or "cylinder". For that, `shown` make a core brighter than the air."""
    if mask is None:
        return inputs
    if isinstance(mask, str) and mask == CYLINDER:
        return dataclasses.replace(inputs, mask=CylinderSearch(wrappers=shown))
    return dataclasses.replace(inputs, mask=inputs.open_mask(mask, selection))
