"""The groups of options that commands share."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter

if TYPE_CHECKING:
    from volseg.blocks.runner import Runner
    from volseg.fitting import Fitting
    from volseg.io.destination import Storage
    from volseg.io.selection import Selection

OutputPath = Annotated[str, Parameter(name=["--output", "-o"])]


@Parameter(name="*", group=Group("Reading", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Reading:
    axes: str | None = None
    "A letter of t, c, z, y and x for each stored axis, such as zcyx."
    spacing: str | None = None
    "The voxel size along z, y and x, such as 2,0.5,0.5um."
    channels: str | None = None
    "Which channels to read, by index from 0 or by name, such as 0,2."
    time: str | None = None
    "One time point from 0, or START:STOP."
    region: str | None = None
    "Ranges of indices, such as z=100:200,y=0:512."
    level: int = 0
    "The level of a pyramid; 0 is the finest."
    dataset: str | None = None
    "Which image of a Zarr group, an HDF5 file or a TIFF with several series."

    def selection(self, scratch: Path | None = None) -> "Selection":
        from volseg.io.selection import Selection

        return Selection(**vars(self), scratch=scratch)


@Parameter(name="*", group=Group("Fitting", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Modelling:
    mask: str | None = None
    "An image that is above 0 where to segment, one outline for every slice, or the word cylinder."
    covariance: Literal["tied", "free"] = "tied"
    "Whether the classes share one noise covariance."
    every_voxel: bool = False
    "Fit on every voxel, not on a sample. Each step of EM is then a pass over the image."
    slices: bool = False
    "Treat the slices as independent 2-D images that share one model."

    def fitting(self, classes: int, seed: int) -> "Fitting":
        from volseg.fitting import Fitting

        return Fitting(classes, self.covariance, self.every_voxel, seed)


@Parameter(name="*", group=Group("Zarr output", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class Storing:
    ome_version: Literal["0.4", "0.5"] = "0.5"
    "0.4 is for older readers, such as ilastik."
    pyramid: Annotated[bool | None, Parameter(negative="--no-pyramid")] = None
    "Whether to add coarser levels. By default a large image gets them."
    precision: Literal["uint8", "float32"] = "uint8"
    "How probabilities and confidence are stored."

    def storage(self) -> "Storage":
        from volseg.io.destination import Storage

        return Storage(**vars(self))


@Parameter(name="*", group=Group("Running", sort_key=4))
@dataclass(frozen=True, kw_only=True)
class Running:
    workers: int | None = None
    "How many cores to use. By default, all."
    memory: str | None = None
    "Such as 2GB: for the whole run on this machine, or for each worker of a cluster."
    scheduler: str | None = None
    "The address or scheduler file of a Dask cluster to run on."
    scratch: Path | None = None
    "Where to unpack a file that has no random access. By default, beside the output."
    block: int | None = None
    "The edge of the pieces to compute. It never changes the result."
    seed: int = 0
    "Chooses the sample that is fitted."
    overwrite: bool = False
    "Replace an output that volseg wrote."
    dry_run: bool = False
    "Print the plan and write nothing."
    quiet: bool = False
    "Print only warnings and errors."

    def runner(self) -> AbstractContextManager["Runner"]:
        from volseg.blocks.runner import open_runner

        return open_runner(self.workers, self.memory, not self.quiet, self.scheduler)

    def scratch_for(self, output: str) -> Path:
        from volseg.io.destination import existing_folder
        from volseg.io.formats import local_path

        return local_path(self.scratch or existing_folder(local_path(output).parent))

    def say(self, text: str) -> None:
        if not self.quiet:
            print(text, flush=True)


READING, MODELLING, STORING, RUNNING = Reading(), Modelling(), Storing(), Running()
