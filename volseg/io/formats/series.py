"""A series of volumes as the channels of one image, since NIfTI calls any fourth axis time."""

import copy
import dataclasses

from volseg.core.grid import Grid
from volseg.engine.source import InGraph, Source
from volseg.errors import InputError
from volseg.io.inputs import Inputs
from volseg.io.volume import FileSource, Volume


def frames_as_channels(inputs: Inputs) -> Inputs:
    if "t" not in inputs.grid.dims:
        return inputs
    uncropped = inputs.uncropped and _without_time(inputs.uncropped)
    return dataclasses.replace(
        inputs, images=tuple(map(_turned, inputs.images)), uncropped=uncropped
    )


def _without_time(grid: Grid) -> Grid:
    return dataclasses.replace(
        grid,
        dims=grid.dims_with(True).replace("t", ""),
        shape=(1, *grid.shape[1:]),
        step=(1.0, *grid.step[1:]),
        origin=(0.0, *grid.origin[1:]),
        time_unit=None,
    )


def _turned(volume: Volume) -> Volume:
    source: Source = volume.source
    if source.shape[0] == 1:
        return dataclasses.replace(volume, grid=_without_time(volume.grid))
    if source.channels > 1:
        raise InputError(
            f"{volume.name} has both time points and channels. Pick one with `volseg.open(time=)` "
            "or `volseg.open(channels=)`."
        )
    if isinstance(source, InGraph):
        source = InGraph(source.array.swapaxes(0, 1), source.paths)
    else:
        assert isinstance(source, FileSource)
        frames, *box = source.box
        if source.picked != [0]:
            raise InputError(
                f"Save that channel of {volume.name} alone first, with volseg convert."
            )
        turned = copy.copy(source)
        turned.axes = source.axes.replace("c", "1").replace("t", "c")
        turned.box, turned.picked = (slice(0, 1), *box), list(range(frames.start, frames.stop))
        source = turned.select(
            (slice(0, 1), *(slice(0, n) for n in source.shape[1:])), range(source.shape[0])
        )
    notes = tuple(note for note in volume.notes if note.keyword != "axes")
    axes = volume.array_axes.replace("c", "1").replace("t", "c")
    return dataclasses.replace(
        volume, source=source, grid=_without_time(volume.grid), notes=notes, array_axes=axes
    )
