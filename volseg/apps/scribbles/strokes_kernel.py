"""Painting boxes into a block."""

from typing import Any

from volseg.core.jit import kernel


@kernel
def paint(boxes: Any, corner: Any, block: Any) -> None:
    """Every box must meet the block, whose first voxel is `corner`."""
    for box in boxes:
        block[
            max(box[0] - corner[0], 0) : box[4] - corner[0],
            max(box[1] - corner[1], 0) : box[5] - corner[1],
            max(box[2] - corner[2], 0) : box[6] - corner[2],
            max(box[3] - corner[3], 0) : box[7] - corner[3],
        ] = box[8]
