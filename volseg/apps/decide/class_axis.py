"""Finding the axis of the classes in a user's layers. Files and bare arrays seldom name it."""

import dataclasses
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.units import format_shape
from volseg.engine.sample import probe
from volseg.errors import AmbiguousAxesError, InputError
from volseg.io.dims import axis_letters, is_unknown, is_unnamed
from volseg.io.inputs import Inputs
from volseg.io.selection import Selection
from volseg.io.volume import FEW_PLANES, typed_axes

MAX_UNNAMED_CLASSES = 64
# Where the classes may be, by the count of axes. A network's batch comes first, and is read as t.
_READINGS = {3: ("cyx", "yxc"), 4: ("czyx", "zyxc", "tcyx"), 5: ("tczyx", "tzyxc")}
_BOX = 1, 8, 64, 64  # in which planes are compared
_SMOOTH = 0.3  # the correlation between neighbouring rows from which a comparison tells anything
_ALIKE, _UNLIKE = 0.5, 0.2  # the correlation between planes, as a share of that


def with_class_axis(layers: Any, selection: Selection) -> tuple[Inputs, InputError | None]:
    """The layers with their classes along c, and a refusal if that is no more than a guess."""
    if selection.axes or isinstance(layers, list | tuple):
        return Inputs.open(layers, selection), None
    if hasattr(layers, "data_vars"):
        from volseg.io.arrays import only_image

        layers = only_image(layers, "the layers")
    dims = getattr(layers, "dims", ())
    if "c" not in axis_letters(dims) and any(map(is_unknown, dims)) and "t" in axis_letters(dims):
        return _by_name(layers, selection)

    def read_as(axes: str | None) -> Inputs:
        return Inputs.open(layers, dataclasses.replace(selection, axes=axes))

    try:
        usual = read_as(None)
    except AmbiguousAxesError:  # The values may tell what the shape does not.
        usual = read_as("tczyx"[-np.ndim(layers) :])
    volume = usual.images[0]
    axes, stored = typed_axes(volume), volume.stored
    bare = bool(volume.array_axes) and all(map(is_unnamed, dims))
    unnamed = bare or (stored is not None and "?" in stored.axes and "c" not in stored.axes)
    if "c" in axes and not unnamed:
        return usual, None
    if "t" in axes and "c" not in axes:
        turned = read_as(axes.replace("t", "c")) if volume.grid.shape[0] > 1 else usual
        conventional = stored is not None and "t" in stored.assumed
        few = _classes(turned) <= MAX_UNNAMED_CLASSES
        return turned if few and (conventional or _sums_to_one(turned)) else usual, None
    lengths = volume.grid.lengths(axes, volume.source.channels)
    readings = {
        letters: read_as(letters)
        for letters in _READINGS.get(len(axes), ())
        if letters == axes or 1 < lengths[letters.index("c")] <= MAX_UNNAMED_CLASSES
    }
    chosen, sure = _choose(readings, axes, bare or ("c" in axes and not dims))
    inputs = readings[chosen] if chosen else usual
    return inputs, None if sure else _ambiguous(inputs.name, lengths)


def _by_name(layers: Any, selection: Selection) -> tuple[Inputs, InputError | None]:
    """Of a labelled array, any dimension whose name is not known may hold the classes."""
    names = list(filter(is_unknown, layers.dims))
    plain = layers.drop_vars("c", errors="ignore")
    readings = [Inputs.open(plain.rename({name: "c"}), selection) for name in names]
    found = list(filter(_sums_to_one, readings))
    if len(found) == 1:
        return found[0], None
    if len(names) == 1 and probe(readings[0].joined().source).min(initial=0) < 0:
        return readings[0], None  # Logits sum to nothing in particular.
    return readings[0], InputError(
        f"Cannot tell whether the dimension {' or '.join(map(str, names))} of the layers holds "
        "classes or separate images. Rename it to c for classes, or to t for images."
    )


