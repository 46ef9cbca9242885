"""From a recipe to lazy arrays that `save` can stream and resume."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from volseg.engine.lazy import job_arrays
from volseg.engine.runner import open_runner
from volseg.io import arrays, frames
from volseg.io.output.writer import Block
from volseg.io.paths import Location, local_path
from volseg.io.scratch import Scratch
from volseg.run import Recipe


def prepared[AnyRecipe: Recipe](
    recipe: AnyRecipe,
    workers: int | None,
    memory: int | str | None,
    progress: bool,
    scratch: Location | None,
) -> AnyRecipe:
    """The recipe with everything fitted, but still on the user's own files."""
    inputs = recipe.inputs
    with (
        open_runner(workers, memory, progress) as runner,
        Scratch(folder_or_none(scratch)) as space,
    ):
        planned = dataclasses.replace(recipe, inputs=inputs.as_if_cached(runner)).job()  # type: ignore[type-var]
        needed = max(planned.preparing * runner.local, inputs.caching_memory(runner))
        runner.slots_for(needed, "prepare the job")
        ready = recipe.prepared(inputs.cached(runner, space), runner)
    return dataclasses.replace(ready, inputs=inputs.with_mask_of(ready.inputs))  # type: ignore[type-var]


def checked[AnyRecipe: Recipe](
    recipe: AnyRecipe, workers: int | None, memory: int | str | None, needed: bool = False
) -> AnyRecipe:
    """A recipe with nothing to fit, after its checks. They read little, so nothing is unpacked.

    A user's own Dask graph may be costly, so its checks wait for `save` unless they are `needed`.
    """
    with open_runner(workers, memory) as runner:
        inputs = recipe.inputs.with_mask_found(runner)
        if not needed and any(image.source.in_graph for image in inputs.images):
            return dataclasses.replace(recipe, inputs=inputs)  # type: ignore[type-var]
        return recipe.prepared(inputs, runner)


def as_names(outputs: str | Sequence[str]) -> tuple[str, ...]:
    return (outputs,) if isinstance(outputs, str) else tuple(outputs)


def recipe_behind(array: Any) -> Recipe | None:
    """The recipe that made a lazy array, unless the array has been changed."""
    origin = arrays.origin_of(array)
    return origin.maker[0] if origin and isinstance(origin.maker, tuple) else None


def folder_or_none(location: Location | None) -> Path | None:
    return None if location is None else local_path(location)


def lazy_dataset(
    recipe: Recipe,
    image: Any,
    block: Block = None,
    respaced: bool = False,
    layers: bool = False,
    also_read: Sequence[Path] = (),
) -> xr.Dataset:
    """A recipe's lazy outputs, with the axis order, names and coordinates of the user's array.

    `also_read` are files besides the recipe's inputs that `save` must not replace.
    """
    image = image[0] if isinstance(image, list | tuple) else image
    image = arrays.only_image(image, "the image") if isinstance(image, xr.Dataset) else image
    grid, data, first = recipe.grid, job_arrays(recipe.job(), block), recipe.inputs.images[0]
    order, paths = first.array_axes or grid.dims, (*recipe.inputs.paths, *also_read)
    variables = {}
    vectors = any(output.kind == "vector" for output in recipe.outputs)
    for output in recipe.outputs:
        dims = "".join(dim for dim in order if dim in grid.dims and dim != "c")
        if output.channels is not None:
            dims = dims[:1] + "c" + dims[1:] if dims[0] == "t" else "c" + dims
            if (output.kind == "image" or vectors) and "c" in order and not layers:
                dims = order.replace("1", "")
        array = arrays.labelled(data[output.name], grid, dims, output.channels or ())
        if isinstance(image, xr.DataArray):
            array = _named_like(array, image, order, first.folded, respaced)
        if vectors and "c" in array.dims:  # A dataset would align axes of one name.
            array = array.rename(c=f"{output.name}_c")
        coordinates = array.coords.to_dataset()
        arrays.remember(
            array, arrays.Origin((recipe, block), array.dims, paths, output.name, coordinates)
        )
        variables[output.name] = array
    return xr.Dataset(variables)


def _named_like(
    array: xr.DataArray, image: xr.DataArray, order: str, folded: frames.Folded, respaced: bool
) -> xr.DataArray:
    """A result with the dims and coordinates of an image whose axes were read as `order`."""
    names, frame_names = list(image.dims), list(dict(folded))
    if folded:
        names = ["t", *(name for name in names if name not in frame_names)]
    # Layers have a c even when the image that they are of has none.
    if "c" in names and (len(names) != len(order) or "c" in order):
        names.remove("c")
    else:
        names = [name for dim, name in zip(order, names, strict=True) if dim != "c"]
    pairs = zip(order.replace("c", ""), names, strict=True)
    theirs = {dim: name for dim, name in pairs if dim in array.dims}
    array = array.rename({dim: name for dim, name in theirs.items() if dim != name})
    if folded:
        array = frames.unfold(array, folded)
        place = iter(name for name in image.dims if name in array.dims and name != "c")
        array = array.transpose(*(name if name == "c" else next(place) for name in array.dims))
    kept = [name for dim, name in theirs.items() if dim == "t" or not respaced] + frame_names
    own = {name: image.coords[name].variable for name in kept if name in image.coords}
    return array.assign_coords(own)
