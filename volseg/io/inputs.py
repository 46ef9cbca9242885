"""What one job reads, from paths or arrays: its image, a mask, and extra images by name."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from volseg.core.grid import Grid
from volseg.engine.runner import Runner
from volseg.engine.source import Channels, Source
from volseg.errors import InputError
from volseg.io import masks
from volseg.io.masks import ReaderWrapper
from volseg.io.opening import open_uncropped
from volseg.io.paths import Location
from volseg.io.scratch import Scratch, as_if_cached, cache, caching_memory, scratch_bytes
from volseg.io.selection import Selection
from volseg.io.volume import FileSource, Volume, volume_of

if TYPE_CHECKING:
    import xarray as xr
    import zarr
    from numpy.typing import ArrayLike

# A path, a URL or an array. Several of them are the channels of one image.
type Image = Location | ArrayLike | xr.Dataset | zarr.Array[Any] | Sequence[Image]


def to_volume(image: Image, name: str, selection: Selection, like: str = "") -> Volume:
    """A path, URL or array as a volume, not yet cropped."""
    if isinstance(image, str | os.PathLike):
        return open_uncropped(image, selection)
    from volseg.io.arrays import as_volume  # which imports xarray and Dask

    return as_volume(image, name, selection, like)


@dataclass(frozen=True)
class Stack:
    """Volumes of one shape as the channels of one image.

    They are kept apart from the `wrappers`, which place or correct their voxels, so that copies
    that are quicker to read can take their place.
    """

    images: tuple[Volume, ...]
    wrappers: tuple[ReaderWrapper, ...] = dataclasses.field(default=(), kw_only=True)

    @property
    def name(self) -> str:
        return " and ".join(dict.fromkeys(image.name for image in self.images))

    def joined(self, measurements: bool = True) -> Volume:
        """The volumes as one, without the wrappers."""
        parts = [image.measurements() if measurements else image for image in self.images]
        if len(parts) == 1:
            return parts[0]
        sources, grid = [part.source for part in parts], self.images[0].grid
        source = Channels(sources, range(sum(source.channels for source in sources)))
        grid = dataclasses.replace(grid, dims=grid.dims_with(True), channel_names=())
        return Volume(source, grid, self.name)

    def source(self) -> Source:
        return self._wrapped(self.joined().source)

    def _wrapped(self, source: Source) -> Source:
        return functools.reduce(lambda inner, wrap: wrap(inner), self.wrappers, source)

    def with_each_image(self, change: Callable[[Volume], Volume]) -> Self:
        return dataclasses.replace(self, images=tuple(map(change, self.images)))

    def fingerprints(self) -> list[Any]:
        return [image.source.fingerprint() for image in self.images]


class Mask(Stack):
    """One volume whose wrappers give booleans on the image's grid."""

    def source(self) -> Source:
        return self._wrapped(self.images[0].source)


class MaskSearch(Stack):
    """A mask that is known only once some voxels have been read, which waits for the cache."""

    def find(self, image: Volume, runner: Runner) -> Mask:
        """Subclasses look at the image. A mask file needs only itself."""
        return self.interpreted()

    def interpreted(self) -> Mask:
        """A mask file's own values tell which of them mean "inside"."""
        return Mask(self.images, wrappers=(masks.inside_rule(self.images[0]), *self.wrappers))

    def memory(self, image: Source) -> int:
        """The bytes that one task of `find` needs."""
        return 0


