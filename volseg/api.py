"""The public functions, on labelled arrays."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr

from volseg.blocks.job import Output
from volseg.blocks.lazy import job_arrays
from volseg.blocks.runner import open_runner
from volseg.errors import InputError
from volseg.fitting import Fitting
from volseg.io import arrays
from volseg.io.destination import Storage
from volseg.io.formats import Location, local_path, open_uncropped
from volseg.io.inputs import Inputs
from volseg.io.scratch import Scratch
from volseg.io.selection import Selection, Spacing, Span
from volseg.io.writer import Block
from volseg.model import Model
from volseg.saving import Copy, Recipe, Saving
from volseg.segmentation import Segmentation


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


def fit(
    image: Any,
    classes: int,
    *,
    mask: Any = None,
    covariance: Literal["tied", "free"] = "tied",
    every_voxel: bool = False,
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    seed: int = 0,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
) -> Model:
    """Fit one model to a whole image.

    Parameters
    ----------
    image : array, path, or a list of them
        A NumPy, Dask, Zarr or xarray array. Several are the channels of one image. A bare array's
        axes are the last of (t, c, z, y, x), but 8-bit RGB or RGBA pictures are (y, x, c).
    classes : int
        From 2 to 255.
    mask : array, path or "cylinder", optional
        Above 0 where the image counts. It may be one outline for every slice, or a coarser grid.
    covariance : {"tied", "free"}
        Whether the classes share one noise covariance.
    every_voxel : bool
        Go on from the sample's fit with EM over every voxel, at one pass a step.
    slices : bool
        Treat the slices as independent 2-D images that share the model.
    axes, spacing : optional
        As for `open`.
    seed : int
        Chooses the sample. One seed gives one model, whatever the blocks or workers.
    memory : int or str, optional
        A budget such as ``"2GB"``: for the whole run, or for each worker of a cluster.
    workers : int, optional
        How many cores to use.
    progress : bool
        Show progress with a time estimate.
    scratch : str or path, optional
        Where to unpack a file that has no random access.

    Returns
    -------
    Model
    """
    inputs = Inputs.open(image, mask, Selection(axes, spacing, scratch=scratch))
    recipe = Segmentation(inputs, Fitting(classes, covariance, every_voxel, seed), slices=slices)
    model = _prepare(recipe, workers, memory, progress, scratch).model
    assert model is not None
    return model


def _prepare(
    recipe: Segmentation,
    workers: int | None,
    memory: int | str | None,
    progress: bool,
    scratch: Location | None,
) -> Segmentation:
    """The recipe with its model and cylinder fitted, but still on the user's own files."""
    inputs = recipe.inputs
    if recipe.model and not isinstance(inputs.mask, str):
        return recipe
    with open_runner(workers, memory, progress) as runner, Scratch(_folder(scratch)) as space:
        ready = recipe.prepared(inputs.staged(runner, space), runner)
    if isinstance(inputs.mask, str):
        inputs = dataclasses.replace(inputs, mask=ready.inputs.mask)
    return dataclasses.replace(ready, inputs=inputs)


def _folder(location: Location | None) -> Path | None:
    return None if location is None else local_path(location)


def segment(
    image: Any,
    model: Model | None = None,
    *,
    classes: int | None = None,
    mask: Any = None,
    outputs: str | Sequence[str] = "label",
    covariance: Literal["tied", "free"] = "tied",
    every_voxel: bool = False,
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    block: Block = None,
    seed: int = 0,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
) -> xr.Dataset:
    """Label every voxel. A model is fitted now, if none is given; the labels are lazy.

    Parameters
    ----------
    image : array, path, or a list of them
        As for `fit`.
    model : Model, optional
        From `fit` or `Model.from_json`. Give either this or `classes`.
    outputs : str or sequence of str
        Any of ``"label"``, ``"probability"`` and ``"confidence"``.
    block : int or tuple of int, optional
        The shape along (z, y, x) of the pieces to compute. It never changes the result.
    classes, mask, covariance, every_voxel, slices, axes, spacing, seed
        As for `fit`.
    memory, workers, progress, scratch
        As for `fit`, and used only while fitting.

    Returns
    -------
    xarray.Dataset
        On the image's grid. ``label`` is uint8: 1 to K by rising mean of the first channel, and 0
        outside the mask or where a value is not finite. ``probability`` is float32 with the classes
        along ``c``, and ``confidence`` is its largest value. ``attrs["model"]`` is the model, as
        JSON.

    Examples
    --------
    >>> import numpy as np, volseg
    >>> truth = np.zeros((40, 40)); truth[:, 20:] = 1
    >>> noisy = truth + np.random.default_rng(0).normal(0, 0.4, truth.shape)
    >>> labels = volseg.segment(noisy, classes=2).label.values
    >>> bool((labels == truth + 1).mean() > 0.98)
    True
    """
    if (model is None) == (classes is None) or not isinstance(model, Model | None):
        raise InputError("Give either a model from volseg.fit, or a number such as classes=3.")
    inputs = Inputs.open(image, mask, Selection(axes, spacing, scratch=scratch))
    fitting = None if classes is None else Fitting(classes, covariance, every_voxel, seed)
    names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    recipe = _prepare(
        Segmentation(inputs, fitting, model, names, slices), workers, memory, progress, scratch
    )
    assert recipe.model is not None
    result = _dataset(
        recipe, image[0] if isinstance(image, list | tuple) else image, block, spacing is not None
    )
    result.attrs["model"] = recipe.model.to_json()
    return result


