"""The images and the mask of one job, from paths or arrays."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volseg.core.grid import Grid
from volseg.engine.runner import Runner
from volseg.engine.source import Channels, Source
from volseg.errors import InputError
from volseg.io import masks
from volseg.io.correction import Corrected, Everywhere, WithoutRows, WithPriors
from volseg.io.cylinder import Cylinder, CylinderMask, fit_cylinder, fitting_memory
from volseg.io.opening import open_uncropped
from volseg.io.scratch import Scratch, as_if_staged, scratch_bytes, stage, staging_memory
from volseg.io.selection import Selection
from volseg.io.volume import InFile, Volume, volume_of
from volseg.stats.bias_field import Field
from volseg.stats.padding import Padding

CYLINDER = "cylinder"


def to_volume(image: Any, name: str, selection: Selection, like: str = "") -> Volume:
    """A path, URL or array as a volume, not yet cropped."""
    if isinstance(image, str | os.PathLike):
        return open_uncropped(image, selection)
    from volseg.io.arrays import as_volume

    return as_volume(image, name, selection, like)


@dataclass(frozen=True)
class Inputs:
    images: tuple[Volume, ...]  # the channels of one image
    mask: Volume | Cylinder | str | None = None  # text for a cylinder that is yet to be fitted
    uncropped: Grid | None = None
    # By name, what is read beside the image: guides, priors, further layers.
    others: Mapping[str, Inputs] = dataclasses.field(default_factory=dict)
    flags: bool = False  # whether the image itself is read as a mask
    field: Field | None = None  # the bias to undo
    fills: tuple[Padding, ...] = ()  # which that leaves as they are

    @classmethod
    def open(cls, image: Any, mask: Any = None, selection: Selection | None = None) -> Inputs:
        selection = selection or Selection()
        several = isinstance(image, list | tuple) and not isinstance(image[0], list | tuple)
        whole = [
            to_volume(item, "the image", selection) for item in (image if several else [image])
        ]
        for other in whole[1:]:
            masks.check_same_grid(other, whole[0])
        images = tuple(selection.crop(v) if isinstance(v.source, InFile) else v for v in whole)
        if mask is not None and not (isinstance(mask, str) and mask == CYLINDER):
            like = whole[0].array_axes.replace("c", "")
            mask = open_companion(mask, whole[0], selection, like)
            masks.place(mask, images[0], whole[0].grid)
        return cls(images, mask, whole[0].grid)

    @property
    def volumes(self) -> tuple[Volume, ...]:
        own = (*self.images, *([self.mask] if isinstance(self.mask, Volume) else []))
        return (*own, *(volume for other in self.others.values() for volume in other.volumes))

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(path for volume in self.volumes for path in volume.source.paths)

    @property
    def name(self) -> str:
        return " and ".join(dict.fromkeys(image.name for image in self.images))

    @property
    def mask_name(self) -> str:
        return self.mask.name if isinstance(self.mask, Volume) else "the cylinder"

    @property
    def grid(self) -> Grid:
        return self.images[0].grid

    def joined(self, measurements: bool = True) -> Volume:
        """All the images as the channels of one."""
        parts = [image.measurements() if measurements else image for image in self.images]
        if len(parts) == 1:
            return parts[0]
        sources = [part.source for part in parts]
        source = Channels(sources, range(sum(source.channels for source in sources)))
        grid = dataclasses.replace(self.grid, dims=self.grid.dims_with(True), channel_names=())
        return Volume(source, grid, self.name)

    def sources(self) -> dict[str, Source]:
        """On the image's grid: "image", each of the others under its name, and any "mask"."""
        image = masks.as_mask(self.images[0]) if self.flags else self.joined()
        found = {"image": image.source}
        if self.field:
            frames, *shape = image.source.shape
            if self.field.shape != tuple(shape) or (
                self.field.drift and self.field.frames != frames
            ):
                raise InputError(
                    f"The model's bias field belongs to an image of another shape than "
                    f"{self.name}. Add `bias=True` to fit it a new one."
                )
            found["image"] = Corrected(image.source, self.field, self.fills)
        for name, other in self.others.items():
            volume = Volume(other.sources()["image"], other.grid, other.name)
            found[name] = masks.place(volume, image, self.uncropped)
        if isinstance(self.mask, Volume):
            found["mask"] = masks.place(masks.as_mask(self.mask), image, self.uncropped)
        elif self.mask is not None:
            assert isinstance(self.mask, Cylinder)
            found["mask"] = CylinderMask(self.mask, image.grid.shape)
        return found

    def with_priors(
        self, field: Field | None, fills: tuple[Padding, ...] = (), bar: tuple[int, ...] = ()
    ) -> dict[str, Source]:
        """The corrected image with the others, which are priors, as channels; and any mask."""
        found = dataclasses.replace(self, field=field, fills=fills).sources()
        if self.others:
            found["image"] = WithPriors(found["image"], *map(found.pop, self.others))
        if bar:
            found["mask"] = WithoutRows(found.get("mask") or Everywhere(self.grid.shape), bar)
        return found

    def beside(self, name: str, other: Inputs) -> Inputs:
        """These inputs with more to read, whose grid is checked now.

        The other's image takes the name, and its own others become "name/their name".
        """
        masks.place(other.images[0], self.images[0], self.uncropped)
        nested = {f"{name}/{inner}": inputs for inner, inputs in other.others.items()}
        others = {**self.others, name: dataclasses.replace(other, others={}), **nested}
        return dataclasses.replace(self, others=others)

    def with_flags(self, name: str, mask: Any, selection: Selection | None = None) -> Inputs:
        """These inputs with a further mask among the others."""
        like = self.images[0].array_axes.replace("c", "")
        volume = open_companion(mask, self.images[0], selection or Selection(), like)
        return self.beside(name, Inputs((volume,), flags=True))

    def check_unchanged(self) -> None:
        """Each read checks its own files, but a copy in memory or in scratch is read only once."""
        for volume in self.volumes:
            if isinstance(volume.source, InFile):
                volume.source.reader.check_unchanged()

    def stamp(self) -> dict[str, Any]:
        mask = self.mask.source.stamp() if isinstance(self.mask, Volume) else self.mask and CYLINDER
        others = [other.stamp() for other in self.others.values()]
        return {
            "input": digest([part.source.stamp() for part in self.images] + others),
            "mask": digest(mask),
        }

    def scratch_bytes(self, runner: Runner) -> int:
        return sum(scratch_bytes(volume, runner) for volume in self.volumes)

    def staging_memory(self, runner: Runner) -> int:
        """The bytes that the largest task of `staged` needs."""
        needs = [staging_memory(volume, runner) for volume in self.volumes]
        if isinstance(self.mask, str):
            needs.append(fitting_memory(as_if_staged(self.images[0], runner).source))
        return max(needs)

    def as_if_staged(self, runner: Runner) -> Inputs:
        """Inputs that cost what the staged ones will, to plan with. They cannot be read."""
        images = tuple(as_if_staged(image, runner) for image in self.images)
        mask = None
        if self.mask is not None:
            mask = Cylinder((0, 0), (0, 0), 0, (1, 1))
        others = {name: other.as_if_staged(runner) for name, other in self.others.items()}
        return dataclasses.replace(self, images=images, mask=mask, others=others)

    def staged(self, runner: Runner, scratch: Scratch) -> Inputs:
        """The same inputs, quick to read in tiles, and with the cylinder fitted."""
        images = tuple(stage(image, runner, scratch) for image in self.images)
        mask = self.mask
        if isinstance(mask, Volume):
            mask = stage(mask, runner, scratch)
        elif isinstance(mask, str):
            mask = fit_cylinder(images[0], runner)
        others = {name: other.staged(runner, scratch) for name, other in self.others.items()}
        return dataclasses.replace(self, images=images, mask=mask, others=others)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def open_companion(
    mask: Any, image: Volume, selection: Selection, like: str, name: str = "the mask"
) -> Volume:
    """A mask's unnamed axes are read as the image's are."""
    if image.folded:
        from volseg.io.frames import with_frames

        mask = with_frames(mask, image.folded, like.replace("t", "").replace("1", ""))
    volume = to_volume(mask, name, Selection(scratch=selection.scratch), like)
    stored, theirs = volume.stored, image.stored
    if selection.axes and stored and theirs and isinstance(mask, str | os.PathLike):
        assert isinstance(image.source, InFile)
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