@dataclass(frozen=True)
class Inputs(Stack):
    """The image, and what is read beside it. Each of those is placed on its grid when added."""

    mask: Mask | MaskSearch | None = None
    uncropped: Grid | None = None
    extras: Mapping[str, Stack] = dataclasses.field(default_factory=dict)  # such as priors
    other_files: tuple[Path, ...] = ()  # such as a model, which no output may replace either

    @classmethod
    def open(cls, image: Image, selection: Selection | None = None) -> Inputs:
        selection = selection or Selection()
        images = [image]
        if isinstance(image, list | tuple) and not isinstance(image[0], list | tuple):
            images = list(image)
        whole = [to_volume(item, "the image", selection) for item in images]
        for other in whole[1:]:
            masks.check_same_grid(other, whole[0])
        cropped = tuple(selection.crop(v) if isinstance(v.source, FileSource) else v for v in whole)
        return cls(cropped, uncropped=whole[0].grid)

    def open_mask(self, mask: Image, selection: Selection) -> MaskSearch:
        whole = dataclasses.replace(self.images[0], grid=self.uncropped or self.grid)
        volume = open_companion(mask, whole, selection, whole.array_axes.replace("c", ""))
        return MaskSearch((volume,), wrappers=(self._placer(volume),))

    def beside(self, name: str, other: Stack) -> Inputs:
        """These inputs with an extra image. Its own mask and extras become "name/their name"."""
        added, place = {name: other}, self._placer(other.images[0])
        if isinstance(other, Inputs):
            added[name] = Stack(other.images, wrappers=other.wrappers)
            added |= {f"{name}/{inner}": part for inner, part in other.companions.items()}
        for key, part in added.items():
            added[key] = dataclasses.replace(part, wrappers=(*part.wrappers, place))
        return dataclasses.replace(self, extras={**self.extras, **added})

    def _placer(self, volume: Volume) -> ReaderWrapper:
        placement = masks.placement_on(volume, self.images[0], self.uncropped)
        return functools.partial(masks.placed, placement, self.grid.shape)

    def protecting(self, *paths: Path) -> Inputs:
        return dataclasses.replace(self, other_files=(*self.other_files, *paths))

    @property
    def companions(self) -> Mapping[str, Stack]:
        return {**self.extras, "mask": self.mask} if self.mask else self.extras

    @property
    def volumes(self) -> tuple[Volume, ...]:
        return tuple(v for part in (self, *self.companions.values()) for v in part.images)

    @property
    def paths(self) -> tuple[Path, ...]:
        own = (path for volume in self.volumes for path in volume.source.paths)
        return (*own, *self.other_files)

    @property
    def grid(self) -> Grid:
        return self.images[0].grid

    def sources(self) -> dict[str, Source]:
        """On the image's grid: "image", each extra under its name, and "mask" once it is found."""
        parts = {"image": self, **self.companions}
        return {
            name: part.source() for name, part in parts.items() if not isinstance(part, MaskSearch)
        }

    def check_unchanged(self) -> None:
        """Each read checks its own files, but a copy in memory or in scratch is read only once."""
        for volume in self.volumes:
            if isinstance(volume.source, FileSource):
                volume.source.reader.check_unchanged()

    def fingerprint(self) -> dict[str, Any]:
        """Digests that change when the voxels do. Stored requests fix their form."""
        extras = [
            {"input": digest(e.fingerprints()), "mask": digest(None)} for e in self.extras.values()
        ]
        mask = self.mask and self.mask.fingerprints()[0]
        return {"input": digest(self.fingerprints() + extras), "mask": digest(mask)}

    def scratch_bytes(self, runner: Runner) -> int:
        return sum(scratch_bytes(volume, runner) for volume in self.volumes)

    def caching_memory(self, runner: Runner) -> int:
        """The bytes that the largest task of `cached` needs."""
        needs = [caching_memory(volume, runner) for volume in self.volumes]
        if isinstance(self.mask, MaskSearch):
            needs.append(self.mask.memory(as_if_cached(self.images[0], runner).source))
        return max(needs)

    def as_if_cached(self, runner: Runner) -> Inputs:
        """Inputs that cost what the cached ones will, to plan with. They cannot be read."""
        return self._with_each_volume(lambda volume: as_if_cached(volume, runner))

    def cached(self, runner: Runner, scratch: Scratch) -> Inputs:
        """The same inputs, quick to read in tiles, and with their mask found."""
        copies = self._with_each_volume(lambda volume: cache(volume, runner, scratch))
        return copies.with_mask_found(runner)

    def with_mask_found(self, runner: Runner) -> Inputs:
        if not isinstance(self.mask, MaskSearch):
            return self
        return dataclasses.replace(self, mask=self.mask.find(self.images[0], runner))

    def with_mask_of(self, cached: Inputs) -> Inputs:
        """These inputs with the mask that was found on their copies, which may then be removed."""
        if not (self.mask and cached.mask):
            return self
        mask = dataclasses.replace(cached.mask, images=self.mask.images or cached.mask.images)
        return dataclasses.replace(self, mask=mask)

    def _with_each_volume(self, change: Callable[[Volume], Volume]) -> Inputs:
        return dataclasses.replace(
            self.with_each_image(change),
            mask=self.mask and self.mask.with_each_image(change),
            extras={name: extra.with_each_image(change) for name, extra in self.extras.items()},
        )


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def open_companion(
    mask: Image, image: Volume, selection: Selection, like: str, name: str = "the mask"
) -> Volume:
    """A mask's unnamed axes are read as the image's are."""
    if image.folded:
        from volseg.io.frames import with_frames  # which imports xarray

        mask = with_frames(mask, image.folded, like.replace("t", "").replace("1", ""))
    volume = to_volume(mask, name, Selection(scratch=selection.scratch), like)
    stored, theirs = volume.stored, image.stored
    if selection.axes and stored and theirs and isinstance(mask, str | os.PathLike):
        assert isinstance(image.source, FileSource)
        axes = image.source.axes
        lengths = [n for n, dim in zip(theirs.reader.shape, axes, strict=True) if dim not in "c1"]
        if list(stored.reader.shape) == lengths:
            volume = volume_of(stored, volume.name, axes.replace("c", "").replace("1", ""))
    if volume.source.channels > 4:
        raise InputError(
            f"{name.capitalize()} {volume.name} has {volume.source.channels} channels. "
            "Save it as one."
        )
    if selection.spacing is not None and volume.grid.shape[2:] == image.grid.shape[2:]:
        # A wrong spacing in the image's file is as wrong in a mask that was drawn on it.
        volume = dataclasses.replace(
            volume,
            grid=dataclasses.replace(
                volume.grid, step=image.grid.step, origin=image.grid.origin, unit=image.grid.unit
            ),
        )
    return volume
