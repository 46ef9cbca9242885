"""Which class each colour of a painted layer stands for."""

import numpy as np

from volseg.errors import InputError

SAME_PAINT = 40  # levels of red, green and blue within which two colours are one
RARE = 0.3  # a mix of other colours is where they meet, if it is rarer than this part of each
MAX_PAINTS = 32
WHITE = 0xFFFFFF


def packed(block: np.ndarray, alpha: bool) -> np.ndarray:
    """Grey or RGB channels, then any alpha, as 0xAARRGGBB; and 0 where nothing shows."""
    if block.dtype.kind == "f":
        block = np.rint(np.nan_to_num(block).clip(0, 1) * 255)
    levels = block.astype(np.uint32) >> (8 if block.dtype == np.uint16 else 0) & 255
    red, green, blue = np.broadcast_to(levels[:-1] if alpha else levels, (3, *block.shape[1:]))
    opacity = levels[-1] if alpha else np.uint32(255)
    return (opacity << 24 | red << 16 | green << 8 | blue) * (opacity > 0)


def classes_of(
    colours: np.ndarray, sizes: np.ndarray, voxels: int, name: str
) -> tuple[np.ndarray, dict[int, str]]:
    """The label of each run of a packed colour, or 0; and each label's colour as text."""
    opacity, colours = colours >> 24, colours & WHITE
    shown = 2 * opacity >= opacity.max(initial=0)  # A soft brush fades out.
    found, index = np.unique(colours, return_inverse=True)
    counts = np.bincount(index, sizes * shown, len(found))
    parts = np.stack([found >> 16, found >> 8 & 255, found & 255], 1).astype(float)
    totals: dict[int, float] = {}  # of the background, if there is one, and of each paint
    if counts.sum() == voxels:  # Nothing is transparent.
        background = int(counts.argmax())
        if found[background] == 0 and (parts == parts[:, :1]).all():
            return colours & 255, {}  # a label image that was saved as RGB
        if found[background] not in (0, WHITE) or counts[background] < voxels / 4:
            raise _not_strokes(name)
        counts[np.abs(parts - parts[background]).max(1) <= SAME_PAINT] = 0
        totals[background] = voxels
    backgrounds, owner = len(totals), np.full(len(found), -1)
    while counts.any():
        top = int(counts.argmax())
        near = (np.abs(parts - parts[top]).max(1) <= SAME_PAINT) & (counts > 0)
        total = counts[near].sum()
        counts[near] = 0
        commoner = [at for at, other in totals.items() if total < RARE * other]
        if not _mixed(parts[top], parts[commoner]):
            owner[near], totals[top] = top, total
        if len(totals) > MAX_PAINTS + backgrounds:
            raise _not_strokes(name)
    paints = sorted(list(totals)[backgrounds:])
    labels = np.where(owner < 0, 0, np.searchsorted(paints, owner) + 1)
    return labels[index] * shown, {n: f"#{found[at]:06x}" for n, at in enumerate(paints, 1)}


def _mixed(colour: np.ndarray, others: np.ndarray) -> bool:
    """Whether some shares of other colours, which sum to one, come close to a colour."""
    from scipy.optimize import nnls

    if len(others) < 2:
        return False
    system = np.vstack([others.T, np.full(len(others), 1e4)])
    return bool(nnls(system, np.append(colour, 1e4))[1] <= SAME_PAINT / 4)


def _not_strokes(name: str) -> InputError:
    return InputError(
        f"{name} looks like a picture, not like strokes in up to {MAX_PAINTS} colours. Paint on a "
        "transparent layer of its own, and save only that layer."
    )