def _choose(readings: dict[str, Inputs], usual: str, several: bool) -> tuple[str | None, bool]:
    """The best reading, and whether it is sure. Unless `several`, it may be a single layer."""
    fewest_first = sorted(readings, key=lambda axes: _classes(readings[axes]))
    summing = [axes for axes in fewest_first if _sums_to_one(readings[axes])]
    if summing:
        chosen = usual if usual in summing else summing[0]
        if chosen == "zyxc":
            return chosen, _planes_are_alike(readings[chosen], "z") is not False
        return chosen, not {"czyx", "tcyx"} <= set(summing)
    if not several:
        return None, True
    plausible = (axes for axes in fewest_first if _may_hold_classes(axes, readings[axes]))
    chosen = next(plausible, usual)
    if chosen not in readings:
        return None, True
    inputs = readings[chosen]
    if _classes(inputs) > FEW_PLANES and _planes_are_alike(inputs, "c"):
        return chosen, False  # Its classes look like the slices of a volume.
    if chosen == "czyx" and inputs.grid.shape[1] <= FEW_PLANES:
        return chosen, _classes(inputs) == inputs.grid.shape[1] == 1
    return chosen, len(chosen) != 4 or _planes_are_alike(inputs, "z") is not False


def _may_hold_classes(axes: str, inputs: Inputs) -> bool:
    """With no sums to go by: the first axis or the last, if that leaves an image of some size."""
    if axes.endswith("c"):
        return _classes(inputs) < min(inputs.grid.shape[2:])
    rows, columns = inputs.grid.shape[2:]
    return axes != "tcyx" and _classes(inputs) > 1 and not columns <= FEW_PLANES < rows


def _ambiguous(name: str, lengths: tuple[int, ...]) -> InputError:
    examples = {
        3: "cyx for classes, or zyx for one layer of a volume",
        4: "tcyx or tyxc for a batch of images, czyx or zyxc for a volume",
    }
    return InputError(
        f"Cannot tell which axis of {name}, of shape {format_shape(lengths)}, holds the classes "
        f"and which are space. Name them with `axes=`: {examples.get(len(lengths), 'tczyx')}."
    )


def _classes(inputs: Inputs) -> int:
    return inputs.images[0].source.channels


def sums_are_constant(values: np.ndarray) -> bool:
    """Whether values (c, n) are probabilities, or their logarithms, with one sum along c."""
    if len(values) < 2 or not values.size:
        return False
    sums = (np.exp(values - values.max()) if values.min() < -1e-3 else values).sum(0)
    return bool(np.ptp(sums) < 0.02 * sums.max())


def _sums_to_one(inputs: Inputs) -> bool:
    """On any scale. Copies of one plane do not count, though they too may have one sum."""
    values = probe(inputs.images[0].source)
    return sums_are_constant(values) and bool(np.ptp(values, axis=0).any())


def _planes_are_alike(inputs: Inputs, dim: str) -> bool | None:
    """Whether neighbours along c or z resemble each other as slices do. None if it cannot tell."""
    source = inputs.images[0].source
    box = regions.clip(_BOX, source.shape)
    middle = [(length - edge) // 2 for length, edge in zip(source.shape, box, strict=True)]
    block = source.read(regions.shift(regions.whole(box), middle))[:, 0].astype(float)
    block[~np.isfinite(block)] = 0
    block -= block.mean((2, 3), keepdims=True)
    axis = "cz".index(dim)
    if min(block.shape[axis], block.shape[2]) < 2 or not block.any():
        return None

    def correlation(axis: int) -> float:
        lines = np.moveaxis(block, axis, 0)
        return float(np.mean(lines[:-1] * lines[1:]) / np.mean(block**2))

    if (in_plane := correlation(2)) < _SMOOTH:
        return None
    share = correlation(axis) / in_plane
    return True if share > _ALIKE else False if share < _UNLIKE else None
