"""Strokes from label images, painted layers and JSON, placed on an image's grid."""

import dataclasses
import functools
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from volseg.apps.convert.recipe import Copy
from volseg.apps.scribbles import paints
from volseg.apps.scribbles.placing import placement_of
from volseg.apps.scribbles.strokes import MAX_LABEL, Strokes, runs
from volseg.apps.segment.recipe import label_outputs
from volseg.core import regions
from volseg.core.grid import Grid
from volseg.engine.block import Block
from volseg.engine.passes import Cells, Pass
from volseg.engine.runner import Runner
from volseg.errors import InputError, warn
from volseg.io import masks
from volseg.io.formats.reader import reading
from volseg.io.inputs import Inputs, open_companion
from volseg.io.output.destination import refuse_inputs
from volseg.io.output.durable import write_text
from volseg.io.output.storage import Storage
from volseg.io.paths import Location, local_path
from volseg.io.scratch import Scratch, cache
from volseg.io.selection import Selection
from volseg.io.volume import Volume
from volseg.run import Saving

FORMAT = "volseg-strokes"
MAX_CLASSES, MAX_RUNS, MAX_JSON_BYTES = 255, 2**21, 2**27
PIECE_VOXELS, PIECE_BYTES = 2**21, 100  # for each voxel, should all of a piece be painted


@dataclasses.dataclass(frozen=True)
class Scribbles:
    """Strokes on an image's grid, and where they came from."""

    strokes: Strokes
    name: str = "the scribbles"
    paths: tuple[Path, ...] = ()

    def check(self) -> None:
        labels = self.strokes.labels
        if not labels:
            raise InputError(
                f"There are no strokes in {self.name}: every voxel is 0 or transparent. Paint each "
                "class with a value or colour of its own."
            )
        if len(labels) == 1:
            raise InputError(
                f"There is only one class in {self.name} ({labels[0]}), and 0 means unpainted. "
                "Paint at least two, such as the object and its background."
            )


def read_scribbles(
    given: Any, image: Any, inputs: Inputs, selection: Selection, runner: Runner
) -> Scribbles:
    """Strokes from a path or an array, for the `inputs` that `selection` made of `image`."""
    if isinstance(given, Scribbles):
        return given
    plain = dataclasses.replace(selection, spacing=None, unit=None)
    if isinstance(given, str | os.PathLike) and str(given).lower().endswith(".json"):
        volume, paths = _from_json(local_path(given), str(given)), (local_path(given),)
    else:
        like = inputs.images[0].array_axes.replace("c", "")
        volume = open_companion(given, inputs.images[0], plain, like, "the scribbles")
        paths = volume.source.paths  # type: ignore[assignment]
    if plain != selection and volume.grid.shape == (inputs.uncropped or inputs.grid).shape:
        volume = dataclasses.replace(volume, grid=inputs.uncropped or inputs.grid)
    elif plain != selection:  # The strokes have the spacing that the image had when painted.
        inputs = Inputs.open(image, plain)
    placement = placement_of(volume, inputs)
    own = volume.source
    if not isinstance(own, Strokes):
        with Scratch(selection.scratch) as scratch:
            own = _scan(cache(volume, runner, scratch), runner)
    placed = own.placed(placement, inputs.grid.shape)
    if len(own.boxes) and not len(placed.boxes):
        raise InputError(
            f"Every stroke in {volume.name} lies outside {inputs.name}. Check that they were "
            "painted on this image, and any region or time points that were picked."
        )
    if lost := sorted(set(own.labels) - set(placed.labels)):
        warn(f"The strokes of class {lost[0]} in {volume.name} all lie outside {inputs.name}.")
    return Scribbles(placed, volume.name, paths)


def _scan(volume: Volume, runner: Runner) -> Strokes:
    source, stored, name = volume.source, volume.stored, volume.name
    if stored and stored.lossy:
        raise InputError(f"{name} is a JPEG, which smears strokes' values. Save them as PNG.")
    palette = None
    if stored and stored.palette is not None and source.channels == 1:
        if (unpainted := masks.unpainted(volume)) != [0]:  # Its indices are an editor's own.
            opacity = 255 * ~np.isin(np.arange(len(stored.palette)), unpainted)
            palette = paints.packed(np.vstack([stored.palette.T, opacity]), True)
    elif source.channels == 2 and "alpha" not in volume.grid.channel_names:
        raise InputError(f"{name} has 2 channels. Save the strokes as one label image.")
    function = functools.partial(_scan_block, palette, name)
    workspace = PIECE_BYTES * min(PIECE_VOXELS, math.prod(source.shape))
    scanning = Pass("read strokes", {"strokes": source}, function, workspace=workspace)
    found, count = [], 0
    for boxes in scanning.map(runner, Cells.of_chunks(source, PIECE_VOXELS)):
        found.append(boxes)
        _check_runs(count := count + len(boxes), name)
    boxes = np.concatenate(found)
    names = _names_in(stored.record if stored else None)
    if palette is not None or source.channels > 1:
        sizes = boxes[:, 7] - boxes[:, 3]
        boxes[:, 8], names = paints.classes_of(boxes[:, 8], sizes, math.prod(source.shape), name)
    return _checked(Strokes(source.shape, boxes[boxes[:, 8] > 0], names), name)