def _dataset(recipe: Segmentation, image: Any, block: Block, respaced: bool) -> xr.Dataset:
    """A recipe's lazy outputs, with the axis order, names and coordinates of the user's array."""
    grid, data = recipe.grid, job_arrays(recipe.job(), block)
    order = recipe.inputs.images[0].array_axes or grid.dims
    variables = {}
    for output in recipe.outputs:
        dims = "".join(dim for dim in order if dim in grid.dims)
        if output.channels is not None:
            dims = dims[:1] + "c" + dims[1:] if dims[0] == "t" else "c" + dims
        array = arrays.labelled(data[output.name], grid, dims, output.channels or ())
        if isinstance(image, xr.DataArray):
            theirs = {
                dim: name for dim, name in zip(order, image.dims, strict=True) if dim in grid.dims
            }
            array = array.rename({dim: name for dim, name in theirs.items() if dim != name})
            own = [name for name in theirs.values() if name in image.coords and not respaced]
            array = array.assign_coords({name: image.coords[name].variable for name in own})
        arrays.remember(
            array, arrays.Origin((recipe, block), array.dims, recipe.inputs.paths, output.name)
        )
        variables[output.name] = array
    return xr.Dataset(variables)


def save(
    result: Any,
    path: Location,
    *,
    overwrite: bool = False,
    pyramid: bool | None = None,
    ome_version: Literal["0.4", "0.5"] = "0.5",
    precision: Literal["uint8", "float32"] = "uint8",
    block: Block = None,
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
    overwrite : bool
        Replace an output that volseg wrote.
    pyramid : bool, optional
        Whether a Zarr output gets coarser levels. By default it does when it is large.
    ome_version : {"0.5", "0.4"}
        Of a Zarr output.
    precision : {"uint8", "float32"}
        How a Zarr output stores probabilities. xarray reads either as fractions.
    block, memory, workers, progress, scratch
        As for `segment`.
    """
    recipe, own_block = _recipe_of(result)
    storage = Storage(ome_version, pyramid, precision)
    with open_runner(workers, memory, progress) as runner:
        Saving.to(
            path,
            recipe,
            runner,
            storage,
            overwrite=overwrite,
            block=block or own_block,
            scratch=_folder(scratch),
        ).run()


def _recipe_of(result: Any) -> tuple[Recipe, Block]:
    if isinstance(result, xr.DataArray) and result.name in ("label", "probability", "confidence"):
        result = result.to_dataset()
    if not isinstance(result, xr.Dataset):
        return Copy.of(Inputs.open(result)), None
    variables = {str(name): array for name, array in result.data_vars.items()}
    names = sorted(variables, key=lambda name: name not in ("label", "image"))
    if (
        not names
        or {"label", "image"} <= set(names)
        or not all(n.isidentifier() and n not in set("tczyx") for n in names)
    ):
        raise InputError(
            f"Cannot save the variables {names}. There must be at least one, each named by a word, "
            "and 'image' and 'label' go to separate outputs."
        )
    volumes = [arrays.as_volume(variables[name], name, Selection()) for name in names]
    origins = [arrays.origin_of(variables[name]) for name in names]
    if all(
        o and origins[0] and o.output == name and o.maker[0] is origins[0].maker[0]
        for o, name in zip(origins, names, strict=True)
    ):
        assert origins[0] is not None
        recipe, block = origins[0].maker
        if (
            np.allclose(recipe.grid.affine, volumes[0].grid.affine, rtol=1e-9)
            and recipe.grid.unit == volumes[0].grid.unit
        ):
            return dataclasses.replace(recipe, names=tuple(names)), block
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
        channels = grid.channel_names or tuple(range(source.channels)) if "c" in grid.dims else None
        outputs.append(Output(name, source.dtype, kind, channels))
    details = (
        {"model": Model.from_json(result.attrs["model"]).to_dict()}
        if "model" in result.attrs
        else {}
    )
    return Copy(Inputs(tuple(volumes)), volumes[0].grid, tuple(outputs), details), None
