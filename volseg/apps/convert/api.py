"""Opening and saving."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from volseg.apps.convert.recipe import Copy
from volseg.apps.segment.model import Model
from volseg.engine.job import Output
from volseg.engine.opening import open_runner
from volseg.engine.plan import BlockShape
from volseg.errors import InputError
from volseg.io import arrays
from volseg.io.inputs import Image, Inputs
from volseg.io.opening import open_uncropped
from volseg.io.output.storage import OmeVersion, Precision, Storage
from volseg.io.paths import Location
from volseg.io.selection import Selection, Spacing, Span
from volseg.lazy_results import Maker, maker_of
from volseg.run import Fitted, Recipe, Saving

MAIN_OUTPUTS = "label", "image", "disparity"  # the variables that can be a store's own image


def open(
    path: Location,
    *,
    axes: str | None = None,
    spacing: Spacing | None = None,
    unit: str | None = None,
    channels: int | Sequence[int | str] | str | None = None,
    time: Span | None = None,
    region: Mapping[str, Span] | str | None = None,
    level: int = 0,
    dataset: str | None = None,
    scratch: Location | None = None,
) -> xr.DataArray:
    """Open an image lazily.

    Parameters
    ----------
    path : str or path
        A file, a Zarr store, a folder or glob of slices, or an fsspec URL.
    axes : str, optional
        A letter of t, c, z, y and x for each stored axis, such as ``"zcyx"``.
    spacing : float, sequence, mapping or str, optional
        The voxel size along z, y and x, in place of the file's.
    unit : str, optional
        The spacing's unit, such as ``"um"``.
    channels : int, sequence or str, optional
        Which channels to read, by index or name.
    time : int, slice or (start, stop), optional
        Which time points to read.
    region : mapping, optional
        A range of indices for any of z, y and x, such as ``{"z": (100, 200)}``.
    level : int
        The level of a pyramid; 0 is the finest.
    dataset : str, optional
        Which image of a Zarr group, an HDF5 file or a TIFF with several series.
    scratch : str or path, optional
        Where to download a single file at a URL.

    Returns
    -------
    xarray.DataArray
        Backed by Dask, with dims from (t, c, z, y, x) in that order. Its coordinates are the
        voxels' centres, and carry the unit.
    """
    selection = Selection(axes, spacing, unit, channels, time, region, level, dataset, scratch)
    return arrays.as_array(selection.crop(open_uncropped(path, selection)))


def save(
    result: Image,
    path: Location,
    *,
    overwrite: bool = False,
    suffix: str | None = None,
    pyramid: bool | None = None,
    ome_version: OmeVersion = Storage.ome_version,
    precision: Precision = Storage.precision,
    block: BlockShape = None,
    map_overlap: bool = False,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
) -> None:
    """Stream a result or an image to a file or store. After an interruption, call it again.

    What `open` or `segment` returned is computed from its files, tile by tile, and resumes. Any
    other Dask array is saved through its graph, and starts again.

    Parameters
    ----------
    result : xarray.Dataset or array
    path : str or path
        Its suffix picks the format: ``.zarr``, ``.nii``, ``.nii.gz``, ``.tif`` or ``.png``. With a
        single file, further variables go beside it, as in ``labels_probability.nii.gz``.
    suffix : str, optional
        Makes `path` a folder with one such image a variable. A result that has a report goes to a
        folder of ``.nii.gz`` files whenever `path` has no image's suffix.
    overwrite : bool
        Replace an output that volseg wrote.
    pyramid : bool, optional
        Whether a Zarr output gets coarser levels. By default it does when it is large.
    ome_version : {"0.5", "0.4"}
        Of a Zarr output.
    precision : {"uint8", "float32"}
        How a Zarr output stores probabilities. xarray reads either as fractions.
    block, map_overlap, memory, workers, progress, scratch
        As for `segment`.
    """
    work, maker = _work_of(result)
    if maker:
        block, map_overlap = block or maker.block, map_overlap or maker.map_overlap
    storage = Storage(ome_version, pyramid, precision)
    with open_runner(workers, memory, progress, map_overlap=map_overlap) as runner:
        Saving.to(
            path,
            work,
            runner,
            storage,
            overwrite=overwrite,
            suffix=suffix,
            block=block,
            scratch=scratch,
        ).run()


type _Work = tuple[Recipe[Any] | Fitted[Any], Maker | None]


def _made_by(variables: dict[str, xr.DataArray]) -> _Work | None:
    """The recipe whose outputs these arrays are, unless they have been changed in any way."""
    maker = maker_of(next(iter(variables.values())))
    if maker is None or not all(
        origin and origin.output == name and origin.maker is maker
        for name, origin in zip(variables, map(arrays.origin_of, variables.values()), strict=True)
    ):
        return None
    recipe = maker.fitted.recipe
    grid = arrays.as_volume(next(iter(variables.values())), "the result", Selection()).grid
    if not np.allclose(recipe.grid.affine, grid.affine, rtol=1e-9) or recipe.grid.unit != grid.unit:
        return None
    channels = {output.name: output.channels for output in maker.fitted.job().outputs}
    for name, array in variables.items():
        if channels[name] and arrays.channel_names(array) not in ((), channels[name]):
            return None
    recipe = dataclasses.replace(recipe, names=tuple(variables))
    return Fitted(recipe, maker.fitted.model) if maker.checked else recipe, maker


def _protecting(variables: Iterable[object], inputs: Inputs) -> Inputs:
    """No output may replace a file that one of these arrays was computed from."""
    origins = filter(None, map(arrays.origin_of, variables))
    return inputs.protecting(*(path for origin in origins for path in origin.paths))


def _work_of(result: Any) -> _Work:
    origin = arrays.origin_of(result)
    if origin and origin.output == "image" and (made := _made_by({"image": result})):
        return made
    if isinstance(result, xr.DataArray) and (
        result.name in ("label", "probability", "confidence") or f"{result.name}_c" in result.dims
    ):
        result = result.to_dataset()
    if not isinstance(result, xr.Dataset):
        return Copy.of(_protecting([result], Inputs.open(result))), None
    variables = {str(name): array for name, array in result.data_vars.items()}
    names = sorted(variables, key=lambda name: name not in MAIN_OUTPUTS)
    if (
        not names
        or len(set(MAIN_OUTPUTS) & set(names)) > 1
        or not all(n.isidentifier() and n not in set("tczyx") for n in names)
    ):
        raise InputError(
            f"Cannot save the variables {names}. There must be at least one, each named by a word, "
            f"and only one of {', '.join(MAIN_OUTPUTS)}."
        )
    volumes = [arrays.as_volume(variables[name], name, Selection()) for name in names]
    if made := _made_by({name: variables[name] for name in names}):
        return made
    if len({volume.grid.shape for volume in volumes}) > 1:
        raise InputError(f"Cannot save {names} together, because their shapes differ.")
    outputs = []
    for name, volume in zip(names, volumes, strict=True):
        source, grid = volume.source, volume.grid
        kind: Any = "image"
        if name == "label" and source.dtype.kind in "iu":
            kind = "label"
        elif name in ("probability", "confidence") and source.dtype.kind == "f":
            kind = "fraction"
        elif f"{name}_c" in variables[name].dims:
            kind = "vector"
        channels = grid.channel_names or tuple(range(source.channels)) if "c" in grid.dims else None
        outputs.append(Output(name, source.dtype, kind, channels, main=name in MAIN_OUTPUTS))
    details = (
        {"model": Model.from_json(result.attrs["model"]).to_dict()}
        if "model" in result.attrs
        else {}
    )
    inputs = _protecting(variables.values(), Inputs(tuple(volumes)))
    return Copy(inputs, volumes[0].grid, tuple(outputs), details), None