def _scan_block(palette: np.ndarray | None, name: str, block: Block) -> np.ndarray:
    piece = block.region
    whole, found = block.sources["strokes"].read(piece), []
    # A picture is one piece however large it is.
    step = regions.fill((1,) * 4, regions.extent(piece), PIECE_VOXELS)
    for part in regions.cells(piece, step, regions.corner(piece)):
        layers = whole[:, *regions.within(part, piece)]
        if len(layers) > 1:
            values = paints.packed(layers, alpha=len(layers) != 3)
        elif palette is not None:
            values = palette.take(layers[0], mode="clip")
        else:
            values = np.nan_to_num(layers[0]) if layers.dtype.kind == "f" else layers[0]
            fractions = values.dtype.kind == "f" and (values != values.round()).any()
            if fractions or values.min() < 0 or float(values.max()) > MAX_LABEL:
                raise InputError(
                    f"{name} is not a label image: strokes are whole numbers from 1 to "
                    f"{MAX_LABEL:,}, and the rest is 0. If it was resampled, use nearest values."
                )
        found.append(runs(values, regions.corner(part)))
        _check_runs(sum(map(len, found)), name)
    return np.concatenate(found)


def _check_runs(count: int, name: str) -> None:
    if count > MAX_RUNS:
        raise InputError(
            f"{name} holds over {MAX_RUNS:,} runs of paint, which is the limit. Strokes should "
            "leave most of the image at 0: check that it is the right file, or keep a few slices."
        )


def _checked(strokes: Strokes, name: str) -> Strokes:
    if (count := len(strokes.labels)) > MAX_CLASSES:
        raise InputError(
            f"{name} holds {count:,} different values, and the limit is {MAX_CLASSES} classes. "
            "Check that it is the file of strokes, not the image."
        )
    return strokes


def _names_in(record: dict[str, Any] | None) -> dict[int, str]:
    pairs = zip((record or {}).get("classes", ()), (record or {}).get("names", ()), strict=False)
    return {int(label): str(name) for label, name in pairs if name}


def describe_classes(labels: Sequence[int], names: dict[int, str]) -> dict[str, Any]:
    """As an output's record holds them."""
    return {"classes": list(labels), "names": [names.get(label, "") for label in labels]}


def write_strokes(
    strokes: Strokes, inputs: Inputs, location: Location, overwrite: bool, runner: Runner
) -> None:
    """To a .json file of boxes, whose size does not grow with the image, or to a label image."""
    grid, path = inputs.grid.without_channels(), local_path(location)
    if path.suffix.lower() != ".json":
        classes = describe_classes(strokes.labels, strokes.names)
        outputs = label_outputs(strokes.labels or (1,), ("label",))
        painted = Inputs((Volume(strokes, grid, "the strokes"),)).protecting(*inputs.paths)
        recipe = Copy(painted, grid, outputs, classes)
        Saving.to(location, recipe, runner, Storage(), overwrite=overwrite).run()
        return
    refuse_inputs(path, str(location), inputs.paths)
    if path.exists():
        _from_json(path, str(location))  # Only strokes are ever replaced.
        if not overwrite:
            raise InputError(f"{location} already exists. Replace it, or choose another name.")
    fields = {"format": FORMAT, "version": 1, "grid": grid.to_dict()}
    classes = describe_classes(sorted({*strokes.labels, *strokes.names}), strokes.names)
    write_text(path, json.dumps({**fields, **classes, "boxes": strokes.boxes.tolist()}) + "\n")


def _from_json(path: Path, name: str) -> Volume:
    if not path.is_file():
        raise InputError(f"{name} does not exist. Check the path.")
    with reading(name):
        text = path.read_bytes() if path.stat().st_size <= MAX_JSON_BYTES else b""
    try:
        fields = json.loads(text)
        grid = Grid.from_dict(fields["grid"])
        strokes = Strokes(grid.shape, fields["boxes"], _names_in(fields))
        sound = (strokes.low >= 0) & (strokes.low < strokes.high) & (strokes.high <= grid.shape)
        labelled = (strokes.values > 0) & (strokes.values <= MAX_LABEL)
        if (fields["format"], fields["version"]) != (FORMAT, 1) or not (
            sound.all() and labelled.all()
        ):
            raise ValueError
    except ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError:
        raise InputError(
            f"{name} is not a file of strokes that this volseg saved. Save them again, or give a "
            "label image."
        ) from None
    return Volume(_checked(strokes, name), grid, name)
