"""From a fitted recipe to lazy arrays that `save` can stream and resume."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr

from volseg.engine.lazy import job_arrays
from volseg.engine.plan import BlockShape
from volseg.io import arrays, frames
from volseg.run import Fitted


@dataclass(frozen=True)
class Maker:
    """What made a lazy array, which `save` runs again."""

    fitted: Fitted[Any]
    block: BlockShape
    map_overlap: bool
    checked: bool  # or else the model was given, and `save` has yet to check it against the image


def as_names(outputs: str | Sequence[str]) -> tuple[str, ...]:
    return (outputs,) if isinstance(outputs, str) else tuple(outputs)


def maker_of(array: object) -> Maker | None:
    """None if the array has been changed, or no recipe made it."""
    origin = arrays.origin_of(array)
    return origin.maker if origin and isinstance(origin.maker, Maker) else None


def lazy_dataset(
    fitted: Fitted[Any],
    image: Any,
    block: BlockShape = None,
    map_overlap: bool = False,
    *,
    respaced: bool = False,
    layers: bool = False,
    checked: bool = True,
) -> xr.Dataset:
    """The lazy outputs, with the axis order, names and coordinates of the user's `image`.

    If `respaced`, the user has overridden its coordinates in space. If `layers`, the channels are
    classes, which come first wherever the image has its own.
    """
    image = image[0] if isinstance(image, list | tuple) else image
    image = arrays.only_image(image, "the image") if isinstance(image, xr.Dataset) else image
    recipe, job, maker = fitted.recipe, fitted.job(), Maker(fitted, block, map_overlap, checked)
    block = recipe.block if block is None else block
    grid, data, first = recipe.grid, job_arrays(job, block, map_overlap), recipe.inputs.images[0]
    order, paths = first.array_axes or grid.dims, recipe.inputs.paths
    variables = {}
    vectors = any(output.kind == "vector" for output in job.outputs)
    for output in job.outputs:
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
        arrays.remember(array, arrays.Origin(maker, array.dims, paths, output.name, coordinates))
        variables[output.name] = array
    return xr.Dataset(variables)


def _named_like(
    array: xr.DataArray, image: xr.DataArray, order: str, folded: frames.FoldedDims, respaced: bool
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
